"""The base classes, field types and limits that all specs share."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from boostyard.specs.python_values import plain
from boostyard.spelling import suggest

MAX_ROUNDS = 100_000
MAX_RANKS = 1024
MIN_GPU_SHARE = 0.01
MAX_LIST_LENGTH = 100_000
MAX_LABELS = 128
MAX_FREE_JSON_BYTES = 1 << 20
YEAR_SECONDS = 365 * 24 * 3600
TRAIN_SET = "train"
HOLDOUT_SET = "valid"
JOB_REFERENCE = re.compile(r"(job_\w+)(?:@([1-9][0-9]{0,8}))?")
REGISTRY_SCHEME = "model://"
MAX_VERSION = 999_999_999
MODEL_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
VERSION = r"[1-9][0-9]{0,8}"
ALIAS = r"(?![vV][0-9]+$)[A-Za-z][A-Za-z0-9_-]{0,63}"
_REGISTRY_REFERENCE = re.compile(rf"{REGISTRY_SCHEME}({MODEL_NAME})(?:/({VERSION})|@({ALIAS}))")
POOL_NAME = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
ROLES = ("label", "label_lower_bound", "label_upper_bound", "weight", "qid", "base_margin")


def refuse(problems: Mapping[str, str]) -> NoReturn:
    """Raise a validation error from a mapping of field names to messages.

    The names are relative to the model or field that is being validated.
    """
    details = [
        InitErrorDetails(
            type=PydanticCustomError("refused", "{text}", {"text": text}),
            loc=(field,),
            input=None,
        )
        for field, text in problems.items()
    ]
    raise ValidationError.from_exception_data("spec", details)


def expecting(description: str) -> WrapValidator:
    """Return a validator that reports one error for a union, instead of one for each branch."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"Input should be {description}") from None

    return WrapValidator(validate)


def omitted_while(default: Any) -> Any:
    """Return a field that is left out of a dumped spec while it has its `default`.

    During an upgrade, older replicas and workers read the specs that newer ones store, and refuse
    a field that they do not know.
    """
    return Field(default, exclude_if=lambda value: value == default)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("Text cannot hold a NUL character")
    return text


def _without_credentials(uri: str) -> str:
    # In an Azure URI, the name before the @ is a container, and the secret would be a SAS token.
    if re.match(r"(abfs|wasb)s?://[A-Za-z0-9-]+@[^/@:]*(/|$)", uri):
        has_credentials = re.search(r"[?&]sig=", uri, re.IGNORECASE)
    else:
        has_credentials = re.match(r"[\w+.-]+://([^/]*@|[^/]*:[^@]*@)", uri)
    if has_credentials:
        raise ValueError("A URI cannot hold credentials. Workers read with their own")
    return uri


def is_stored_model(reference: str) -> bool:
    """Return whether a model reference names a job's or a registered model, and not a file."""
    return reference.startswith(REGISTRY_SCHEME) or bool(JOB_REFERENCE.fullmatch(reference))


def registry_reference(uri: str) -> tuple[str, str]:
    """Return the name, and the version or alias, of a `model://` URI, or raise `ValueError`."""
    if not (match := _REGISTRY_REFERENCE.fullmatch(uri)):
        raise ValueError("Name a registered model as model://churn/3 or model://churn@production")
    return match[1], match[2] or match[3]


def version_uri(name: str, version: int) -> str:
    return f"{REGISTRY_SCHEME}{name}/{version}"


def split_checkpoint(model: str) -> tuple[str, int | None]:
    """Return the job and the round of `job_…@<round>`, or any other reference and None."""
    match = JOB_REFERENCE.fullmatch(model)
    return (match[1], int(match[2])) if match and match[2] else (model, None)


def _check_model_reference(reference: str) -> str:
    if reference.startswith(REGISTRY_SCHEME):
        registry_reference(reference)
        return reference
    if "://" not in reference and not JOB_REFERENCE.fullmatch(reference):
        raise ValueError(
            "Give a job's id, an id with @<round>, a model:// URI, or the URI of a model file"
        )
    return _without_credentials(reference)


def _whole_as_int(number: float) -> float:
    """Return 1.0 as 1, because older releases take only integers."""
    return int(number) if number == int(number) else number


def _check_free_json(value: JsonValue) -> JsonValue:
    try:
        encoded = json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        raise ValueError("Input should be JSON: finite numbers and valid Unicode") from None
    if len(encoded) > MAX_FREE_JSON_BYTES:
        raise ValueError(f"Input should be at most {MAX_FREE_JSON_BYTES >> 20} MiB of JSON")
    return value


FreeJson = Annotated[JsonValue, AfterValidator(_check_free_json)]
Text = Annotated[str, StringConstraints(max_length=256), AfterValidator(_without_nul)]
LabelKey = Annotated[str, StringConstraints(pattern=r"^[^:\x00]+$", max_length=128)]
Column = Annotated[str, StringConstraints(min_length=1, max_length=1024)]
_UriText = Annotated[
    str, StringConstraints(min_length=1, max_length=4096), AfterValidator(_without_nul)
]
Uri = Annotated[_UriText, AfterValidator(_without_credentials)]
ColumnList = Annotated[list[Column], Field(max_length=MAX_LIST_LENGTH)]
Columns = Annotated[
    Column | Annotated[ColumnList, Field(min_length=1)], expecting("a column or a list of them")
]
ModelReference = Annotated[_UriText, AfterValidator(_check_model_reference)]
Count = Annotated[
    Annotated[int, Field(ge=1, le=MAX_RANKS)] | Literal["auto"],
    expecting(f'"auto" or a whole number from 1 to {MAX_RANKS}'),
]
Gpus = Annotated[
    Annotated[int, Field(ge=0, le=1)]
    | Annotated[float, Field(ge=MIN_GPU_SHARE, le=1)]
    | Annotated[float, Field(ge=0, le=0)],
    expecting(f"0, 1, or a fraction of one GPU from {MIN_GPU_SHARE}, such as 0.25"),
    AfterValidator(_whole_as_int),
]
PoolName = Annotated[
    str,
    StringConstraints(pattern=f"^{POOL_NAME}$"),
    expecting("a pool's name: up to 63 lower-case letters, digits and inner hyphens"),
]
Priority = Annotated[int, Field(ge=-1_000_000, le=1_000_000)]
Seconds = Annotated[float, Field(gt=0, le=YEAR_SECONDS)]


class Spec(BaseModel):
    """The base of all requests. Types are strict, and unknown fields are rejected."""

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_fields(cls, raw: Any) -> Any:
        """Reject unknown fields before pydantic does, so that the error can suggest a name."""
        if isinstance(raw, dict):
            unknown = {
                str(name): f"{name!r} is not a field. {suggest(str(name), cls.model_fields)}"
                for name in raw
                if name not in cls.model_fields
            }
            if unknown:
                refuse(unknown)
        return raw

    @model_validator(mode="before")
    @classmethod
    def _accept_python_values(cls, raw: Any) -> Any:
        """Convert values such as NumPy's numbers, tuples and paths, which strict types reject."""
        return plain(raw) if isinstance(raw, dict) else raw


class ResourcesSpec(Spec):
    """How many ranks (XGBoost processes) a job runs, and the resources of each rank."""

    ranks: Count = "auto"
    """How many XGBoost processes run the job together."""
    min_ranks: Annotated[int, Field(ge=1, le=MAX_RANKS)] | None = None
    """Let the job start or restart on as few ranks as this, rather than wait for all `ranks`."""
    cpus_per_rank: Count = "auto"
    gpus_per_rank: Gpus = 0
    """0, 1, or a fraction of a GPU and its memory. A job with a fraction has one rank."""
    memory_per_rank: Annotated[ByteSize, Field(gt=0, le=2**50)] | None = None
    """The memory to reserve: bytes, or text such as `4GiB`. By default estimated from the data."""
    external_memory: Annotated[bool | Literal["auto"], expecting('"auto", true or false')] = "auto"
    """Whether to keep the training data on disk. `auto` does so if it would not fit in memory."""
    pool: PoolName | None = omitted_while(None)
    """The pool whose workers prepare and run the job. By default any worker may."""

    @model_validator(mode="after")
    def _check_min_ranks(self) -> Self:
        if self.min_ranks and self.ranks != "auto" and self.min_ranks > self.ranks:
            refuse({"min_ranks": f"Input should be at most ranks, which is {self.ranks}."})
        return self

    @model_validator(mode="after")
    def _check_gpu_share(self) -> Self:
        if not self.shares_gpu():
            return self
        if self.ranks not in ("auto", 1) or (self.min_ranks or 1) > 1:
            problem = (
                "A fraction of a GPU needs a job of one rank, because NCCL cannot have two ranks "
                "on one device. Use one rank, or a whole GPU for each."
            )
            refuse({"gpus_per_rank": problem})
        self.ranks = 1
        return self

    def shares_gpu(self) -> bool:
        """Return whether the job asks for a fraction of a GPU."""
        return 0 < self.gpus_per_rank < 1


class JobSpec(Spec):
    """The fields that every kind of job accepts."""

    name: Text | None = None
    labels: Annotated[dict[LabelKey, Text], Field(max_length=MAX_LABELS)] = {}
    """Key-value pairs for filtering the list of jobs. A key cannot contain a colon."""
    metadata: FreeJson = None
    """Any JSON value. It is returned unchanged, and stored with every checkpoint."""
    priority: Priority = 0
    """A job with a higher priority is scheduled first, and pre-empts jobs with a lower priority."""
    max_restarts: Annotated[int, Field(ge=0, le=1000)] = 3
    """How many times the job may restart after losing a rank, tracker or worker."""
    timeout_seconds: Seconds | None = None
    """A limit on the job's running time, summed over all attempts."""
    queue_timeout_seconds: Seconds | None = None
    """A limit on how long the job waits for workers, each time that it is queued."""

    def submission_problems(self) -> dict[str, str]:
        """Return why the service refuses this valid spec as a new job, as messages by field.

        Workers and replicas parse stored specs with these same models, so a validator must accept
        every spec that an earlier release stored. A rule that is stricter than that belongs here.
        """
        return {}
