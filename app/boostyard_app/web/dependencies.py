"""FastAPI dependencies and parameter types that several routes share."""

from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Header, Path, Query, Request

from boostyard_app.common.settings import Settings
from boostyard_app.db.database import Database
from boostyard_app.db.paging import PageRequest
from boostyard_app.storage.objects import Storage
from boostyard_app.web.transfers import Transfers

NO_NUL = r"^[^\x00]*$"  # PostgreSQL refuses NUL in text.


@dataclass(frozen=True)
class Service:
    """The settings and connections that routes use. Each API replica has one instance."""

    settings: Settings
    db: Database
    storage: Storage
    on_loopback: bool
    """Whether the API listens only on a loopback address, which running without keys requires."""
    transfers: Transfers = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "transfers", Transfers(self.settings))


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _page_request(
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[
        str | None, Query(pattern=r"^[0-9]{1,18}$", description="A page's `next_cursor`.")
    ] = None,
) -> PageRequest:
    return PageRequest(limit, cursor)


ServiceDep = Annotated[Service, Depends(_service)]
PageRequestDep = Annotated[PageRequest, Depends(_page_request)]
PathText = Annotated[str, Path(pattern=NO_NUL)]
IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=256,
        description="A key that was used before returns the original result.",
    ),
]
