"""Warning of a label that can be trained on, but is probably not what the user meant."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from boostyard import params as xgboost_params
from boostyard.scoring.cells import MISSING_MARKS, MISSING_WORDS
from boostyard.spelling import counted, listing
from boostyard_workers.data.cells.cell_patterns import (
    DATES,
    NUMBERS,
    WHOLE_NUMBERS,
    CellPattern,
    Profile,
)
from boostyard_workers.data.errors import Warn, for_message
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Column, ColumnType, Schema
from boostyard_workers.data.schema.column_stats import FEW_CATEGORIES, LabelStats

QUANTITY = re.compile(
    r"(?:(?:Rs\.?|kr\.?|USD|EUR|GBP|INR|JPY|CNY|CHF|CAD|AUD|[A-Z]{1,2}\$)\s?)?"
    r"(?P<number>.*?\d)\s?(?P<unit>[^\d)]{1,16}|[a-z]{1,2}[23])?"
)
"""Splits text such as `Rs. 4.5 Lakh` or `80 km/h` into a number and its unit."""
MOST_UNITS = 5
"""With more different words after its numbers, a label holds numbered names such as `3 Cat`."""
FEW_STEPS = 10
"""Up to this many whole numbers with a unit, such as `2 stars` or `1st`, are ordinary classes."""
ID_NAME = re.compile(r"(^|[\W_])(?i:id)$|[a-z](Id|ID)$|^((?i:index)|Unnamed: 0|__index_level_0__)$")
"""Matches the names of ids. Unlike a feature, a label is often a measured `price_index`."""
COMMON_CLASS_ROWS = 10
"""A class with at least this many rows is common. A class of one row stands out among those."""
MOST_STRAYS = 3
"""The most rows that a report has between its header and its records, or below its records."""

NUMBERS_ADVICE = "To predict a number, save the label as plain numbers, with no units or signs."
STRAY_ADVICE = (
    "To leave out rows under a CSV header, set data.csv.skip_after_header, and for rows at the "
    "end, data.csv.skip_footer. Otherwise correct or remove the row."
)


def warn_of_doubtful_classes(schema: Schema, warn: Warn) -> None:
    """Warn if text classes differ only in case or padding, or if one looks like a missing value."""
    if not schema.classes or schema.roles["label"][0].kind is not ColumnType.TEXT:
        return
    normalized = [str(name).strip().casefold() for name in schema.classes]
    if len(set(normalized)) < len(normalized) or set(normalized) & {
        "",
        *MISSING_WORDS,
        *MISSING_MARKS,
    }:
        warn(
            "doubtful_classes",
            f"Each of {listing(schema.classes)} is a class of its own. If two mean the same, mend "
            "the data. If one means no label, set data.csv.null_values and drop_missing_labels.",
        )


def warn_of_doubtful_label(
    schema: Schema,
    stats: LabelStats,
    train: Sequence[Table],
    params: Mapping[str, Any],
    warn: Warn,
) -> None:
    """Give a new model's label the checks that a feature gets, and those that only classes need."""
    if len(schema.roles.get("label", [])) != 1 or not stats.values:
        return
    label = schema.roles["label"][0]
    if not schema.classes:
        _warn_if_row_ids(label, stats.values, warn)
        if "qid" not in schema.roles and not params.keys() & {"objective", "eval_metric"}:
            _warn_if_two_values(label, stats, warn)
        return
    if label.kind is ColumnType.TEXT:
        _warn_of_stray_classes(label, stats.values, train, warn)
    _warn_if_not_classes(label, stats, _asks_for_classes(params), warn)


def looks_like_numbers(texts: Collection[Any]) -> bool:
    """Return whether most of the distinct `texts` are numbers, with or without units."""
    return _is_mostly(_patterns(_without_units(texts)), NUMBERS)


def stray_classes(counts: Counter[Any], files: int = 1) -> list[Any]:
    """Return the few classes that have one row, or one in each file, if all others are common."""
    strays = _rare_classes(counts, files)
    others = [count for name, count in counts.items() if name not in strays]
    most_rows = max((counts[name] for name in strays), default=0)
    return strays if min(others, default=0) >= COMMON_CLASS_ROWS * most_rows else []


def _rare_classes(counts: Counter[Any], files: int) -> list[Any]:
    """Return the classes with one row, or one in each file, unless such classes are usual."""
    rare = sorted(name for name, count in counts.items() if count in (1, files))
    is_usual = len(rare) > MOST_STRAYS or counts.total() < COMMON_CLASS_ROWS * files
    return [] if is_usual or len(rare) == len(counts) else rare


def _warn_of_stray_classes(
    label: Column, counts: Counter[Any], train: Sequence[Table], warn: Warn
) -> None:
    """Warn of a class that seems to come from a second header, or from one mistaken row."""
    rare = _rare_classes(counts, len(train))
    for table in train[:1] if rare and train[0].is_csv else []:
        top = next(iter(table.raw([label.name], stop=MOST_STRAYS)), None)
        cells = top.arrays[label.name].to_pylist()[:MOST_STRAYS] if top else []
        if rows := next((at for at, cell in enumerate(cells) if cell not in rare), len(cells)):
            warn(
                "doubtful_classes",
                f"The label {label.name!r} has {listing(cells[:rows])} only at the top of "
                f"{table.file.name}, like a second header, and it became a class. To leave it "
                f"out, raise data.csv.skip_after_header by {rows}.",
            )
            return
    headings = [name for name in counts if name.strip().casefold() == label.name.casefold()]
    # In a column `spam`, a common class `spam` is no repeated header.
    headings = [name for name in headings if counts[name] <= len(train) < counts.total() / 2]
    # One row in each file shows a header only where the files are CSV.
    files = len(train) if train[0].is_csv else 1
    if strays := headings or stray_classes(counts, files):
        rows = sum(counts[name] for name in strays)
        warn(
            "doubtful_classes",
            f"The label {label.name!r} has {listing(strays)} in only {counted(rows, 'row')} of "
            f"{counts.total():,}, and each value is a class. {STRAY_ADVICE}",
        )


def _asks_for_classes(params: Mapping[str, Any]) -> bool:
    """Return whether the parameters, and not just the label's type, made the job a classifier."""
    metrics = set(map(xgboost_params.family_of, params.get("eval_metric", [])))
    return bool(
        params.keys() & {"objective", "num_class"} or metrics & {*xgboost_params.CLASSIFIER_METRICS}
    )


def _warn_if_not_classes(label: Column, stats: LabelStats, is_asked: bool, warn: Warn) -> None:
    """Warn if a classifier's label looks like ids, or like numbers or dates saved as text."""
    count, rows = len(stats.values), stats.labelled_rows
    # So many classes with so few rows each are doubtful even if the spec asks for a classifier.
    is_thin = count > FEW_CATEGORIES and rows < COMMON_CLASS_ROWS * count
    if is_asked and not is_thin:
        return
    if label.kind is ColumnType.TEXT and _are_quantities(list(stats.values), is_asked):
        advice = (
            "" if is_thin else " If they are classes, set params.objective to 'multi:softprob'."
        )
        warn(
            "numbers_as_text",
            f"The label {label.name!r} is text, so it is read as {count:,} classes in no order, "
            f"but most look like numbers or dates, such as {for_message(min(stats.values))}. "
            f"{NUMBERS_ADVICE}{advice}",
        )
    elif count > FEW_CATEGORIES and count * 2 > rows:
        warn(
            "looks_like_id",
            f"The label {label.name!r} has {count:,} classes in {rows:,} rows, like an id or a "
            f"measurement. That is too few rows to learn a class from: check data.label.",
        )


def _are_quantities(classes: Sequence[str], is_asked: bool) -> bool:
    """Return whether text classes are more likely measurements or dates than the codes of classes.

    `is_asked` says whether the parameters ask for a classifier, which makes codes more likely.
    """
    if len(classes) <= 2:
        return False
    patterns = _patterns(_without_units(classes))
    if not _is_mostly(patterns, NUMBERS | DATES | {CellPattern.TIME_OF_DAY}):
        return False
    if not _is_mostly(patterns, WHOLE_NUMBERS) or patterns.keys() & (NUMBERS - WHOLE_NUMBERS):
        return True
    if _is_mostly(_patterns(classes), WHOLE_NUMBERS):
        return not is_asked and CellPattern.ZERO_PADDED not in patterns
    return len(classes) > FEW_STEPS or _is_mostly(_patterns(classes), NUMBERS)


def _without_units(texts: Collection[Any]) -> list[str]:
    stripped = [str(text).strip() for text in texts]
    matches = [QUANTITY.fullmatch(text) for text in stripped]
    units = {match["unit"] for match in matches if match and match["unit"]}
    if len(units) > MOST_UNITS:
        return stripped
    return [
        match["number"] if match else text for match, text in zip(matches, stripped, strict=True)
    ]


def _patterns(texts: Sequence[str]) -> Counter[CellPattern]:
    profile = Profile()
    profile.add(pa.array([text.strip() for text in texts], pa.string()), None)
    return profile.counts


def _is_mostly(counts: Counter[CellPattern], patterns: set[CellPattern]) -> bool:
    return sum(counts[pattern] for pattern in patterns) * 2 > counts.total()


def _warn_if_row_ids(label: Column, counts: Counter[Any], warn: Warn) -> None:
    """Warn if a regressor's label is named like an id, or numbers the rows in order."""
    if label.kind is not ColumnType.INTEGER or len(counts) <= FEW_CATEGORIES:
        return
    first = next(iter(counts))
    numbers_rows = (
        first in (0, 1)
        and counts.total() == len(counts)
        and all(value == first + at for at, value in enumerate(counts))
    )
    if numbers_rows or (ID_NAME.search(label.name) and len(counts) * 2 > counts.total()):
        warn(
            "looks_like_id",
            f"The label {label.name!r} looks like an id or a saved row index. Check data.label.",
        )


def _warn_if_two_values(label: Column, stats: LabelStats, warn: Warn) -> None:
    """Warn if a label that is regressed on by default has just two whole-number values."""
    values = sorted(stats.values)
    is_whole = all(float(value).is_integer() for value in values)
    if len(values) == 2 and is_whole and stats.labelled_rows >= COMMON_CLASS_ROWS:
        warn(
            "two_valued_label",
            f"The label {label.name!r} has only the values {listing(map(int, values))}, but the "
            "model is a regressor. Set params.objective to 'binary:logistic' to classify, or to "
            "'reg:squarederror' to keep the regressor.",
        )
