"""Who is asking."""

from dataclasses import dataclass

from boostyard.views import Role
from boostyard_app.db.tables import DEFAULT_PROJECT


@dataclass(frozen=True)
class Caller:
    project: str
    role: Role
    key_id: str | None

    def may_see(self, project: str) -> bool:
        """Of a project's settings and keys. Its jobs and datasets are its own alone."""
        return project == self.project or self.role is Role.OPERATOR


OWNER = Caller(DEFAULT_PROJECT, Role.OPERATOR, key_id=None)
"""Whoever reaches an open service, or the database itself."""
