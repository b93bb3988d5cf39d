"""Routes about the service itself: its workers and its health."""

from fastapi import APIRouter
from sqlalchemy import select

from boostyard.views import Health, Page, Worker
from boostyard_app.api.context import PathText, ServiceDep, WindowDep
from boostyard_app.api.problems import documented
from boostyard_app.services import workers

router = APIRouter(tags=["cluster"])


@router.get("/v1/workers")
def list_workers(service: ServiceDep, window: WindowDep) -> Page[Worker]:
    """List workers, with what each has free. One that is gone is listed for a day."""
    return workers.list_workers(service.db, window)


@router.post("/v1/workers/{name}/drain", responses=documented(404))
def drain_worker(name: PathText, service: ServiceDep) -> Worker:
    """Give a worker no new ranks, and move its running ones away after a checkpoint."""
    return workers.set_draining(service.db, name, draining=True)


@router.post("/v1/workers/{name}/undrain", responses=documented(404, 409))
def undrain_worker(name: PathText, service: ServiceDep) -> Worker:
    """Let a drained worker take ranks again."""
    return workers.set_draining(service.db, name, draining=False)


@router.get("/healthz")
async def check_alive() -> Health:
    """The process is alive."""
    return Health(status="alive")


@router.get("/readyz")
def check_ready(service: ServiceDep) -> Health:
    """The service can take jobs: its database answers."""
    with service.db.read() as session:
        session.execute(select(1))
    return Health(status="ready")
