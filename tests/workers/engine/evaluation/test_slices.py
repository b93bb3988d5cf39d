"""How a column's values become slices."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from boostyard_workers.engine.evaluation import slices
from tests.workers.engine.evaluation.support import report


def sliced(values, **options):
    """Return the rows of each slice by value, and the report's notes."""
    label, column = np.arange(len(values)), {"x": values}
    found = report("regression", "reg:squarederror", label, 0 * label, slices=column, **options)
    return {part.value: part.rows for part in found.slices["x"]}, " ".join(found.notes)


def test_a_slice_has_the_metrics_of_its_rows_and_the_worst_comes_first(small_blocks):
    random = np.random.default_rng(0)
    region = random.choice(np.array(["good", "bad", None]), 1200)
    label, weight = random.random(1200) < 0.4, random.random(1200)
    margins = random.normal(label * np.select([region == "good", region == "bad"], [2, -2]))
    column = {"region": pa.array(region)}
    found = report("binary", "binary:logistic", label, margins, weight, slices=column)
    assert [part.value for part in found.slices["region"]] == ["bad", None, "good"]
    for part in found.slices["region"]:
        rows = region == part.value
        alone = report("binary", "binary:logistic", label[rows], margins[rows], weight[rows])
        assert (part.rows, part.metrics) == (alone.rows, alone.metrics)


def test_the_lowest_score_comes_first_if_higher_is_better():
    column, queries = {"x": pa.array(["right"] * 2 + ["wrong"] * 2)}, np.array([1, 1, 2, 2])
    found = report(
        "ranking", "rank:ndcg", [1, 0, 0, 1], [1, 0, 1, 0], queries=queries, slices=column
    )
    assert [part.value for part in found.slices["x"]] == ["wrong", "right"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([True, None, False, True]), {True: 2, False: 1, None: 1}),
        (pa.array([None, None]), {None: 2}),
        (pa.array([None, "", "a", "a"]).dictionary_encode(), {None: 1, "": 1, "a": 2}),
        (pa.array([2**60, 2**60 + 1]), {2**60: 1, 2**60 + 1: 1}),
        (pa.array([0.1, np.nan, None, np.inf], pa.float32()), {0.1: 1, None: 2, "inf": 1}),
        (pa.array([0.0, -0.0]), {0: 2}),
        (pa.array([Decimal("1.5"), None]), {1.5: 1, None: 1}),
        (pa.array([b"a\xff"]), {"a\\xff": 1}),
        (pa.array([timedelta(minutes=1)]), {60: 1}),
        (
            pa.array([time(0), time(23, 59), None]),
            {"00:00 to 00:59": 1, "23:00 to 23:59": 1, None: 1},
        ),
        (pa.array([None, date(2024, 2, 29)]), {None: 1, "2024-02-29": 1}),
        (
            pa.array(
                [datetime(1969, 12, 31, 23, 59, 59, 5, UTC), datetime(1970, 1, 1, tzinfo=UTC)]
            ),
            {"1969-12-31T23:00": 1, "1970-01-01T00:00": 1},
        ),
        (
            pa.array([date(2024, 1, 7), date(2024, 1, 8), date(2024, 4, 1)]),
            {"week of 2024-01-01": 1, "week of 2024-01-08": 1, "week of 2024-04-01": 1},
        ),
        (pa.array([date(2022, 1, 31), date(2024, 2, 1)]), {"2022-01": 1, "2024-02": 1}),
        (pa.array([date(2015, 3, 31), date(2024, 10, 1)]), {"2015-Q1": 1, "2024-Q4": 1}),
        (pa.array([date(1999, 12, 31), date(2024, 1, 1)]), {"1999": 1, "2024": 1}),
        (pa.array([date(1939, 12, 31), date(2024, 1, 1)]), {"1930s": 1, "2020s": 1}),
        (pa.array([date(2024, 1, 1), date(9999, 12, 31)]), {"< 9999-12-31": 1, ">= 9999-12-31": 1}),
    ],
)
def test_values_of_each_type(values, expected):
    assert sliced(values, chunk_rows=1)[0] == sliced(values)[0] == expected


def test_many_numbers_are_cut_into_ranges_with_short_exact_edges():
    numbers = np.random.default_rng(0).lognormal(3, 1, 2000)
    rows, notes = sliced(pa.array([*numbers, None]), chunk_rows=20)
    assert rows.pop(None) == 1
    assert len(rows) == 10
    assert "cut into ranges" in notes
    for name, count in rows.items():
        low, _, high = name.removeprefix(">= ").replace(" to ", " ").partition("<")
        assert count == np.sum((float(low or 0) <= numbers) & (numbers < float(high or np.inf)))
        assert abs(count - 200) <= 20
        assert len(name) < 16


def test_a_lowest_number_that_fills_most_rows_is_kept_apart():
    rows, _ = sliced(pa.array([0] * 950 + list(range(1, 51))))
    assert rows == {"< 1": 950, ">= 1": 50}


def test_rare_values_are_pooled(monkeypatch):
    monkeypatch.setattr(slices, "MAX_SLICES", 2)
    values = pa.array(["a", "b", "b", None, slices.POOLED, slices.POOLED, "c", "c", "c"])
    rows, notes = sliced(values)
    assert rows == {"c": 3, slices.POOLED: 2, f"({slices.POOLED})": 3, None: 1}
    assert "2 most common values." in notes
    monkeypatch.setattr(slices, "MAX_COUNTED_VALUES", 2)
    rows, notes = sliced(values, chunk_rows=3)
    assert rows == {"a": 1, "b": 2, slices.POOLED: 5, None: 1}
    assert "among the first 2" in notes
