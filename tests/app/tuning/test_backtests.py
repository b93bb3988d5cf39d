"""Rolling backtests through a real service: no row after a fold's cut can change its model."""

import numpy as np
import pandas as pd
import pytest

from tests.support.jobs import children_of, failure_of
from tests.support.tables import put_frame, spec_for, tune_spec

DAYS, PER_DAY = 30, 20


def demand():
    """Return shuffled rows for 1 to 30 January, which two folds cut on the 11th and the 21st."""
    random, rows = np.random.default_rng(0), DAYS * PER_DAY
    day = random.permutation(np.repeat(np.arange(DAYS), PER_DAY))
    price, shop = random.integers(1, 900, rows), random.choice(["north", "south", "west"], rows)
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "price": price.astype(object),
            "shop": shop,
            "y": (price / 100 + day + 5 * (shop == "west")).round().astype(int).astype(object),
        }
    )


def with_another_future(frame, first_day):
    """Change all but the time from `first_day` on, in each way that preparing could notice."""
    frame, random = frame.copy(), np.random.default_rng(1)
    later = frame.day >= first_day
    frame.loc[later, "price"] = random.normal(0, 1e6, later.sum())
    frame.loc[later, "shop"] = random.choice(["aaa", "east", " north "], later.sum())
    frame.loc[later, "y"] = random.normal(500, 100, later.sum())
    return frame


def backtest_spec(embedded, frame, file_format="parquet", ranks=1, data=None, **options):
    if file_format == "parquet":
        frame = frame.astype({"price": float, "y": float})
    data = {"time": "day", "exclude": [], **(data or {})}
    train = spec_for(put_frame(embedded, frame, file_format), "y", ranks=ranks, rounds=5, data=data)
    return tune_spec(train, **{"space": {}, "folds": 2, "refit": False, **options})


def days_of(periods):
    return {name: (int(each.from_[8:10]), int(each.to[8:10])) for name, each in periods.items()}


@pytest.mark.parametrize(
    ("file_format", "rank_count"),
    [
        ("csv", 1),
        pytest.param("parquet", 2, marks=pytest.mark.slow),
        pytest.param("csv", 2, marks=pytest.mark.slow),
        pytest.param("parquet", 1, marks=pytest.mark.slow),
    ],
)
def test_rows_after_a_cut_leave_that_folds_model_the_same(embedded, file_format, rank_count):
    def models(frame):
        sweep = embedded.train(backtest_spec(embedded, frame, file_format, rank_count))
        return [child.result.model.sha256 for child in children_of(embedded, sweep)]

    first, second = models(demand())
    first_again, second_again = models(with_another_future(demand(), "2024-01-11"))
    assert first_again == first
    assert second_again != second


def test_a_backtest_reports_its_periods_and_refits_on_the_last_window(embedded):
    options = {"data": {"gap": "2d"}, "window": "5d", "refit": True}
    sweep = embedded.train(backtest_spec(embedded, demand(), **options))

    assert [days_of(fold) for fold in sweep.result.periods] == [
        {"train": (4, 8), "valid": (11, 20)},
        {"train": (14, 18), "valid": (21, 30)},
    ]
    _, fold, refit = children_of(embedded, sweep)
    assert (fold.result.rows, fold.result.gap_rows) == ({"train": 100, "valid": 200}, 40)
    assert (days_of(refit.result.periods), refit.result.gap_rows) == ({"train": (26, 30)}, 0)
    assert [feature.name for feature in refit.result.features] == ["price", "shop"]
    for child in (fold, refit):
        assert embedded.train(child.spec).result.model.sha256 == child.result.model.sha256


@pytest.mark.slow
def test_a_search_on_one_cut_refits_on_all_rows(embedded):
    search = {"space": {"max_depth": {"choice": [1, 3]}}, "search": "grid", "refit": True}
    data = {"validation_from": "2024-01-25", "gap": "1d"}
    sweep = embedded.train(backtest_spec(embedded, demand(), data=data, folds=None, **search))
    rows = [child.result.rows for child in children_of(embedded, sweep)]
    assert rows == [{"train": 460, "valid": 120}] * 2 + [{"train": 600}]
    assert "optimistic_score" in [warning.code for warning in sweep.warnings]


def test_a_class_that_a_fold_has_not_seen_fails_the_sweep_at_once(embedded):
    frame = demand()
    frame["y"] = frame.shop.where(frame.day < "2024-01-25", "new")
    sweep = failure_of(embedded, backtest_spec(embedded, frame, "csv"))
    assert sweep.error.code == "unknown_class"
    assert sweep.error.message.startswith("In fold 2 of 2: ")
    assert children_of(embedded, sweep) == []


@pytest.mark.slow
def test_folds_must_agree_on_the_objective(embedded):
    frame = demand()
    frame["y"] = frame.shop.where((frame.day < "2024-01-11") | (frame.shop == "west"), "north")
    sweep = failure_of(embedded, backtest_spec(embedded, frame, "csv", window="10d"))
    assert sweep.error.code == "bad_folds"
    assert "'multi:softprob' in fold 1 of 2, but for 'binary:logistic' in" in sweep.error.message
