"""The requests that register a model's version, and that move an alias."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints, field_validator

from boostyard.specs.base import (
    ALIAS,
    MAX_VERSION,
    MODEL_NAME,
    VERSION,
    Spec,
    Text,
    expecting,
    split_checkpoint,
)


def _check_alias(alias: str) -> str:
    if not re.fullmatch(ALIAS, alias):
        raise ValueError(
            "An alias starts with a letter, has up to 64 letters, digits, '_' and '-', and does "
            "not look like a version, as v3 does"
        )
    return alias


def _check_version_or_alias(text: str) -> str:
    if not re.fullmatch(f"{VERSION}|{ALIAS}", text):
        raise ValueError("Give a version's number, such as 3, or an alias, such as production")
    return text


ModelName = Annotated[
    str,
    StringConstraints(pattern=f"^{MODEL_NAME}$"),
    expecting("up to 128 ASCII letters, digits, '.', '_' and '-', with a letter or digit first"),
]
AliasName = Annotated[str, AfterValidator(_check_alias)]
VersionOrAlias = Annotated[str, AfterValidator(_check_version_or_alias)]


class ModelVersionSpec(Spec):
    """A request to register a job's model as the next version."""

    job: Text
    """The id of a train job or a sweep that has succeeded."""

    @field_validator("job")
    @classmethod
    def _refuse_checkpoint(cls, job: str) -> str:
        if split_checkpoint(job)[1]:
            raise ValueError("Only a job's final model can be registered, so leave out @<round>")
        return job


class GateSpec(Spec):
    """The evidence that a version is no worse than the one that the alias names now."""

    evaluation: Text
    """The id of an evaluate job that compared the two versions, in either order."""
    metric: Text | None = None
    """One of the report's metrics. By default its `main_metric`."""
    max_loss: float = 0
    """How much worse the metric may be, at the bad end of the difference's 95% interval.

    It is in the metric's own units. A negative number demands a gain of at least that much.
    """


class AliasSpec(Spec):
    """A request to point an alias at a version."""

    version: Annotated[int, Field(ge=1, le=MAX_VERSION)]
    expect: Annotated[int, Field(ge=0, le=MAX_VERSION)] | None = None
    """Refuse unless the alias names this version now. 0 means that the alias must not exist."""
    gate: GateSpec | None = None
    """Refuse unless an evaluation shows that the version is good enough."""

    @field_validator("expect")
    @classmethod
    def _refuse_null(cls, expect: int | None) -> int:
        # Some clients would mean "no alias" by null, and others "no check".
        if expect is None:
            raise ValueError("Give 0 if the alias must not exist yet, or leave expect out")
        return expect
