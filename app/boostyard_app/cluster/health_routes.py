"""The routes that need no key: a load balancer asks them."""

from fastapi import APIRouter

from boostyard.views import Health
from boostyard_app.cluster.readiness import ReadinessDep
from boostyard_app.common.errors import Unavailable

router = APIRouter(tags=["cluster"])


@router.get("/healthz")
async def check_alive() -> Health:
    """The process is alive."""
    return Health(status="alive")


@router.get("/readyz")
async def check_ready(readiness: ReadinessDep) -> Health:
    """The database, the broker and storage all answer. Otherwise a 503 names those that do not."""
    if down := await readiness.parts_down():
        message = f"Down: {', '.join(down)}. The service's log says why."
        raise Unavailable(f"{down[0]}_unavailable", message)
    return Health(status="ready")
