"""`Model`, which scores rows in the caller's process as a predict job would."""

from __future__ import annotations

import functools
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack, get_args

from ..errors import BoostyardError
from ..spelling import listing
from .columns import Column, ColumnType
from .libraries import is_a

# `from boostyard import *` must work without the extra, so only loading a model needs it.
try:
    import numpy as np
    from xgboost.core import XGBoostError

    from . import loading
    from .cells import BadCell, for_message
    from .encoding import BATCH_CELLS, Encoder, OnUnseen
    from .features import Rules
    from .floats import Array
    from .outputs import Outputs
    from .tables import Table, open_table
except ModuleNotFoundError as error:
    _absent_library = error.name
else:
    _absent_library = None

Output = Literal["prediction", "margin", "contributions", "leaf"]
Unseen = Literal["missing", "error"]

PANDAS_GAPS = frozenset(["NA", "N/A", "n/a", "#N/A", "<NA>", "None", "NULL", "null", "NaN", "nan"])
"""Words that `pandas.read_csv` reads as missing, but that a job keeps in a column of text."""


class ModelOptions(TypedDict, total=False):
    """The keyword arguments for loading a model. `Model` describes them."""

    threads: int
    missing: float | Iterable[float]
    infinite_as_missing: bool | None
    base_margin: str | Sequence[str] | None


class Model:
    """A trained model that takes raw values, and gives exactly the output of a predict job.

    Create one with `Model.load` or `Client.load_model`. Any number of threads may share it.

    `threads` is how many threads XGBoost uses for each call. `missing` are numbers that mean a
    missing value, in addition to the model's own. `infinite_as_missing` and `base_margin`, which
    names the column or columns with each row's base margin, are as in training unless they are
    given. `base_margin=[]` scores without one.
    """

    def __init__(
        self,
        content: bytes,
        name: str = "The model",
        *,
        threads: int = 1,
        missing: float | Iterable[float] = (),
        infinite_as_missing: bool | None = None,
        base_margin: str | Sequence[str] | None = None,
    ) -> None:
        if _absent_library:
            message = f"Scoring needs {_absent_library}. Run: pip install 'boostyard[score]'"
            raise BoostyardError("missing_extra", message)
        if not isinstance(threads, int | np.integer) or threads < 1:
            message = f"threads is {threads!r}, but must be a whole number, 1 or more."
            raise BoostyardError("invalid_params", message)
        missing = _finite_numbers(missing)
        self._model = model = loading.read(content, name, reader="Boostyard").for_predicting()
        model.booster.set_param({"nthread": threads, "device": "cpu"})
        for problem in model.problems:
            warnings.warn(problem, stacklevel=3)
        if model.best_round:
            warnings.warn(
                f"{name} was best at round {model.best_round}, but all its rounds are used, as by "
                f"Booster.predict. To stop there, save booster[:{model.best_round}].",
                stacklevel=3,
            )
        known = model.known
        self.base_margin = self._base_margin_columns(base_margin)
        """The columns that hold each row's base margin. Most models have none."""
        self.features = known.features or [
            Column(name=f"f{index}", kind=ColumnType.NUMBER) for index in range(known.width)
        ]
        """The columns that the model takes, each with its `name`, `kind` and any `categories`."""
        self.classes = model.classes
        """The classes in the order of their probabilities, or None if the model has none."""
        self.threshold = model.threshold
        """The probability above which a row has the second class, if the model stores one."""
        self.missing = tuple(sorted({*known.missing, *missing}))
        """The numbers that mean a missing value: the model's own, and any that were added."""

        self._gap_words = {
            column.name: words
            for column in self.features
            if (words := sorted(PANDAS_GAPS.intersection(column.categories or [])))
        }
        if infinite_as_missing is None:
            infinite_as_missing = model.infinite_as_missing
        self._record_encoder, self._table_encoder = (
            Encoder(
                known,
                self.base_margin,
                Rules(known.csv, self.missing, infinite_as_missing, is_json),
            )
            for is_json in (True, False)
        )
        self._threads = threads
        self._outputs: dict[tuple[str, bool], Outputs] = {}
        # XGBoost promises thread safety only for predicting with trees.
        is_linear = model.params.get("booster") == "gblinear"
        self._lock: AbstractContextManager[Any] = threading.Lock() if is_linear else nullcontext()
        self._load_again = functools.partial(
            type(self),
            content,
            name,
            threads=threads,
            missing=missing,
            infinite_as_missing=infinite_as_missing,
            base_margin=self.base_margin,
        )

    @classmethod
    def load(
        cls, source: str | os.PathLike[str] | bytes | bytearray, **options: Unpack[ModelOptions]
    ) -> Self:
        """Load a UBJSON or JSON model, from its path or its bytes."""
        if isinstance(source, bytes | bytearray | memoryview):
            return cls(bytes(source), **options)
        if isinstance(source, str) and "://" in source:
            message = f"{source} is not a file's path. For a model:// URI, call client.load_model."
            raise BoostyardError("not_a_file", message)
        return cls(Path(source).read_bytes(), os.fspath(source), **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._load_again, ()

    def __repr__(self) -> str:
        names = listing(column.name for column in self.features)
        return f"<Model {self._model.params['objective']} of {names}>"

    def predict_one(
        self,
        record: Mapping[Any, Any],
        *,
        output: Output = "prediction",
        sort_quantiles: bool = False,
        unseen: Unseen = "missing",
    ) -> dict[str, Any]:
        """Score one record, and return a predict job's columns as a dict of plain values.

        `output` and `sort_quantiles` are as in a predict job. A category that the model has not
        seen counts as missing, or with `unseen="error"` raises `unseen_category`.
        """
        outputs = self._outputs_for(output, sort_quantiles)
        numbers = self._record_encoder.record(record, _handler_for(unseen))
        return self._score(outputs.row, np.array(numbers, np.float32, ndmin=2))

    def predict(
        self,
        data: Any,
        *,
        output: Output = "prediction",
        sort_quantiles: bool = False,
        unseen: Unseen = "missing",
    ) -> Any:
        """Score a pandas, Polars or Arrow table, or a list of records, and return the same kind.

        The result has a row for each row, and a pandas frame keeps its index. The options are
        those of `predict_one`.
        """
        outputs = self._outputs_for(output, sort_quantiles)
        rows = data if isinstance(data, list | tuple) else open_table(data)
        batches = self._batches(rows, outputs.batch_rows, _handler_for(unseen))
        parts = [self._score(outputs.columns, batch) for batch in batches]
        if is_a(data, "pandas", "DataFrame"):
            self._warn_of_lost_categories(data)
        if not parts:  # One row of zeros shows which columns an empty result has.
            zeros = np.zeros((1, self._model.known.width + len(self.base_margin)), np.float32)
            parts = [
                {name: values[:0] for name, values in self._score(outputs.columns, zeros).items()}
            ]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if classes := outputs.classes:
            names = np.array(classes, object if isinstance(classes[0], str) else None)
            columns["prediction"] = names[columns["prediction"]]
        if isinstance(rows, Table):
            return rows.like(columns)
        scores = zip(*(values.tolist() for values in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in scores]

    def unseen_categories(self, data: Any) -> dict[str, list[Any]]:
        """Return the categories in a record, records or a table that the model has not seen.

        The result has each column that has any, with its distinct unseen values.
        """
        found: dict[str, dict[Any, None]] = {}

        def collect(name: str, value: Any) -> None:
            found.setdefault(name, {})[value.item() if isinstance(value, np.generic) else value] = (
                None
            )

        data = [data] if isinstance(data, Mapping) else data
        rows = data if isinstance(data, list | tuple) else open_table(data)
        for _ in self._batches(rows, BATCH_CELLS, collect):
            pass
        return {name: list(values) for name, values in found.items()}

    def _warn_of_lost_categories(self, frame: Any) -> None:
        """Warn if pandas may have read a category such as `None` as a missing value."""
        for name, words in self._gap_words.items():
            if name in frame and frame[name].hasnans and not frame[name].isin(words).any():
                warnings.warn(
                    f"Column {name!r} has missing values, and the model has the category "
                    f"{listing(words)}, which pandas.read_csv reads as missing. Such rows then "
                    "score differently from a predict job on the file. To keep the category, "
                    "read this column with keep_default_na=False.",
                    stacklevel=3,
                )

    def _base_margin_columns(self, given: str | Sequence[str] | None) -> list[str]:
        trained_on = self._model.roles.get("base_margin", [])
        names = [given] if isinstance(given, str) else given
        if names is None or set(names) == set(trained_on):
            return list(trained_on)
        if len(names) not in (0, outputs := len(self._model.output_names)):
            message = f"base_margin needs a column for each of the model's outputs: {outputs}."
            raise BoostyardError("invalid_params", message)
        return list(names)

    def _outputs_for(self, output: str, sort_quantiles: bool) -> Outputs:
        if (outputs := self._outputs.get((output, sort_quantiles))) is None:
            if output not in get_args(Output):
                message = f"output is {output!r}. Choose from {listing(get_args(Output))}."
                raise BoostyardError("invalid_params", message)
            if sort_quantiles and output != "prediction":
                message = f"sort_quantiles sorts the output 'prediction', not {output!r}."
                raise BoostyardError("invalid_params", message)
            outputs = self._outputs[output, sort_quantiles] = Outputs(
                self._model, self.features, output, self._threads, sort_quantiles=sort_quantiles
            )
        return outputs

    def _batches(
        self, rows: Table | Sequence[Any], most_rows: int, on_unseen: OnUnseen | None
    ) -> Iterator[Array]:
        if isinstance(rows, Table):
            yield from self._table_encoder.batches(rows, most_rows, on_unseen)
            return
        step = max(1, min(most_rows, BATCH_CELLS // self._model.known.width))
        for start in range(0, len(rows), step):
            records = enumerate(rows[start : start + step], start)
            numbers = [self._record_encoder.record(each, on_unseen, row) for row, each in records]
            yield np.array(numbers, np.float32)

    def _score(
        self, compute: Callable[[Array, Array | None], dict[str, Any]], numbers: Array
    ) -> dict[str, Any]:
        features, base_margin = numbers, None
        if self.base_margin:
            width = self._model.known.width
            features, base_margin = numbers[:, :width].copy(), numbers[:, width:].copy()
        try:
            with self._lock:
                return compute(features, base_margin)
        except XGBoostError as error:
            cause = str(error).partition("\n")[0]
            message = f"XGBoost cannot give this output for the model: {cause}"
            raise BoostyardError("invalid_params", message) from error


def _finite_numbers(missing: Any) -> list[float]:
    """Return the option `missing`, which is one number or several, as a list."""
    is_several = isinstance(missing, Iterable) and not isinstance(missing, str | bytes)
    numbers = list(missing) if is_several else [missing]
    if not all(isinstance(each, Real | Decimal) and math.isfinite(each) for each in numbers):
        message = f"missing is {missing!r}, but takes finite numbers. NaN is always missing."
        raise BoostyardError("invalid_params", message)
    return list(map(float, numbers))


def _handler_for(unseen: str) -> OnUnseen | None:
    if unseen not in ("missing", "error"):
        message = f"unseen is {unseen!r}. Choose from {listing(get_args(Unseen))}."
        raise BoostyardError("invalid_params", message)
    return _refuse_unseen if unseen == "error" else None


def _refuse_unseen(name: str, value: Any) -> None:
    complaint = f"has {for_message(value)}, a category that the model has not seen."
    raise BadCell("unseen_category", 0, complaint)
