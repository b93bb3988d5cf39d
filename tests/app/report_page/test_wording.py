"""The words for the metrics that the workers really compute."""

import numpy as np
import pyarrow as pa
import pytest

from boostyard.report_text import against_baseline
from boostyard.reports import Estimate
from boostyard_app.report_page.glossary import meaning_of
from boostyard_app.report_page.page import render
from boostyard_workers.engine.evaluation.inputs import Chunk, ScoredModel, Task
from boostyard_workers.engine.evaluation.statistics import compute
from tests.app.report_page import reports

REGRESSIONS = (
    *("reg:squarederror", "reg:squaredlogerror", "reg:logistic", "reg:pseudohubererror"),
    *("reg:gamma", "reg:tweedie", "count:poisson"),
)


@pytest.mark.parametrize(
    ("kind", "objective", "labels", "outputs"),
    [
        ("binary", "binary:logistic", 1, 1),
        ("binary", "binary:hinge", 1, 1),
        ("binary", "binary:logistic", 2, 2),
        ("multiclass", "multi:softprob", 1, 3),
        *(("regression", objective, 1, 1) for objective in REGRESSIONS),
        ("regression", "reg:quantileerror", 1, 2),
        ("regression", "reg:expectileerror", 1, 2),
        ("ranking", "rank:ndcg", 1, 1),
        ("survival", "survival:cox", 1, 1),
        ("survival", "survival:aft", 1, 1),
    ],
)
def test_every_metric_is_explained_on_the_page(kind, objective, labels, outputs, tmp_path):
    random, rows = np.random.default_rng(0), 40
    label = random.random((rows, labels))
    roles = {"label": label if kind in ("regression", "survival") else label.round()}
    if objective == "survival:aft":
        roles = {"label_lower_bound": label, "label_upper_bound": label + 1}
    levels = "[0.1, 0.9]"
    model = ScoredModel(
        {"objective": objective, "quantile_alpha": levels, "expectile_alpha": levels}
    )
    groups = pa.chunked_array([[f"g{row % 4}" for row in range(rows)]])
    chunk = Chunk(roles, *random.random((2, rows, outputs)), groups, {"group": groups})

    found = compute(Task(kind, None, model, model, ["group"]), [chunk], tmp_path, 0, lambda: None)
    page = render(reports.report(**found.model_dump(), task=kind, compare_to="job_2"))

    assert len(found.metrics) >= 2
    for metric in found.metrics:
        assert meaning_of(metric, kind), metric
        assert f'<strong>{metric}</strong><div class="meaning">{meaning_of(metric, kind)}' in page
    assert ("a constant guess" in page) == (kind != "ranking")


@pytest.mark.parametrize(
    ("metric", "low", "high", "baseline", "verdict"),
    [
        ("coverage@0.9", 0.88, 0.92, 0.95, "on target"),
        ("coverage@0.9", 0.7, 0.8, 0.9, "off target"),
        ("coverage@0.9", 0.95, 0.99, 0.9, "off target"),
        ("coverage@0.9", None, None, 0.9, None),
        ("recall", 0.8, 0.9, 1, "not judged"),
        ("recall", 0.8, 0.9, 0.25, "better"),
        ("auc", 0.5 + 1e-15, 0.5 + 1e-15, 0.5, "within noise"),
    ],
)
def test_a_baseline_that_would_mislead_gives_no_better_or_worse(
    metric, low, high, baseline, verdict
):
    estimate = Estimate(**reports.estimate(low, low, high, baseline))
    assert against_baseline(metric, estimate) == verdict
