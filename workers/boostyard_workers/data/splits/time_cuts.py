"""Cutting the training source by `data.time`, into a past to train on and later rows to score.

A cut falls between two different times, and is placed by the rows' times alone. So no other value
in a later row can change which rows are trained on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from boostyard.specs import DataSpec
from boostyard.spelling import counted
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.tables import Table, narrowed
from boostyard_workers.data.plan import Column, CsvConventions
from boostyard_workers.data.rows import Array
from boostyard_workers.data.schema.inference import TypeInferrer
from boostyard_workers.data.splits.fold_assignment import group_of_each_row
from boostyard_workers.data.splits.queries import Queries
from boostyard_workers.data.splits.time_column import exact, read_times


@dataclass(frozen=True)
class Cut:
    """Masks of the source's rows that a job trains on and holds out. A row may be in neither."""

    train: Array
    valid: Array | None = None
    gap_rows: int = 0


class Timeline:
    """The times of the training source's rows, which are read once for any number of cuts."""

    def __init__(self, data: DataSpec, tables: Sequence[Table], conventions: CsvConventions):
        self._tables = tables
        self.row_times = read_times(data, tables, conventions)
        self._times = self.row_times
        """The time by which each row is placed. A query is placed whole, by its latest row."""
        self._query_of_row: Array | None = None
        if data.qid:
            self._query_of_row = _queries(data, data.qid, tables, conventions).of_row
            latest = np.full(self._query_of_row.max() + 1, self._times.values.min())
            np.maximum.at(latest, self._query_of_row, self._times.values)
            self._times = replace(self._times, values=latest[self._query_of_row])

    def cut(self, data: DataSpec, warn: Warn) -> Cut:
        """Return the rows that `data` trains on and holds out, or raise if either has none."""
        times = self._times
        gap = times.length("gap", data.gap) if data.gap else 0
        window = times.length("window", data.window) if data.window else None
        if (gap or window) and times.look_like_dates():
            warn(
                "dates_as_numbers",
                f"data.time, {times.column.name!r}, holds numbers that look like dates, so "
                f"data.{'gap' if gap else 'window'} does not count days: 20240201 is 70 after "
                "20240131. Save the column as dates, or for CSV set data.csv.date_format to "
                "'%Y%m%d'. Then give a length with a unit, such as '7d'.",
            )
        if not data.holds_out:
            last = exact(times.values.max().item())
            return Cut(times.after(last - window) if window else np.ones(len(times.values), bool))

        start, stop = self._held_out_period(data)
        is_earlier, train = times.before(start), times.before(start - gap)
        gap_rows = int(is_earlier.sum() - train.sum())
        valid = ~is_earlier if stop is None else ~is_earlier & times.before(stop)
        span = f"The rows' times run {times.describe()}."
        if not (valid.any() and is_earlier.any()):
            side = "before" if valid.any() else "at or after"
            message = f"No row is {side} data.validation_from, {data.validation_from!r}. {span}"
            raise DataError("empty_set", message)
        if window:
            train &= ~times.before(start - gap - window)
        if not train.any():
            cause = (
                "data.window has no rows" if gap_rows < is_earlier.sum() else "data.gap drops all"
            )
            raise DataError(
                "empty_set",
                f"No row is left to train on: {cause} of those before 'valid', which runs "
                f"{times.of(valid).describe()}. {span} Change that length, or hold out less.",
            )
        if data.group_column:
            valid = self._without_known_groups(data.group_column, train, valid, warn)
        return Cut(train, valid, gap_rows)

    def _held_out_period(self, data: DataSpec) -> tuple[Fraction, Fraction | None]:
        """Return the time at which `valid` starts, and the time before which it ends, if any."""
        if data.validation_from is not None:
            return self._times.moment("validation_from", data.validation_from), None
        if data.fold is None:
            return self._cuts([1 - (data.validation_fraction or 0)])[0], None
        # There is one period more than there are folds, because the first is only trained on.
        periods = data.fold.of + 1
        cuts = self._cuts([number / periods for number in range(1, periods)])
        following = cuts[data.fold.number :]
        return cuts[data.fold.number - 1], following[0] if following else None

    def _cuts(self, shares: Sequence[float]) -> list[Fraction]:
        """Return increasing times, each with about that share of the rows before it."""
        # The sorted times are searched, because counting each would take far more memory.
        ordered = np.sort(self._times.values)

        def rows_with_time_of(row: int) -> tuple[int, int]:
            time = ordered[row]
            return int(ordered.searchsorted(time)), int(ordered.searchsorted(time, "right"))

        # Every period keeps at least one time, so each cut has a last row at which it can fall.
        limits = [len(ordered)]
        for found in range(1, len(shares) + 1):
            limits.append(rows_with_time_of(limits[-1] - 1)[0])
            if not limits[-1]:
                raise DataError(
                    "empty_set",
                    f"data.time, {self._times.column.name!r}, has "
                    f"{counted(found, 'different time')}, and this split needs "
                    f"{len(shares) + 1}. Use fewer folds, or a finer time.",
                )
        cuts, row = [], 0
        for share in shares:
            target = share * len(ordered)
            first, stop = rows_with_time_of(min(int(target), len(ordered) - 1))
            nearest = first if target - first <= stop - target else stop
            row = min(max(nearest, rows_with_time_of(row)[1]), limits.pop())
            cuts.append(exact(ordered[row].item()))
        return cuts

    def _without_known_groups(self, name: str, train: Array, valid: Array, warn: Warn) -> Array:
        """Return `valid` without the rows, or whole queries, of groups that have training rows.

        Dropping the training rows instead would let later rows change the model.
        """
        is_used = train | valid
        groups = group_of_each_row(narrowed(self._tables, is_used), name)
        is_known = np.zeros(len(valid), bool)
        is_known[valid] = np.isin(groups[valid[is_used]], groups[train[is_used]])
        if self._query_of_row is not None:
            is_known = np.isin(self._query_of_row, self._query_of_row[is_known])
        dropped, total = int(is_known.sum()), int(valid.sum())
        advice = f"To score the later rows of known groups too, do not group by {name!r}."
        if dropped == total:
            message = f"Every row of 'valid' has a value of {name!r} that the training rows have."
            raise DataError("empty_set", f"{message} {advice}")
        if dropped:
            warn(
                "known_groups_dropped",
                f"Left {counted(dropped, 'row')} of {total:,} out of 'valid', because the training "
                f"rows have the same {name!r}. The scores are for new groups only. {advice}",
            )
        kept: Array = valid & ~is_known
        return kept


def _queries(
    data: DataSpec, name: str, tables: Sequence[Table], conventions: CsvConventions
) -> Queries:
    tables = [table.copy() for table in tables]
    inferrer = TypeInferrer(conventions.applied_to(data), tables, [name], "It is data.qid.")
    column_types = inferrer.infer_types(tables, [name], [])
    inferrer.resolve_formats(column_types, conventions)
    return Queries(tables, Column(name=name, kind=column_types[name]))
