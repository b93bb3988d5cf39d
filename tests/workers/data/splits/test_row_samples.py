"""`data.sample_rows`: which rows a job uses, and what the sample keeps of the whole."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from boostyard import DataSpec
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.planning.planner import Planner
from boostyard_workers.data.splits import row_samples

ROWS = 4000


@pytest.fixture
def frame():
    rows = np.arange(ROWS)
    labels = np.where(np.random.default_rng(0).permutation(ROWS) < 1000, "a", "b")
    return pd.DataFrame({"row": rows, "y": labels, "shop": rows % 200, "day": rows // 40})


def rows_of(prepared):
    return sorted(int(row) for name in prepared.plan.sets for row in prepared.columns(name)["row"])


@pytest.mark.parametrize("size", [400, 3000])
def test_the_sample_depends_on_the_seed_and_not_on_the_files(lake, frame, size, monkeypatch):
    whole = lake.write("whole", frame)
    parts = [lake.write("a", frame[:1234]), lake.write("b", frame[1234:].to_csv(index=False))]
    prepared = lake.prepare(whole, sample_rows=size)
    monkeypatch.setattr(row_samples, "CHUNK_ROWS", 777)

    assert prepared.plan.sets["train"].rows == size
    assert Counter(prepared.columns()["y"]) == {"a": size / 4, "b": size * 3 / 4}
    assert np.mean(rows_of(prepared)) == pytest.approx(ROWS / 2, rel=0.02)
    assert rows_of(lake.prepare(parts, sample_rows=size)) == rows_of(prepared)
    assert rows_of(lake.prepare(whole, sample_rows=size, seed=1)) != rows_of(prepared)
    assert "rare_class_oversampled" not in prepared.warnings
    is_copied = all(part.block for part in prepared.plan.sources["train"].parts)
    assert is_copied == (size == 400)


def test_a_sample_as_large_as_the_data_changes_nothing(lake, frame):
    uri = lake.write("a", frame)
    plans = [lake.prepare(uri, validation_fraction=0.2, sample_rows=n).plan for n in (ROWS, None)]
    assert plans[0] == plans[1]


@pytest.mark.parametrize("label", ["y", "amount"])
def test_the_hold_out_is_a_share_of_the_sample(lake, frame, label):
    uri = lake.write("a", frame.assign(amount=frame.row / 3))
    plan = lake.prepare(uri, label=label, sample_rows=400, validation_fraction=0.25).plan
    assert {name: each.rows for name, each in plan.sets.items()} == {"train": 300, "valid": 100}


@pytest.mark.parametrize(
    "options",
    [
        {"validation_fraction": 0.2, "validation_by": "shop"},
        {"fold": {"number": 1, "of": 4, "by": "shop"}},
        {"validation_fraction": 0.2, "qid": "shop"},
    ],
    ids=str,
)
@pytest.mark.parametrize(("size", "groups"), [(1000, 50), (30, row_samples.MIN_GROUPS)])
def test_groups_and_queries_stay_whole(lake, frame, options, size, groups):
    uri = lake.write("a", frame.assign(y=frame.row % 3))
    shops = Counter(row % 200 for row in rows_of(lake.prepare(uri, sample_rows=size, **options)))
    assert list(shops.values()) == [ROWS // 200] * groups


@pytest.mark.parametrize("options", [{}, {"validation_by": "shop"}], ids=str)
def test_a_rare_class_stays_and_eval_sets_are_not_sampled(lake, frame, options):
    frame.loc[[5, 1777, 3001], "y"] = "rare"
    frame["colour"] = np.where(frame.row == 9, "red", "blue")
    evals = {"test": lake.write("test", frame[:1000])}
    options = {"sample_rows": 400, "validation_fraction": 0.3, "evals": evals, **options}

    prepared = lake.prepare(lake.write("a", frame), **options)

    labels = prepared.columns()["y"] + prepared.columns("valid")["y"]
    assert labels.count("rare") == 3
    assert len(labels) <= 460
    assert "'rare'" in prepared.warnings["rare_class_oversampled"]
    assert prepared.plan.sets["test"].rows == 1000
    assert "unseen_category" not in prepared.warnings


def test_both_sides_of_a_cut_by_time_are_sampled_at_one_rate(lake, frame):
    options = {"time": "day", "validation_from": 80, "window": 60, "sample_rows": 800}
    prepared = lake.prepare(lake.write("a", frame.assign(y=frame.row / 3)), **options)

    for name, (first, stop) in {"train": (800, 3200), "valid": (3200, 4000)}.items():
        rows = prepared.columns(name)["row"]
        assert len(rows) == (stop - first) / 4
        assert first <= min(rows) <= max(rows) < stop
        assert prepared.plan.provenance.periods[name].to == max(rows) // 40


@pytest.mark.parametrize("options", [{}, {"time": "day"}], ids=str)
def test_planning_a_sample_does_not_disturb_a_plan_of_all_the_rows(lake, frame, options):
    train = [lake.write("a", frame[:2000]), lake.write("b", frame[2000:].to_csv(index=False))]
    alone = lake.prepare(train, **options)
    whole = DataSpec(train=train, label="y", **options)
    trials = whole.model_copy(update={"sample_rows": 400, "validation_fraction": 0.25})

    def context(prefix):
        return PrepareContext(alone.sources, prefix, lake.root.parent / prefix, print)

    planner = Planner(trials, {}, context("opened"))
    before, _ = planner.plan(whole, context("plan"))
    sampled, _ = planner.plan(trials, context("trials"))
    after, _ = planner.plan(whole, context("plan"))

    assert before == after == alone.plan
    assert sum(each.rows for each in sampled.sets.values()) == pytest.approx(400, abs=2)
