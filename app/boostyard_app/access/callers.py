"""The identity on whose behalf a request is handled."""

from dataclasses import dataclass

from boostyard.views import Role
from boostyard_app.db.tables import DEFAULT_PROJECT


@dataclass(frozen=True)
class Caller:
    """The project and role of a request's API key. `key_id` is None if no key was used."""

    project: str
    role: Role
    key_id: str | None

    def may_see(self, project: str) -> bool:
        """Return whether the caller may see `project`'s settings and keys.

        This does not apply to jobs and datasets, which even an operator sees only in their own
        project.
        """
        return project == self.project or self.role is Role.OPERATOR


OWNER = Caller(DEFAULT_PROJECT, Role.OPERATOR, key_id=None)
"""The caller on a service that has no keys, and in commands that use the database directly."""
