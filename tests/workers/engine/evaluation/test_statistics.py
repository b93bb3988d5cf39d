"""What holds for every kind of task: chunks, comparisons, intervals and undefined values."""

import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from benchmarks import coverage
from boostyard_workers.engine.evaluation import spill, statistics, survival
from boostyard_workers.engine.evaluation.inputs import Chunk, ScoredModel, Task
from tests.workers.engine.evaluation.support import report, roles_of, values_of

MODELS = {
    "binary": ("binary", "binary:logistic"),
    "multiclass": ("multiclass", "multi:softprob"),
    "multilabel": ("regression", "binary:logistic"),
    "regression": ("regression", "reg:squarederror"),
    "tweedie": ("regression", "reg:tweedie"),
    "huber": ("regression", "reg:pseudohubererror"),
    "quantile": ("regression", {"objective": "reg:quantileerror", "quantile_alpha": "0.3"}),
    "ranking": ("ranking", "rank:ndcg"),
    "aft": ("survival", "survival:aft"),
    "cox": ("survival", "survival:cox"),
}
each_model = pytest.mark.parametrize("model", MODELS)


def rows_for(model, rows):
    """Return the keyword arguments of `report` for a weighted comparison of two models."""
    random = np.random.default_rng(0)
    margins = random.normal(size=(rows, 3 if model.startswith("multi") else 1))
    outcome = margins + random.normal(size=margins.shape)
    label = np.exp(outcome) if MODELS[model][0] in ("regression", "survival") else outcome > 0
    if model.startswith("multi"):
        label = outcome.argmax(axis=1) if model == "multiclass" else outcome > 0
    if model == "cox":
        label = random.choice([1, 1, -1], label.shape) / label
    if model == "aft":
        label = (label, np.where(random.random(label.shape) < 0.5, label, np.inf))
    return {
        "label": label,
        "margins": margins,
        "weight": random.uniform(0.5, 2, rows),
        "other": margins + random.normal(0, 0.5, margins.shape),
        "queries": np.arange(rows) % max(2, rows // 15),
    }


def leaves(result):
    """Return every fraction in a result. JSON refuses NaN and infinity on the way."""
    found = []
    text = json.dumps(result.model_dump(), allow_nan=False)
    json.loads(text, parse_float=lambda number: found.append(float(number)))
    return found


@each_model
def test_chunks_and_blocks_do_not_change_the_result(model, request):
    rows = rows_for(model, 1100) | {"slices": {"region": pa.array(["n", None] * 550)}}
    whole = report(*MODELS[model], **rows)
    assert report(*MODELS[model], **rows, chunk_rows=97) == whole
    request.getfixturevalue("small_blocks")
    assert leaves(report(*MODELS[model], **rows)) == pytest.approx(leaves(whole), abs=1e-6)


@each_model
def test_the_unit_of_the_weights_does_not_matter(model):
    rows = rows_for(model, 200)
    found = report(*MODELS[model], **rows)
    scaled = report(*MODELS[model], **rows | {"weight": rows["weight"] * 1024})
    for name, estimate in found.metrics.items():
        assert scaled.metrics[name].model_dump() == pytest.approx(estimate.model_dump())
    for name, difference in found.comparison.items():
        assert scaled.comparison[name].model_dump() == pytest.approx(difference.model_dump())


@pytest.mark.parametrize("model", [name for name in MODELS if name != "ranking"])
def test_influence_is_the_derivative_by_a_rows_weight(model, tmp_path):
    rows = rows_for(model, 60)
    kind, params = MODELS[model]
    scored = ScoredModel({"objective": params} if isinstance(params, str) else params)
    roles = roles_of(rows["label"], rows["weight"])
    task, chunk = Task(kind, None, scored), Chunk(roles, rows["margins"])

    def measures(changed_row, factor):
        arrays, table = statistics._arrays(task, chunk), spill.Table(spill.Scratch(tmp_path, int))
        weight = arrays["weight"].astype(float)
        weight[changed_row] *= factor
        table.append(**arrays | {"weight": weight})
        return statistics._score(task, scored, table, 0).measures

    with np.errstate(all="ignore"):
        for row in (0, 7, 31):
            before, after = measures(row, 1), measures(row, 1 + 1e-6)
            for name, measure in before.items():
                if measure.influence:
                    slope = (after[name].value - measure.value) / 1e-6
                    influence = measure.influence().read(row, row + 1)[0]
                    assert influence == pytest.approx(slope, rel=1e-3, abs=1e-7), name


@each_model
def test_comparison_is_the_model_minus_the_other(model):
    rows = rows_for(model, 300)
    found = report(*MODELS[model], **rows)
    swapped = report(*MODELS[model], **rows | {"margins": rows["other"], "other": rows["margins"]})
    assert found.main_metric in found.comparison
    for name, difference in found.comparison.items():
        expected = found.metrics[name].value - swapped.metrics[name].value
        assert difference.low < difference.difference < difference.high
        assert difference.difference == pytest.approx(expected)
        assert difference.low == pytest.approx(-swapped.comparison[name].high)
    same = report(*MODELS[model], **rows | {"other": rows["margins"]})
    assert {(d.difference, d.low, d.high) for d in same.comparison.values()} == {(0, 0, 0)}


def test_comparison_applies_each_models_link_and_names_what_it_leaves_out():
    rows = rows_for("regression", 100)
    rows["other"] = np.exp(rows["margins"])
    other = {"objective": "reg:squarederror"}
    found = report("regression", "reg:gamma", **rows, other_params=other)
    assert found.comparison["rmse"].difference == pytest.approx(0, abs=1e-6)
    assert "gamma-deviance" not in found.comparison
    assert "leaves out gamma-deviance" in found.notes[-1]


ODD_ROWS = {
    "zero weights": lambda rows: {"weight": 0 * rows["weight"]},
    "one weight": lambda rows: {"weight": np.eye(20)[0]},
    "constant": lambda rows: {"margins": 0 * rows["margins"]},
    "infinite": lambda rows: {"margins": np.sign(rows["margins"]) * np.inf},
    "one infinite": lambda rows: {
        "margins": np.vstack([rows["margins"][1:], rows["other"][:1] * np.inf])
    },
    "huge": lambda rows: {"margins": rows["margins"] * 1e37},
    "zero labels": lambda rows: {
        "label": np.zeros_like(rows["label"][0 if isinstance(rows["label"], tuple) else ...])
    },
    "one row": lambda rows: {"slices": {"row": pa.array([0] + [1] * 19)}},
}


@each_model
def test_odd_rows_give_nulls_and_never_fail(model):
    rows = rows_for(model, 20)
    for case, change in ODD_ROWS.items():
        found = report(*MODELS[model], **rows | change(rows))
        assert found.rows == 20
        leaves(found)
        for estimate in found.metrics.values():
            assert estimate.low is None or estimate.low <= estimate.value <= estimate.high
        if case == "zero weights":
            assert set(values_of(found.metrics).values()) == {None}
        if case == "one row":
            (single,) = (found for found in found.slices["row"] if found.rows == 1)
            assert all(e.low is None or e.high - e.low > 0.4 for e in single.metrics.values())


def test_undefined_metrics_are_null():
    found = report("binary", "binary:logistic", [0] * 9, [-1.0] * 9)
    nulls = {name for name, value in values_of(found.metrics).items() if value is None}
    assert nulls == {"auc", "average_precision", "precision", "recall", "f1_binary"}
    assert (found.roc, found.precision_recall) == (None, None)
    assert found.metrics["accuracy"].low == pytest.approx(9 / (9 + 1.96**2), abs=1e-4)
    found = report("regression", "reg:squarederror", [0.0] * 9, range(9))
    assert (found.metrics["r2"].value, found.metrics["mape"].value) == (None, None)
    assert report("regression", "reg:squarederror", [0.1] * 9, range(9)).metrics["r2"].value is None


def test_rows_with_no_prediction_are_counted_in_a_note():
    slices = {"shop": pa.array(["a", "b", "a"])}
    found = report("regression", "reg:squarederror", [1, 2, 3], [2, np.nan, 4], slices=slices)
    assert (found.rows, found.metrics["mae"].value, len(found.slices["shop"])) == (2, 1, 1)
    assert found.notes[0].startswith("1 of the rows are left out")
    assert report("binary", "binary:logistic", [], []).rows == 0


def test_concordance_of_many_rows_uses_a_seeded_sample(monkeypatch):
    monkeypatch.setattr(survival, "CONCORDANCE_ROWS", 200)
    rows = rows_for("aft", 600)
    first, again, other = (report(*MODELS["aft"], **rows, seed=seed) for seed in (1, 1, 2))
    assert first == again
    assert first.metrics["concordance"] != other.metrics["concordance"]
    assert "sample of about 200 rows" in first.notes[0]


@pytest.mark.parametrize("spread", [0, 1])
def test_memory_does_not_grow_with_the_rows(tmp_path, spread):
    def peak(chunk_count):
        random, beats = np.random.default_rng(0), []
        chunks = (
            Chunk(
                {"label": random.random((50_000, 1)) < 0.3}, random.normal(0, spread, (50_000, 1))
            )
            for _ in range(chunk_count)
        )
        task = Task("binary", None, ScoredModel({"objective": "binary:logistic"}))
        tracemalloc.start()
        try:
            statistics.compute(task, chunks, tmp_path, 0, lambda: beats.append(1))
            assert beats
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(24) < peak(6) + (2 << 20)


def assert_covers(scenario, is_weighted, samples, least):
    truth = coverage.truth_of(scenario, 100_000)
    shares = coverage.coverage(scenario, truth, 300, is_weighted, samples)
    assert shares.keys() == truth.keys()
    assert min(shares.values()) >= least, shares
    assert 0.925 <= np.mean(list(shares.values())) <= 0.985, shares


@pytest.mark.parametrize("scenario", ["two classes", "skewed errors"])
def test_intervals_cover_the_truth(scenario):
    assert_covers(scenario, is_weighted=True, samples=120, least=0.89)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", coverage.SCENARIOS)
def test_intervals_cover_the_truth_in_every_scenario(scenario):
    # A difference of squared errors on counts is known to be covered only about 90% of the time.
    least = 0.85 if scenario == "counts" else 0.88
    assert_covers(scenario, is_weighted=False, samples=200, least=least)
