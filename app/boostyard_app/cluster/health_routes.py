"""The liveness and readiness routes. They need no API key, because load balancers call them."""

from fastapi import APIRouter

from boostyard.views import Health
from boostyard_app.cluster.readiness import ReadinessDep
from boostyard_app.common.errors import Unavailable

router = APIRouter(tags=["cluster"])


@router.get("/healthz")
async def check_alive() -> Health:
    """Check that the API process is running."""
    return Health(status="alive")


@router.get("/readyz")
async def check_ready(readiness: ReadinessDep) -> Health:
    """Check that the database, the broker and storage respond. A 503 names any that do not."""
    if unavailable := await readiness.unavailable_dependencies():
        message = f"Down: {', '.join(unavailable)}. The service's log says why."
        raise Unavailable(f"{unavailable[0]}_unavailable", message)
    return Health(status="ready")
