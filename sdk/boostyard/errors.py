"""The client's exceptions. Each has a stable `code`, and a message that says what to change."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from boostyard.views import Job, Problem


class BoostyardError(Exception):
    """The base class of every Boostyard error, in the client and in the service."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class ApiError(BoostyardError):
    """The service responded with an error.

    `status` is the HTTP status, `errors` lists the invalid fields, and `retry_after` is how many
    seconds the service asked the client to wait, if it did. `details` holds the fields that only
    this kind of error has, such as the `gate` of `gate_failed`.
    """

    def __init__(self, problem: Problem, retry_after: float | None = None) -> None:
        super().__init__(problem.code, problem.detail)
        self.status = problem.status
        self.errors = problem.errors
        self.details = problem.model_extra or {}
        self.retry_after = retry_after


class Unreachable(BoostyardError):
    """The client could not connect to the service, or got no response."""

    def __init__(self, url: str, cause: Exception) -> None:
        super().__init__(
            "unreachable",
            f"No answer from Boostyard at {url} ({str(cause) or type(cause).__name__}). "
            "Start it with `boostyard serve`, or set BOOSTYARD_URL.",
        )


class JobFailed(BoostyardError):
    """The job that the client was waiting for failed or was cancelled."""

    def __init__(self, job: Job) -> None:
        if job.error:
            super().__init__(job.error.code, f"Job {job.id} {job.state}: {job.error.message}")
        else:
            super().__init__(job.state.value, f"Job {job.id} was {job.state}.")
        self.job = job
        self.error = job.error


class WaitTimeout(BoostyardError, TimeoutError):
    """The wait timed out before the job ended. The job itself is not affected."""

    def __init__(self, job: Job) -> None:
        reason = f" {job.reason.message}" if job.reason else ""
        super().__init__("wait_timeout", f"Job {job.id} is still {job.state}.{reason}")
        self.job = job
