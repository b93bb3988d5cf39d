"""A report's figures, against scikit-learn, XGBoost and direct counts."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from tests.workers.engine.evaluation.support import by_xgboost, report, values_of

pytestmark = pytest.mark.usefixtures("small_blocks")
ROWS = 1503


def close(expected):
    return pytest.approx(expected, rel=1e-6, abs=1e-6)


def assert_has(metrics, expected):
    assert {name: metrics[name].value for name in expected} == close(expected)


def assert_baselines_are_best(found, guesses, names):
    """Check each baseline against the best of some reports on constant margins."""
    for name in names:
        values = [guess.metrics[name].value for guess in guesses]
        best = max if found.metrics[name].higher_is_better else min
        best = best(value for value in values if value is not None)
        assert found.metrics[name].baseline == close(best), name


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(params=["plain", "weighted"])
def weight(request):
    if request.param == "plain":
        return None
    random = np.random.default_rng(1)
    return (random.exponential(size=ROWS) * (random.random(ROWS) > 0.05)).astype("f4").astype(float)


def two_classes(random, ties):
    margins = random.normal(-0.5, 1.5, ROWS).astype("f4")
    label = (random.random(ROWS) < special.expit(margins)).astype(int)
    # With ties, a third of the rows share the lowest score, which is more than one part can hold.
    return label, np.maximum(margins.round(1), -1) if ties else margins


@pytest.mark.parametrize(("ties", "threshold"), [(False, None), (True, 0.3)])
def test_two_classes(random, weight, ties, threshold):
    label, margins = two_classes(random, ties)
    scores = special.expit(margins.astype(float))
    predicted, by = scores > (threshold or 0.5), {"sample_weight": weight}
    found = report("binary", "binary:logistic", label, margins, weight, threshold=threshold)
    assert values_of(found.metrics) == close(
        {
            "auc": sk.roc_auc_score(label, scores, **by),
            "average_precision": sk.average_precision_score(label, scores, **by),
            "logloss": sk.log_loss(label, scores, **by),
            "brier": sk.brier_score_loss(label, scores, **by),
            "accuracy": sk.accuracy_score(label, predicted, **by),
            "precision": sk.precision_score(label, predicted, **by),
            "recall": sk.recall_score(label, predicted, **by),
            "f1_binary": sk.f1_score(label, predicted, **by),
            "f1_macro": sk.f1_score(label, predicted, average="macro", **by),
            "f1": sk.f1_score(label, predicted, average="weighted", **by),
        }
    )
    assert_has(
        found.metrics, by_xgboost("binary:logistic", ["auc", "logloss"], label, margins, weight)
    )
    assert np.array(found.confusion.counts) == close(sk.confusion_matrix(label, predicted, **by))
    assert (threshold or 0.5) in [row.threshold for row in found.thresholds]
    for row in found.thresholds:
        cells = [row.true_negatives, row.false_positives, row.false_negatives, row.true_positives]
        assert cells == close(sk.confusion_matrix(label, scores > row.threshold, **by).ravel())


@pytest.mark.parametrize("ties", [False, True])
def test_curves_are_points_of_the_full_curves(random, weight, ties):
    label, margins = two_classes(random, ties)
    found = report("binary", "binary:logistic", label, margins, weight)
    roc, curve = found.roc, found.precision_recall
    weight = np.ones(ROWS) if weight is None else weight
    is_called = 1 / (1 + np.exp(-margins)) >= np.array(curve.thresholds)[:, None]
    true, false = is_called @ (weight * label), is_called @ (weight * (1 - label))
    assert roc.thresholds == [None, *curve.thresholds]
    assert roc.true_positive_rate == close([0, *true / (weight @ label)])
    assert roc.false_positive_rate == close([0, *false / (weight @ (1 - label))])
    assert curve.recall == close(true / (weight @ label))
    assert curve.precision == close(true / (true + false))
    assert len(roc.thresholds) <= 302
    area = np.trapezoid(roc.true_positive_rate, roc.false_positive_rate)
    assert area == pytest.approx(found.metrics["auc"].value, abs=1e-3)


@pytest.mark.parametrize("ties", [False, True])
def test_calibration(random, ties):
    label, margins = two_classes(random, ties)
    bins = report("binary", "binary:logistic", label, margins).calibration
    scores = special.expit(margins.astype(float))
    observed, predicted = calibration_curve(label, scores, n_bins=10, strategy="quantile")
    assert [found.observed for found in bins] == close(observed)
    assert [found.predicted for found in bins] == close(predicted)
    assert sum(found.rows for found in bins) == ROWS


def test_baselines_of_two_classes(random, weight):
    label, margins = two_classes(random, ties=False)
    found = report("binary", "binary:logistic", label, margins, weight)
    constants = (special.logit(np.average(label, weights=weight)), 3)
    guesses = [report("binary", "binary:logistic", label, [c] * ROWS, weight) for c in constants]
    assert_baselines_are_best(found, guesses, found.metrics)


def test_other_objectives_of_two_classes(random):
    label, margins = two_classes(random, ties=False)
    expected = values_of(report("binary", "binary:logistic", label, margins).metrics)
    assert values_of(report("binary", "binary:logitraw", label, margins).metrics) == expected
    softmax = report("binary", "multi:softprob", label, np.column_stack([0 * margins, margins]))
    assert values_of(softmax.metrics) == close(expected)
    hinge = report("binary", "binary:hinge", label, margins)
    assert_has(hinge.metrics, by_xgboost("binary:hinge", ["auc", "accuracy"], label, margins))
    assert "logloss" not in hinge.metrics
    assert hinge.calibration is None


@pytest.mark.parametrize("objective", ["multi:softprob", "multi:softmax"])
def test_several_classes(random, weight, objective):
    margins = random.normal([1, 0, 0, -9], 1, (ROWS, 4)).astype("f4")
    label = (margins + random.gumbel([0, 0, 0, 7], size=margins.shape)).argmax(axis=1)
    scores, by = special.softmax(margins.astype(float), axis=1), {"sample_weight": weight}
    predicted, macro = scores.argmax(axis=1), {"average": "macro", "zero_division": 0, **by}
    assert 3 in label
    assert 3 not in predicted
    found = report("multiclass", objective, label, margins, weight)
    assert values_of(found.metrics) == close(
        {
            "mlogloss": sk.log_loss(label, scores, **by),
            "accuracy": sk.accuracy_score(label, predicted, **by),
            "auc": sk.roc_auc_score(label, scores, multi_class="ovr", average="weighted", **by),
            "precision": sk.precision_score(label, predicted, **macro),
            "recall": sk.recall_score(label, predicted, **macro),
            "f1_macro": sk.f1_score(label, predicted, **macro),
            "f1": sk.f1_score(label, predicted, average="weighted", **by),
        }
    )
    params = {"objective": objective, "num_class": 4}
    assert_has(found.metrics, by_xgboost(params, ["auc", "mlogloss"], label, margins, weight))
    assert np.array(found.confusion.counts) == close(sk.confusion_matrix(label, predicted, **by))
    constant = np.tile(np.log(np.bincount(label, weight)), (ROWS, 1))
    guess = report("multiclass", objective, label, constant, weight)
    assert_baselines_are_best(found, [guess], found.metrics)


def test_several_labels(random, weight):
    margins = random.normal(size=(ROWS, 3)).astype("f4")
    label = random.random(margins.shape) < special.expit(margins)
    found, by = report("regression", "binary:logistic", label, margins, weight), weight
    expected = by_xgboost("binary:logistic", ["logloss", "error"], label, margins, weight)
    expected["auc"] = sk.roc_auc_score(label, margins, sample_weight=by)
    expected["average_precision"] = sk.average_precision_score(label, margins, sample_weight=by)
    assert_has(found.metrics, expected)


@pytest.mark.parametrize("labels", [1, 2])
def test_regression(random, weight, labels):
    margins = random.normal(5, 3, (ROWS, labels)).astype("f4").astype(float)
    label = (margins + random.standard_t(4, margins.shape)).astype("f4").astype(float)
    found, by = report("regression", "reg:squarederror", label, margins, weight), weight
    assert values_of(found.metrics) == close(
        {
            "rmse": sk.mean_squared_error(label, margins, sample_weight=by) ** 0.5,
            "mae": sk.mean_absolute_error(label, margins, sample_weight=by),
            "r2": sk.r2_score(label, margins, sample_weight=by),
            "mape": sk.mean_absolute_percentage_error(label, margins, sample_weight=by),
        }
    )
    weight = np.ones(ROWS) if weight is None else weight
    each = np.broadcast_to(weight[:, None], label.shape)
    constants = [
        np.quantile(label, 0.5, axis=0, weights=weights, method="inverted_cdf")
        for weights in (each, each / abs(label))
    ] + [np.average(label, axis=0, weights=weight)]
    guesses = [
        report("regression", "reg:squarederror", label, 0 * label + c, by) for c in constants
    ]
    assert_baselines_are_best(found, guesses, found.metrics)

    residuals, errors, each = found.residuals, (label - margins).ravel(), each.ravel()
    assert residuals.mean == close(np.average(errors, weights=each))
    assert residuals.std == close(np.cov(errors, aweights=each, ddof=0) ** 0.5)
    for level, value in residuals.quantiles.items():
        assert value == close(
            np.quantile(errors, float(level), weights=each, method="inverted_cdf")
        )
    clipped = np.clip(errors, residuals.edges[0], residuals.edges[-1])
    assert residuals.counts == close(np.histogram(clipped, residuals.edges, weights=each)[0])
    assert sum(found.rows for found in residuals.by_prediction) == errors.size


@pytest.mark.parametrize(
    ("params", "name", "power"),
    [
        ({"objective": "count:poisson"}, "poisson-nloglik", 1),
        ({"objective": "reg:gamma"}, "rmse", 2),
        (
            {"objective": "reg:tweedie", "tweedie_variance_power": "1.29999995"},
            "tweedie-nloglik@1.3",
            1.3,
        ),
        ({"objective": "reg:logistic"}, "logloss", None),
        ({"objective": "reg:squaredlogerror"}, "rmsle", None),
        ({"objective": "reg:pseudohubererror", "huber_slope": "0.5"}, "mphe", None),
        ({"objective": "reg:absoluteerror"}, "mae", None),
    ],
)
def test_each_objective_has_its_link_and_metric(random, weight, params, name, power):
    margins, label = random.random(ROWS).astype("f4"), random.uniform(0.1, 1, ROWS).astype("f4")
    if power in (1, 1.3):
        label = random.poisson(np.exp(margins))
    found = report("regression", params, label, margins, weight)
    assert_has(found.metrics, by_xgboost(params, [name, "rmse"], label, margins, weight))
    main = found.metrics[found.main_metric]
    if power:
        for value, guess in (
            (main.value, np.exp(margins.astype(float))),
            (main.baseline, np.full(ROWS, np.average(label.astype(float), weights=weight))),
        ):
            assert value == close(
                sk.mean_tweedie_deviance(label, guess, sample_weight=weight, power=power)
            )
    elif name == "mphe":
        errors = label - np.linspace(0.1, 1, 2000)[:, None]
        losses = np.average(np.sqrt(1 + 4 * errors**2) - 1, axis=1, weights=weight) / 4
        assert main.baseline == close(losses.min())
    else:
        assert found.main_metric == name


def test_quantiles(random, weight):
    params = {"objective": "reg:quantileerror", "quantile_alpha": "[0.899999976, 0.5]"}
    label, margins = random.normal(size=ROWS), random.normal([1.3, 0], 0.2, (ROWS, 2))
    found = report("regression", params, label, margins, weight)
    # XGBoost 3.4 takes the quantiles only in ascending order.
    ascending = params | {"quantile_alpha": "[0.5, 0.899999976]"}
    assert_has(found.metrics, by_xgboost(ascending, ["quantile"], label, margins[:, ::-1], weight))
    for alpha, column, row in zip((0.9, 0.5), margins.T, found.residuals.coverage, strict=True):
        loss = sk.mean_pinball_loss(label, column, alpha=alpha, sample_weight=weight)
        share = np.average(label <= column, weights=weight)
        assert_has(found.metrics, {f"quantile@{alpha}": loss, f"coverage@{alpha}": share})
        assert (row.quantile, row.coverage) == (alpha, close(share))
        best = np.full(ROWS, np.quantile(label, alpha, weights=weight, method="inverted_cdf"))
        loss = sk.mean_pinball_loss(label, best, alpha=alpha, sample_weight=weight)
        assert found.metrics[f"quantile@{alpha}"].baseline == close(loss)
    assert found.metrics["mae"].value == close(2 * found.metrics["quantile@0.5"].value)


def test_expectiles(random, weight):
    label, margins = random.normal(size=ROWS), random.normal(size=ROWS)
    params = {"objective": "reg:expectileerror", "expectile_alpha": "[0.5]"}
    metrics = report("regression", params, label, margins, weight).metrics
    assert metrics["expectile"].value == close(metrics["rmse"].value ** 2 / 2)
    assert metrics["expectile"].baseline == close(metrics["rmse"].baseline ** 2 / 2)


@pytest.mark.parametrize("gain", ["0", "1"])
def test_ranking_with_scattered_queries(random, weight, gain):
    queries, margins = random.integers(0, 120, ROWS), random.normal(size=ROWS).round(1)
    label = np.digitize(margins + random.normal(size=ROWS), [1.5, 2.5])
    if weight is not None:
        # XGBoost's ndcg adds 1, and not the query's weight, for a query with no relevant row.
        weight = np.where(np.bincount(queries, label)[queries] > 0, weight, 1)
    params = {"objective": "rank:ndcg", "ndcg_exp_gain": gain}
    found = report("ranking", params, label, margins, weight, queries=queries, chunk_rows=400)
    order, sizes = np.argsort(queries, kind="stable"), np.bincount(queries)
    weight = None if weight is None else weight[order]
    for names, labels in ((["ndcg", "ndcg@10"], label), (["map", "pre@10"], label > 0)):
        assert_has(
            found.metrics, by_xgboost(params, names, labels[order], margins[order], weight, sizes)
        )
    assert "120 queries" in found.notes[0]


def test_ranking_baseline_is_the_mean_over_random_orders(random):
    label, queries = np.tile([2, 1, 1, *[0] * 10], 1500), np.repeat(np.arange(1500), 13)
    found = report("ranking", "rank:ndcg", label, random.random(len(label)), queries=queries)
    for estimate in found.metrics.values():
        assert estimate.baseline == pytest.approx(estimate.value, abs=estimate.high - estimate.low)


def concordance(lower, upper, times, weight):
    is_before = (upper[:, None] < lower) | ((upper[:, None] == lower) & (lower < upper))
    pairs = is_before * (1 if weight is None else np.outer(weight, weight))
    return (pairs * (1 + np.sign(times - times[:, None])) / 2).sum() / pairs.sum()


@pytest.mark.parametrize("distribution", ["normal", "logistic", "extreme"])
def test_accelerated_failure_time(random, weight, distribution):
    margins = random.normal(2, 0.5, ROWS).round(2).astype("f4")
    time, censoring = np.ceil(np.exp(random.normal(margins, 0.5))), random.integers(0, 4, ROWS)
    lower = np.where(censoring == 1, 0, time)
    upper = np.choose(censoring, [time, time, time + 3, np.inf])
    params = {
        "objective": "survival:aft",
        "aft_loss_distribution": distribution,
        "aft_loss_distribution_scale": "1.5",
    }
    found = report("survival", params, (lower, upper), margins, weight)
    names = ["aft-nloglik", "interval-regression-accuracy"]
    expected = by_xgboost(params, names, (lower, upper), margins, weight)
    assert_has(
        found.metrics, expected | {"concordance": concordance(lower, upper, margins, weight)}
    )
    held = [np.average((lower <= t) & (t <= upper), weights=weight) for t in np.unique(time)]
    assert found.metrics[names[1]].baseline == close(max(held))
    losses = [
        by_xgboost(params, names[:1], (lower, upper), [guess] * ROWS, weight)[names[0]]
        for guess in np.arange(1.5, 3, 0.05)
    ]
    assert min(losses) - 1e-3 < found.metrics[names[0]].baseline <= min(losses)


def test_cox(random):
    margins = random.normal(size=ROWS).astype("f4")
    time, is_event = np.ceil(20 * random.exponential(np.exp(-margins))), random.random(ROWS) < 0.7
    label = np.where(is_event, time, -time)
    found = report("survival", "survival:cox", label, margins)
    expected = by_xgboost("survival:cox", ["cox-nloglik"], label, margins)
    expected["concordance"] = concordance(time, np.where(is_event, time, np.inf), -margins, None)
    assert_has(found.metrics, expected)
    guess = report("survival", "survival:cox", label, 0 * margins)
    assert_baselines_are_best(found, [guess], found.metrics)
