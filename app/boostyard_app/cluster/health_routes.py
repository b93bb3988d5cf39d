"""The liveness and readiness routes. They need no API key, because load balancers call them."""

from fastapi import APIRouter, Request

from boostyard.views import Health
from boostyard_app.cluster.readiness import DATABASE, ReadinessDep
from boostyard_app.common.errors import Unavailable

router = APIRouter(tags=["cluster"])


@router.get("/healthz")
async def check_alive(request: Request) -> Health:
    """Check that the API process is running, and that none of its control loops has stalled."""
    if stalled := request.app.state.stalled_loops():
        message = f"Stalled: {', '.join(stalled)}. Restart this replica if it does not recover."
        raise Unavailable("loop_stalled", message)
    return Health(status="alive")


@router.get("/readyz")
async def check_ready(readiness: ReadinessDep) -> Health:
    """Check that this replica can accept and show jobs, for which it needs only the database.

    `down` names the broker or storage if it does not respond.
    """
    down = await readiness.unavailable_dependencies()
    if DATABASE in down:
        message = f"Down: {', '.join(down)}. The service's log says why."
        raise Unavailable("database_unavailable", message)
    return Health(status="ready", down=down)
