"""Refusing a valid spec that this release does not accept as a new job."""

from boostyard.specs import AnySpec
from boostyard.views import FieldError
from boostyard_app.common.errors import Invalid


def check(spec: AnySpec) -> None:
    """Raise `Invalid` for the spec's `submission_problems`. Stored specs are never checked so."""
    problems = spec.submission_problems().items()
    if errors := [FieldError(field=field, message=message) for field, message in problems]:
        raise Invalid("invalid_spec", errors)
