"""Routes that submit, list, get, cancel, stop, resume and delete jobs."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Request, Response
from pydantic import StringConstraints
from starlette.concurrency import run_in_threadpool

from boostyard.specs import AnySpec, KindName
from boostyard.views import Job, JobState, Page
from boostyard_app.access.guard import CallerDep, GuardedRoute
from boostyard_app.jobs import deletion, examples, job_actions, job_views
from boostyard_app.jobs.inputs import stored_models
from boostyard_app.jobs.long_poll import LongPollsDep
from boostyard_app.jobs.submission import Submission
from boostyard_app.web.dependencies import (
    NO_NUL,
    IdempotencyKey,
    PageRequestDep,
    PathText,
    ServiceDep,
)
from boostyard_app.web.problems import error_responses

MAX_WAIT_SECONDS = 60
MAX_LABEL_FILTERS = 32
MAX_SEARCH_LENGTH = 256

LabelFilter = Annotated[str, StringConstraints(pattern=r"^[^:\x00]+:[^\x00]*$")]

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], route_class=GuardedRoute)


@router.post("", status_code=202, responses=error_responses(409, 413, 415, 429))
async def submit_job(
    spec: Annotated[AnySpec, Body(openapi_examples=examples.SPECS)],
    response: Response,
    service: ServiceDep,
    caller: CallerDep,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Submit a job. Checks that need to read the data run afterwards, in the `preparing` state."""
    submission = Submission(service.db, service.storage, service.settings, caller, idempotency_key)
    if stored_models(spec):
        async with service.transfers.slot() as transfer:
            job = await transfer.run(submission.submit, spec)
    else:
        job = await run_in_threadpool(submission.submit, spec)
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


@router.get("")
def list_jobs(
    service: ServiceDep,
    caller: CallerDep,
    page_request: PageRequestDep,
    state: Annotated[list[JobState] | None, Query(description="Any of these.")] = None,
    kind: KindName | None = None,
    parent_id: Annotated[str | None, Query(pattern=NO_NUL)] = None,
    top_level: Annotated[bool, Query(description="Leave out the jobs of sweeps.")] = False,
    label: Annotated[
        list[LabelFilter] | None,
        Query(max_length=MAX_LABEL_FILTERS, description="`key:value`. All must match."),
    ] = None,
    search: Annotated[
        str | None,
        Query(
            max_length=MAX_SEARCH_LENGTH,
            pattern=NO_NUL,
            description="A part of the job's name or id, in upper or lower case.",
        ),
    ] = None,
) -> Page[Job]:
    """List jobs, newest first."""
    labels = [(key, value) for key, _, value in (text.partition(":") for text in label or [])]
    return job_views.list_jobs(
        service.db,
        caller.project,
        page_request,
        states=state or [],
        kind=kind,
        parent_id=parent_id,
        top_level=top_level,
        labels=labels,
        search=search,
    )


@router.get("/{job_id}", responses=error_responses(404) | examples.JOB_RESPONSE)
async def get_job(
    job_id: PathText,
    request: Request,
    long_polls: LongPollsDep,
    wait: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds.")] = 0,
) -> Job:
    """Get a job. With `wait`, respond when the job ends or after that many seconds, if sooner."""
    # Keep a long poll out of the latency metric, because its duration does not measure how fast the
    # service is.
    request.state.is_long_poll = wait > 0
    return await long_polls.wait(job_id, wait)


@router.post("/{job_id}/cancel", responses=error_responses(404, 409))
def cancel_job(job_id: PathText, service: ServiceDep, caller: CallerDep) -> Job:
    """Cancel a job at once and free its resources. The job's checkpoints are kept."""
    job_actions.cancel(service.db, job_id, caller.key_id)
    return job_views.get(service.db, job_id)


@router.post("/{job_id}/stop", responses=error_responses(404, 409))
def stop_job(job_id: PathText, service: ServiceDep, caller: CallerDep) -> Job:
    """Stop a job after its current round. The job succeeds with the model trained so far."""
    job_actions.stop(service.db, job_id, caller.key_id)
    return job_views.get(service.db, job_id)


@router.post("/{job_id}/resume", status_code=202, responses=error_responses(404, 409, 429))
async def resume_job(
    job_id: PathText,
    response: Response,
    service: ServiceDep,
    caller: CallerDep,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Create a new job that continues from the last checkpoint of a failed or cancelled job."""
    submission = Submission(service.db, service.storage, service.settings, caller, idempotency_key)
    async with service.transfers.slot() as transfer:
        job = await transfer.run(submission.resume, job_id)
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


@router.delete("/{job_id}", status_code=204, responses=error_responses(404, 409))
def delete_job(job_id: PathText, service: ServiceDep) -> None:
    """Delete a job that has ended, with its stored objects."""
    deletion.delete_job(service.db, job_id)
