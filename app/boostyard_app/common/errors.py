"""Why the service turns a request down. Each carries its HTTP status."""

from collections.abc import Sequence

from boostyard.errors import BoostyardError
from boostyard.views import FieldError, JobState


class Refusal(BoostyardError):
    status = 400
    errors: Sequence[FieldError] = ()


class Unauthorized(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class UnsupportedMediaType(Refusal):
    status = 415


class Invalid(Refusal):
    status = 422

    def __init__(self, code: str, errors: Sequence[FieldError]) -> None:
        super().__init__(code, " ".join(f"{each.field}: {each.message}" for each in errors))
        self.errors = errors

    @classmethod
    def field(cls, code: str, field: str, message: str) -> "Invalid":
        return cls(code, [FieldError(field=field, message=message)])


class OverQuota(Refusal):
    status = 429


class Unavailable(Refusal):
    status = 503


def no_such_job(job_id: str) -> NotFound:
    return NotFound("job_not_found", f"There is no job {job_id!r}.")


def no_model_yet(state: JobState) -> Conflict:
    message = f"The job is {state}, and has no model to keep yet. Cancel it instead."
    return Conflict("job_not_started", message)
