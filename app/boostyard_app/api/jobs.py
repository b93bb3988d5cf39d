"""Routes that make, find and steer jobs."""

import functools
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Depends, Header, Query, Response
from pydantic import StringConstraints

from boostyard.specs import AnySpec
from boostyard.views import Job, JobState, Page
from boostyard_app.api import examples
from boostyard_app.api.context import NO_NUL, PathText, ServiceDep, WindowDep
from boostyard_app.api.problems import documented
from boostyard_app.api.strictness import require_plain_json
from boostyard_app.services import job_views, jobs, submission

MAX_WAIT_SECONDS = 60

IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=256, description="With a key seen before: the original job."),
]
LabelFilter = Annotated[str, StringConstraints(pattern=r"^[^:\x00]+:[^\x00]*$")]

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


@router.post(
    "",
    status_code=202,
    dependencies=[Depends(require_plain_json)],
    responses=documented(409, 415),
)
def submit_job(
    spec: Annotated[AnySpec, Body(openapi_examples=examples.SPECS)],
    response: Response,
    service: ServiceDep,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Accept a job. Whatever needs its data to check is checked next, while it is `preparing`."""
    roots = service.settings.data_roots
    job = submission.submit(service.db, service.storage, spec, roots, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


@router.get("")
def list_jobs(
    service: ServiceDep,
    window: WindowDep,
    state: Annotated[list[JobState] | None, Query(description="Any of these.")] = None,
    kind: Literal["train", "predict", "tune"] | None = None,
    parent_id: Annotated[str | None, Query(pattern=NO_NUL)] = None,
    label: Annotated[
        list[LabelFilter] | None, Query(description="`key:value`. All must match.")
    ] = None,
) -> Page[Job]:
    """List jobs, newest first."""
    labels = [(key, value) for key, _, value in (each.partition(":") for each in label or [])]
    return job_views.list_jobs(
        service.db, window, states=state or [], kind=kind, parent_id=parent_id, labels=labels
    )


@router.get("/{job_id}", responses=documented(404) | examples.JOB_RESPONSE)
async def get_job(
    job_id: PathText,
    service: ServiceDep,
    wait: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds.")] = 0,
) -> Job:
    """Get a job. With `wait`, as soon as it ends or the time is up."""
    read = functools.partial(job_views.get, service.db, job_id)
    return await service.long_polls.wait(job_id, wait, read)


@router.post("/{job_id}/cancel", responses=documented(404, 409))
def cancel_job(job_id: PathText, service: ServiceDep) -> Job:
    """End a job now, and free its resources. Its checkpoints stay."""
    jobs.cancel(service.db, job_id)
    return job_views.get(service.db, job_id)


@router.post("/{job_id}/stop", responses=documented(404, 409))
def stop_job(job_id: PathText, service: ServiceDep) -> Job:
    """Finish after the current round, and succeed with the model so far."""
    jobs.stop(service.db, job_id)
    return job_views.get(service.db, job_id)


@router.post("/{job_id}/resume", status_code=202, responses=documented(404, 409))
def resume_job(
    job_id: PathText,
    response: Response,
    service: ServiceDep,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Make a new job that goes on from a failed or cancelled one's last checkpoint."""
    roots = service.settings.data_roots
    job = submission.resume(service.db, service.storage, job_id, roots, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


@router.delete("/{job_id}", status_code=204, responses=documented(404, 409))
def delete_job(job_id: PathText, service: ServiceDep) -> None:
    """Remove an ended job and its stored objects."""
    jobs.delete(service.db, job_id)
