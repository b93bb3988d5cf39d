"""The sets of a job that has `data.time`: their tables, and the period that each covers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from boostyard.specs import HOLDOUT_SET, TRAIN_SET, DataSpec
from boostyard.spelling import counted
from boostyard.views import Period
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.tables import Table, narrowed
from boostyard_workers.data.plan import CsvConventions
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.rows import Array
from boostyard_workers.data.splits.time_column import read_times
from boostyard_workers.data.splits.time_cuts import Timeline

ADVICE_AFTER_A_CUT = {
    "unknown_class": (
        "A model learns only the classes of its training rows. Cut later (with fewer folds, a "
        "smaller validation_fraction or a longer window), or leave the class out with where. If "
        "the label is a quantity, set params.objective."
    ),
    "one_class": "Cut later (with fewer folds or a smaller validation_fraction), or widen window.",
    "empty_set": (
        "Rows with no label count when the cut is placed. Leave them out with where, or set "
        "data.validation_from."
    ),
}
"""What to do, by error code, about data that would be fine if it were not cut by time."""


class TimeSets:
    """One cut of the opened `tables`. Its own `tables` are copies, so others can be made too."""

    def __init__(
        self,
        data: DataSpec,
        tables: Mapping[str, Sequence[Table]],
        timeline: Timeline,
        conventions: CsvConventions,
        context: PrepareContext,
    ) -> None:
        cut = timeline.cut(data, context.warn)
        self.gap_rows = cut.gap_rows
        self._is_cut = data.holds_out or bool(data.window)
        self.tables = {name: [table.copy() for table in each] for name, each in tables.items()}
        self._times = {}
        for name, mask in ((TRAIN_SET, cut.train), (HOLDOUT_SET, cut.valid)):
            if mask is not None:
                self.tables[name] = narrowed(tables[TRAIN_SET], mask)
                self._times[name] = timeline.row_times.of(mask)
                print(f"{name}: {counted(int(mask.sum()), 'row')} {self._times[name].describe()}")
                for number, table in enumerate(self.tables[name]):
                    table.store_selection(f"{context.prefix}/selection-{name}-{number}")
        self.held_out = self.tables[HOLDOUT_SET] if data.holds_out else []
        """The tables of the rows after the cut."""
        if cut.gap_rows:
            print(f"data.gap dropped {counted(cut.gap_rows, 'row')}")
        kind = timeline.row_times.column.kind
        for name in sorted(tables.keys() - {TRAIN_SET}):
            if all(table.has(timeline.row_times.column.name) for table in tables[name]):
                self._times[name] = read_times(data, tables[name], conventions, kind)
        self._eval_names = [name for name in self._times if name in data.evals]

    def keep_rows(self, name: str, mask: Array) -> None:
        """Forget the times of the rows that the set `name` drops, as unsampled or unlabelled."""
        if name in self._times:
            self._times[name] = self._times[name].of(mask)

    def periods(self) -> dict[str, Period]:
        return {name: times.period() for name, times in self._times.items()}

    def warn_of_early_evals(self, warn: Warn) -> None:
        train = self._times[TRAIN_SET]
        for name in self._eval_names:
            if self._times[name].values.min() <= train.values.max():
                warn(
                    "eval_not_later",
                    f"The set {name!r} runs {self._times[name].describe()}, and the training rows "
                    f"{train.describe()}. Its scores may be better than a forecast's would be. "
                    "End the training rows earlier with where, or use data.validation_from.",
                )

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Add the training period and a remedy to an error that the cut may have caused."""
        try:
            yield
        except DataError as error:
            if not self._is_cut or error.code not in ADVICE_AFTER_A_CUT:
                raise
            period = f"The training rows run {self._times[TRAIN_SET].describe()}."
            message = f"{error.message} {period} {ADVICE_AFTER_A_CUT[error.code]}"
            raise DataError(error.code, message) from None
