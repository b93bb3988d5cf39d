"""The warnings of a predict or evaluate job about values that it counted while it scored rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from boostyard.spelling import counted, listing
from boostyard.views import Notice

PHRASES = {
    "unseen_category": "that the model has not seen counted as missing",
    "infinite_as_missing": "of infinite size counted as missing",
    "labels_dropped": "had no label, and did not count in the metrics",
}
"""For each warning code, the words that follow the count of values in the warning's message."""


def warnings(counts: Iterable[Mapping[str, Mapping[str, int]]], rows: int) -> list[Notice]:
    """Sum the `counts` of all of a job's parts, which have `rows` rows, into one warning a code."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for of_part in counts:
        for code, by_column in of_part.items():
            totals[code] += Counter(by_column)
    empty_columns = [
        name for name, empty in totals.pop("empty_column", {}).items() if empty == rows
    ]
    notices = [
        Notice(
            code=code,
            message=f"{counted(total.total(), 'value')} {PHRASES[code]}, in {listing(total)}.",
        )
        for code, total in totals.items()
        if total
    ]
    if empty_columns:
        message = f"Every value is missing in {listing(empty_columns)}."
        notices.append(Notice(code="empty_column", message=message))
    return notices
