"""What a client asks for. The service validates requests with these same classes."""

import codecs
import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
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
    field_validator,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from boostyard import params as xgboost_params
from boostyard.spelling import suggest

MAX_ROUNDS = 100_000
MAX_RANKS = 1024
YEAR_SECONDS = 365 * 24 * 3600
TRAIN_SET = "train"
HOLDOUT_SET = "valid"
ROLES = ("label", "label_lower_bound", "label_upper_bound", "weight", "qid", "base_margin")


def _refuse(problems: Mapping[str, str]) -> NoReturn:
    """Raise errors for named fields, below whichever field is being validated."""
    details = [
        InitErrorDetails(
            type=PydanticCustomError("refused", "{text}", {"text": text}),
            loc=(field,),
            input=None,
        )
        for field, text in problems.items()
    ]
    raise ValidationError.from_exception_data("spec", details)


def _expecting(description: str) -> WrapValidator:
    """Give one error for a union, where pydantic would give one for each branch."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"Input should be {description}") from None

    return WrapValidator(validate)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("Text cannot hold a NUL character")
    return text


Text = Annotated[str, StringConstraints(max_length=256), AfterValidator(_without_nul)]
LabelKey = Annotated[str, StringConstraints(pattern=r"^[^:\x00]+$", max_length=128)]
Column = Annotated[str, StringConstraints(min_length=1, max_length=1024)]
Uri = Annotated[str, StringConstraints(min_length=1, max_length=4096), AfterValidator(_without_nul)]
Uris = Annotated[
    Uri | Annotated[list[Uri], Field(min_length=1)], _expecting("a URI or a list of URIs")
]
Columns = Annotated[
    Column | Annotated[list[Column], Field(min_length=1)], _expecting("a column or a list of them")
]
Count = Annotated[
    Annotated[int, Field(ge=1, le=MAX_RANKS)] | Literal["auto"],
    _expecting(f'"auto" or a whole number from 1 to {MAX_RANKS}'),
]
Seconds = Annotated[float, Field(gt=0, le=YEAR_SECONDS)]


class Spec(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_fields(cls, given: Any) -> Any:
        if isinstance(given, dict):
            unknown = {
                str(name): f"{name!r} is not a field. {suggest(str(name), cls.model_fields)}"
                for name in given
                if name not in cls.model_fields
            }
            if unknown:
                _refuse(unknown)
        return given


class CsvSpec(Spec):
    """How to read CSV files, where the file itself does not make it plain."""

    delimiter: Annotated[str, StringConstraints(min_length=1, max_length=1)] | None = None
    """The separator. Detected by default."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. By default the one that the file's numbers show."""
    encoding: str = "utf-8"
    """A text encoding that Python knows, such as `cp1252` or `utf-16`."""
    skip_rows: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    """How many lines come before the header. Detected by default."""
    column_names: Annotated[list[Column], Field(min_length=1)] | None = None
    """The names of the columns, for a file with no header."""
    null_values: list[str] = []
    """Further spellings of a missing value, in every column."""
    date_format: Annotated[Text, StringConstraints(min_length=2)] | None = None
    """How dates are written, in `strptime`'s notation, such as `%d/%m/%Y`."""

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter in ('"', "\n", "\r", "\0"):
            raise ValueError(f"{delimiter!r} cannot separate cells.")
        return delimiter

    @field_validator("date_format")
    @classmethod
    def _check_date_format(cls, date_format: str | None) -> str | None:
        if date_format is not None:
            try:
                written = datetime(2024, 3, 25, tzinfo=UTC).strftime(date_format)
                year = datetime.strptime(written, date_format).year  # noqa: DTZ007
            except (ValueError, re.error):
                year = None
            if year != 2024:
                raise ValueError("Write it as strptime does, with a year, such as '%d/%m/%Y'.")
        return date_format

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            "".encode(codecs.lookup(name).name)
        except (LookupError, ValueError):
            raise ValueError(f"{name!r} is not a text encoding. Try 'cp1252'.") from None
        return name


class DataSpec(Spec):
    """Where the rows are, and what each column is for."""

    train: Uris
    """A `dataset://`, `s3://` or `file://` URI of a file, folder or glob, or a list of them."""
    evals: dict[Annotated[Text, StringConstraints(min_length=1)], Uris] = {}
    """Eval sets by name."""
    label: Columns | None = None
    """The column to predict, or a list of them. LIBSVM and survival data need none."""
    label_lower_bound: Column | None = None
    """For survival data, with `label_upper_bound`: the earliest time of the event."""
    label_upper_bound: Column | None = None
    """The latest time of the event. Infinite where it has not been seen."""
    weight: Column | None = None
    """Each row's weight. With `qid`, its query's."""
    qid: Column | None = None
    """For ranking: the query that each row belongs to. The rows need not be sorted."""
    base_margin: Columns | None = None
    """The margin that each row starts from: one column for each output."""
    positive_class: Annotated[
        str | bool | int | None, _expecting("text, a whole number, true or false")
    ] = None
    """Which of two classes is the positive one. By default the second in sorted order."""
    features: Annotated[list[Column], Field(min_length=1)] | None = None
    """The columns to learn from. By default every column with no other role."""
    exclude: list[Column] = []
    """Columns to leave out."""
    categorical: list[Column] = []
    """Columns to treat as categories, although they hold numbers."""
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Hold out this share of the training rows as an eval set named `valid`."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Chooses the rows that are held out."""
    drop_missing_labels: bool = False
    """Leave out rows with no label, and count them, rather than fail."""
    infinite_as_missing: bool = False
    """Treat infinite features as missing, and count them, rather than fail."""
    format: Literal["parquet", "csv", "arrow", "libsvm"] | None = None
    """By default taken from each file's content."""
    csv: CsvSpec = CsvSpec()

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        if TRAIN_SET in self.evals:
            _refuse({"evals": "The name 'train' belongs to the training set; choose another."})
        if self.validation_fraction and HOLDOUT_SET in self.evals:
            _refuse({"evals": "validation_fraction makes the set 'valid'; choose another name."})
        if (self.label_lower_bound is None) != (self.label_upper_bound is None):
            _refuse({"label_upper_bound": "Give both label bounds, or neither."})
        if self.label and self.label_lower_bound:
            _refuse({"label": "Give a label or label bounds, not both."})
        if self.qid and (self.label_lower_bound or len(self.roles().get("label", [])) > 1):
            _refuse({"qid": "Queries go with one label, and not with label bounds."})

        role_of: dict[str, str] = {}
        for role, columns in self.roles().items():
            for column in columns:
                if column in role_of:
                    _refuse({role: f"{column!r} is data.{role_of[column]} already."})
                role_of[column] = role
        for field in ("features", "exclude", "categorical"):
            columns = getattr(self, field) or []
            for column in role_of.keys() & columns:
                _refuse({field: f"{column!r} is data.{role_of[column]}, so it is not a feature."})
            if len(set(columns)) < len(columns):
                _refuse({field: "Name each column once."})
        return self

    def roles(self) -> dict[str, list[str]]:
        """The columns of each role that is given."""
        given = {role: getattr(self, role) for role in ROLES if getattr(self, role)}
        return {role: [each] if isinstance(each, str) else each for role, each in given.items()}

    def uris(self) -> dict[str, list[str]]:
        """Each set's URIs: the training set first, then the eval sets by name."""
        sets = {TRAIN_SET: self.train, **dict(sorted(self.evals.items()))}
        return {name: [uris] if isinstance(uris, str) else uris for name, uris in sets.items()}

    def eval_names(self) -> list[str]:
        return sorted([*self.evals, *([HOLDOUT_SET] if self.validation_fraction else [])])


class EarlyStoppingSpec(Spec):
    """Stop when a metric no longer improves, and cut the model at its best round."""

    rounds: Annotated[int, Field(ge=1, le=MAX_ROUNDS)]
    """How many rounds without improvement to allow."""
    eval_set: str | None = None
    """The set to watch. Needed where there are several."""
    metric: str | None = None
    """The metric to watch. By default the last of `eval_metric`."""


class CheckpointSpec(Spec):
    """When to save the model so far. There is always a checkpoint at the end."""

    every_rounds: Annotated[int, Field(ge=1, le=MAX_ROUNDS)] | None = None
    every_seconds: Seconds | None = 30
    keep: Annotated[int, Field(ge=1, le=1000)] = 3
    """How many of the newest checkpoints to keep."""


class ResourcesSpec(Spec):
    """The size of the gang."""

    ranks: Count = "auto"
    """How many XGBoost processes train together."""
    min_ranks: Annotated[int, Field(ge=1, le=MAX_RANKS)] | None = None
    """Start or restart on as few ranks as this, rather than wait."""
    cpus_per_rank: Count = "auto"
    gpus_per_rank: Annotated[int, Field(ge=0, le=1)] = 0
    memory_per_rank: Annotated[ByteSize, Field(gt=0, le=2**50)] | None = None
    """What to reserve: bytes, or text such as `4GiB`. By default estimated from the data."""
    external_memory: Annotated[bool | Literal["auto"], _expecting('"auto", true or false')] = "auto"
    """Keep the training data on disk. By default only if it would not fit in memory."""

    @model_validator(mode="after")
    def _check_min_ranks(self) -> Self:
        if self.min_ranks and self.ranks != "auto" and self.min_ranks > self.ranks:
            _refuse({"min_ranks": f"Input should be at most ranks, which is {self.ranks}."})
        return self


class TrainSpec(Spec):
    """A request to train one model."""

    kind: Literal["train"] = "train"
    name: Text | None = None
    labels: dict[LabelKey, Text] = {}
    """Text to text, for filtering the list of jobs. A key holds no colon."""
    metadata: JsonValue = None
    """Any JSON. It is returned unchanged, and kept with every checkpoint."""
    priority: Annotated[int, Field(ge=-1_000_000, le=1_000_000)] = 0
    """A higher priority goes first, and pre-empts a lower one."""
    max_restarts: Annotated[int, Field(ge=0, le=1000)] = 3
    """How often to restart after losing a rank, tracker or worker."""
    timeout_seconds: Seconds | None = None
    """A limit on running time, over all attempts."""
    queue_timeout_seconds: Seconds | None = None
    """A limit on each wait for workers."""
    data: DataSpec
    params: dict[str, JsonValue] = {}
    """XGBoost's own parameters, aliases included."""
    num_boost_round: Annotated[int, Field(ge=1, le=MAX_ROUNDS)] = 100
    early_stopping: EarlyStoppingSpec | None = None
    eval_train: bool = True
    """Report metrics on the training set, as `train`."""
    checkpoint: CheckpointSpec = CheckpointSpec()
    resources: ResourcesSpec = ResourcesSpec()

    @field_validator("metadata")
    @classmethod
    def _check_metadata(cls, metadata: JsonValue) -> JsonValue:
        try:
            json.dumps(metadata, allow_nan=False, ensure_ascii=False).encode()
        except ValueError:
            raise ValueError("Input should be JSON: finite numbers and valid Unicode") from None
        return metadata

    @field_validator("params")
    @classmethod
    def _check_params(cls, params: dict[str, JsonValue]) -> dict[str, JsonValue]:
        try:
            xgboost_params.canonical(params)
        except xgboost_params.BadParams as error:
            _refuse(error.problems)
        return params

    @model_validator(mode="after")
    def _check_resources(self) -> Self:
        params = xgboost_params.canonical(self.params)
        if params.get("device") == "cpu" and self.resources.gpus_per_rank:
            _refuse({"params.device": "'cpu' contradicts resources.gpus_per_rank; drop one."})
        if params.get("device") == "cuda" and not self.resources.gpus_per_rank:
            if "gpus_per_rank" in self.resources.model_fields_set:
                _refuse({"params.device": "'cuda' contradicts resources.gpus_per_rank; drop one."})
            self.resources = self.resources.model_copy(update={"gpus_per_rank": 1})

        if self.resources.external_memory is True and not xgboost_params.can_page(params):
            problem = "External memory needs trees, with tree_method 'hist' or 'approx'."
            _refuse({"resources.external_memory": problem})

        cause = self.single_rank_cause()
        if cause and (
            self.resources.ranks not in ("auto", 1) or (self.resources.min_ranks or 1) > 1
        ):
            problem = f"XGBoost cannot train rightly across ranks with {cause}. Use one rank."
            _refuse({"resources.ranks": problem})
        return self

    @model_validator(mode="after")
    def _check_objective(self) -> Self:
        objective = self.params.get("objective")
        if objective and (objective == "survival:aft") != bool(self.data.label_lower_bound):
            problem = "'survival:aft' goes with data.label_lower_bound and data.label_upper_bound."
            _refuse({"params.objective": problem})
        return self

    @model_validator(mode="after")
    def _check_early_stopping(self) -> Self:
        if self.early_stopping is None:
            return self
        params = xgboost_params.canonical(self.params)
        if xgboost_params.drops_trees(params) or params.get("booster") == "gblinear":
            problem = "A dart or linear model cannot be cut back to its best round. Use 'gbtree'."
            _refuse({"early_stopping": problem})

        evals = self.data.eval_names()
        chosen = self.early_stopping.eval_set
        if chosen is None and not evals:
            problem = "There is no set to watch. Give data.evals or data.validation_fraction."
            _refuse({"early_stopping": problem})
        if chosen is None and len(evals) > 1:
            _refuse({"early_stopping.eval_set": f"Say which set to watch: one of {evals}."})
        if chosen is not None and chosen not in self.scored_sets():
            hint = suggest(chosen, self.scored_sets())
            _refuse({"early_stopping.eval_set": f"{chosen!r} is not a scored set. {hint}"})

        metric, metrics = self.early_stopping.metric, params.get("eval_metric")
        if metric is not None and metrics and metric not in metrics:
            hint = suggest(metric, metrics)
            _refuse({"early_stopping.metric": f"{metric!r} is not in params.eval_metric. {hint}"})
        return self

    def single_rank_cause(self) -> str | None:
        """What, if anything, XGBoost gets wrong or refuses across several ranks."""
        if self.data.qid and self.data.weight:
            return "query weights"
        return xgboost_params.single_rank_cause(xgboost_params.canonical(self.params))

    def scored_sets(self) -> list[str]:
        """The names of the sets that get metrics every round."""
        return [*([TRAIN_SET] if self.eval_train else []), *self.data.eval_names()]
