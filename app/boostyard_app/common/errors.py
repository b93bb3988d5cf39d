"""The errors with which the API refuses a request. `web/problems.py` turns them into responses."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from boostyard.errors import BoostyardError
from boostyard.views import FieldError, JobState


class RequestError(BoostyardError):
    """An error that is sent to the client, with the HTTP status that its class defines."""

    status = 400
    errors: Sequence[FieldError] = ()
    details: Mapping[str, object] = MappingProxyType({})
    """Further fields of the response, which only this kind of error has."""
    closes_connection = False


class Unauthorized(RequestError):
    status = 401


class Forbidden(RequestError):
    status = 403


class NotFound(RequestError):
    status = 404


class Stalled(RequestError):
    """The client stopped sending or receiving in the middle of a transfer."""

    status = 408
    closes_connection = True


class Conflict(RequestError):
    status = 409


class TooLarge(RequestError):
    status = 413


class UnsupportedMediaType(RequestError):
    status = 415


class Invalid(RequestError):
    """A request with invalid fields or parameters, each of which is listed in `errors`."""

    status = 422

    def __init__(self, code: str, errors: Sequence[FieldError]) -> None:
        super().__init__(code, " ".join(f"{error.field}: {error.message}" for error in errors))
        self.errors = errors

    @classmethod
    def field(cls, code: str, field: str, message: str) -> "Invalid":
        """Return the error for a request with a single invalid field."""
        return cls(code, [FieldError(field=field, message=message)])


class OverQuota(RequestError):
    status = 429


class Unavailable(RequestError):
    status = 503


class ReplicaTooOld(Unavailable):
    """The request concerns something that a newer release stored, which a newer replica can handle.

    The connection is closed, so that a load balancer may send the retry to another replica.
    """

    closes_connection = True

    def __init__(self, unknown: str) -> None:
        super().__init__(
            "replica_too_old",
            f"This API replica is too old for {unknown}. Try again, to reach a newer replica, or "
            "ask an operator to upgrade this one.",
        )


def no_such_job(job_id: str) -> NotFound:
    return NotFound("job_not_found", f"There is no job {job_id!r}.")


def job_not_started(state: JobState) -> Conflict:
    """Return the error for a request to stop a job early before the job has a model to keep."""
    message = f"The job is {state}, and has no model to keep yet. Cancel it instead."
    return Conflict("job_not_started", message)
