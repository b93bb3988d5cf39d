"""Keys and projects, as an admin or operator asks for them."""

from typing import Annotated

from pydantic import Field, StringConstraints

from boostyard.specs.base import Priority, Spec, Text, Uri
from boostyard.views import Role

PROJECT_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
MAX_DATA_ROOTS = 1000

Allowance = Annotated[int, Field(ge=0, le=1_000_000_000)]


class KeySpec(Spec):
    project: Annotated[str, StringConstraints(pattern=PROJECT_PATTERN)] | None = None
    """By default the caller's own. A project that is new is made."""
    role: Annotated[Role, Field(strict=False)]
    name: Text | None = None
    """A note of whose it is."""


class QuotasSpec(Spec):
    """Null is no limit."""

    cpus: Allowance | None = None
    """How many the project's jobs may hold at once, like `gpus`."""
    gpus: Allowance | None = None
    queued_jobs: Allowance | None = None
    """How many of its jobs may be preparing or queued. A sweep counts as one."""
    max_priority: Priority | None = None


class ProjectSpec(Spec):
    """All of a project's settings: what is left out goes back to its default."""

    quotas: QuotasSpec = QuotasSpec()
    data_roots: Annotated[list[Uri], Field(max_length=MAX_DATA_ROOTS)] | None = None
    """What its jobs may read, instead of the service's data roots. Empty is uploads only."""
