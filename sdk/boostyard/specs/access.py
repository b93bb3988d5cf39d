"""The requests with which an admin or operator creates API keys and configures projects."""

from typing import Annotated

from pydantic import Field, StringConstraints

from boostyard.specs.base import Priority, Spec, Text, Uri
from boostyard.views import Role

PROJECT_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
MAX_DATA_ROOTS = 1000

Allowance = Annotated[int, Field(ge=0, le=1_000_000_000)]


class KeySpec(Spec):
    """A request to create an API key."""

    project: Annotated[str, StringConstraints(pattern=PROJECT_PATTERN)] | None = None
    """The key's project, which is created if it is new. By default the caller's project."""
    role: Annotated[Role, Field(strict=False)]
    name: Text | None = None
    """A note on who or what uses the key."""


class QuotasSpec(Spec):
    """A project's limits. Null means no limit."""

    cpus: Allowance | None = None
    """How many CPUs the project's jobs may hold at once."""
    gpus: Allowance | None = None
    """How many GPUs the project's jobs may hold at once."""
    queued_jobs: Allowance | None = None
    """How many of the project's jobs may be preparing or queued. A sweep counts as one job."""
    max_priority: Priority | None = None
    """The highest `priority` that the project's jobs may have."""


class ProjectSpec(Spec):
    """All of a project's settings. A setting that is omitted is reset to its default."""

    quotas: QuotasSpec = QuotasSpec()
    data_roots: Annotated[list[Uri], Field(max_length=MAX_DATA_ROOTS)] | None = None
    """Where the project's jobs may read data, instead of the service's own data roots.

    An empty list allows uploaded datasets only.
    """
