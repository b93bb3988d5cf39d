"""Separates a CSV file's records from its other rows, and tells the user about those.

A row is skipped if `data.csv` says so, or if it cannot be a record. A row that only looks unlike a
record is read, with a warning that says how to skip it. A setting of 0 turns both off for its end
of the file. All counts leave out empty rows.
"""

import itertools
from collections import deque
from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from boostyard.specs import CsvSpec
from boostyard.spelling import counted, listing
from boostyard_workers.data.errors import Warn, for_message
from boostyard_workers.data.formats.csv import csv_notes, csv_totals
from boostyard_workers.data.formats.csv.csv_body import SAMPLE_ROWS, Body, Row

MAX_CLOSING_TOTALS = 10
MAX_SAMPLE_CELLS = 1 << 20


class RecordFinder:
    """Cuts the rows that are not records from `body`, and warns of doubtful rows that remain.

    Call `trim`, then `add` for each batch that is read from the body, and then `warn_of_totals`.
    """

    def __init__(
        self, body: Body, name: str, columns: list[str], options: CsvSpec, warn: Warn
    ) -> None:
        self.skipped_above = self.skipped_below = 0
        self._body = body
        self._name = name
        self._columns = columns
        self._options = options
        self._warn = warn
        self._null_values = {value.strip() for value in options.null_values}
        self._first_rows: list[Row] = []
        self._sub_headers = self._doubtful_notes = self._rows = 0
        self._start: Any = None
        self._end: Any = None

    def trim(self, *, is_predicting: bool) -> None:
        """Cut the sub-headers and the footer. A predict job reports even those that were set."""
        consequence = "got no prediction" if is_predicting else "were not read as data"
        first = self._cut_sub_headers()
        if first and (is_predicting or not self._options.skip_after_header):
            self._warn_of_skipped(self.skipped_above, "below its header", consequence, first)
        first = self._cut_footer()
        if first and (is_predicting or self.skipped_below > (self._options.skip_footer or 0)):
            self._warn_of_skipped(self.skipped_below, "at its end", consequence, first)
        if self._options.skip_after_header != 0:
            self._sub_headers = csv_notes.count_sub_headers(self._first_rows, self._null_values)
        if self._sub_headers:
            self._warn(
                "doubtful_rows",
                f"{self._name} starts with {counted(self._sub_headers, 'row')} of what may be "
                f"units or more headings, read as data: {for_message(self._first_rows[0].text)}. "
                f"{self._advice_above(self._sub_headers)}",
            )

    def add(self, batch: Any) -> None:
        """Take note of the body's next rows, none of which is empty."""
        if not len(batch):
            return
        self._rows += len(batch)
        columns = batch.select(range(min(batch.num_columns, csv_notes.MAX_COLUMNS)))
        if self._start is None:
            self._start = _without_nulls(columns.slice(0, csv_totals.MAX_ROWS))
        kept = MAX_CLOSING_TOTALS + self._doubtful_notes
        end = [*([self._end] if self._end is not None else []), columns[-kept:]]
        self._end = pa.concat_batches(end)[-kept:]

    def warn_of_totals(self, filtered_columns: Collection[str]) -> None:
        """Warn of rows that summarise others, and of rows at the end that may be notes.

        Totals that are named in one of the `filtered_columns` are left to the source's `where`.
        """
        if self._start is None:
            return
        end = _cells_by_row(_without_nulls(self._end))
        notes = end[len(end) - self._doubtful_notes :]
        above, rows = self._sub_headers, self._rows - self._sub_headers - len(notes)
        sample = [row.cells for row in self._first_rows[above : above + max(rows - 1, 0)]]
        totals = csv_totals.find_totals(
            self._start.slice(above, max(rows, 0)),
            rows,
            end[: len(end) - len(notes)][-rows:],
            csv_notes.Records(sample, self._null_values),
        )
        closing = 0
        if totals and self._columns[totals.column] not in filtered_columns:
            closing = self._warn_of(totals, rows)
        if notes and not closing:
            self._warn(
                "doubtful_rows",
                f"{self._name} ends with {counted(len(notes), 'row')} of what may be notes, read "
                f"as data: {for_message(notes[0][0])}. {self._advice_below(len(notes))}",
            )

    def _warn_of(self, totals: csv_totals.Totals, rows: int) -> int:
        """Warn of `totals`, which lie among `rows` rows. Return how many of them come last."""
        opening = sum(row == at for at, row in enumerate(totals.rows))
        closing = sum(row == rows - at for at, row in enumerate(reversed(totals.rows), 1))
        advice = []
        if opening + closing < len(totals.rows):
            named = [name for name in totals.names if name]
            condition = f"'not in' {listing(named)}" if named else "'is not null'"
            advice.append(
                "To leave out such rows, remove them or give the source a 'where' condition: "
                f"{self._columns[totals.column]!r} {condition}."
            )
        else:
            if opening and self._options.skip_after_header != 0:
                advice.append(self._advice_above(self._sub_headers + opening))
            if closing and self._options.skip_footer != 0:
                advice.append(self._advice_below(closing + self._doubtful_notes))
        if advice:
            self._warn(
                "doubtful_rows",
                f"{self._name} has {counted(len(totals.rows), 'row')} of what may be totals or "
                f"averages, read as data. The first is data row "
                f"{self._sub_headers + totals.rows[0] + 1:,}: "
                f"{for_message(self._body.delimiter.join(totals.example))}. {' '.join(advice)}",
            )
        return closing

    def _advice_above(self, count: int) -> str:
        return _advice("skip_after_header", self.skipped_above, count)

    def _advice_below(self, count: int) -> str:
        return _advice("skip_footer", self.skipped_below, count)

    def _warn_of_skipped(self, count: int, where: str, consequence: str, first: Row) -> None:
        if count == 1:
            consequence = consequence.replace("were", "was")
        self._warn(
            "lines_skipped",
            f"{self._name} has {counted(count, 'row')} {where} that {consequence}. "
            f"The first is {for_message(first.text)}.",
        )

    def _cut_sub_headers(self) -> Row | None:
        """Cut the rows between the header and the records, and return the first of them."""
        self._first_rows = self._body.first_rows()
        count = self._options.skip_after_header
        if count is None:
            count = csv_notes.count_qualtrics_rows(self._first_rows)
        last = deque(enumerate(itertools.islice(self._body.filled_rows(), count), 1), 1)
        # A quote that is never closed is left in the body, for DuckDB to report.
        if not last or not last[0][1].is_complete:
            return None
        first = next(self._body.filled_rows())
        self.skipped_above, row = last[0]
        self._body.cut_through(row)
        self._first_rows = self._body.first_rows()
        return first

    def _cut_footer(self) -> Row | None:
        """Cut the rows below the records, and return the first of them."""
        count = self._options.skip_footer
        if count == 0:
            return None
        first = self._cut_last(count) if count else None
        footer = self._footer(self._body.guess_last_rows())
        if footer.certain:
            # Fewer rows of a very wide file are kept, to bound the memory that they take.
            most = min(SAMPLE_ROWS, MAX_SAMPLE_CELLS // len(self._columns))
            last_rows = list(self._body.last_rows(max(most, footer.certain + 1)))
            footer = self._footer(last_rows)
            if footer.certain:
                first = last_rows[-footer.certain]
                self._cut_from(first, footer.certain)
        self._doubtful_notes = footer.doubtful
        return first

    def _cut_last(self, count: int) -> Row | None:
        rows = self._body.last_rows(count)
        first = next(rows, None)
        are_complete = [row.is_complete for row in itertools.chain([first] if first else [], rows)]
        if first is None or not all(are_complete):
            return None
        self._cut_from(first, len(are_complete))
        return first

    def _cut_from(self, first: Row, count: int) -> None:
        self._body.cut_from(first)
        self.skipped_below += count
        self._first_rows = [row for row in self._first_rows if row.start < first.start]

    def _footer(self, last_rows: list[Row]) -> csv_notes.Footer:
        return csv_notes.Footer(self._first_rows, last_rows, len(self._columns), self._null_values)


def _advice(setting: str, skipped: int, count: int) -> str:
    them = "it" if count == 1 else f"those {count} rows"
    return (
        f"To skip {them}, set data.csv.{setting} to {skipped + count}, which applies to every file."
    )


def _without_nulls(batch: Any) -> Any:
    return pa.record_batch([pc.fill_null(column, "") for column in batch.columns], batch.schema)


def _cells_by_row(batch: Any) -> list[list[str]]:
    return [list(row) for row in zip(*(each.to_pylist() for each in batch.columns), strict=True)]
