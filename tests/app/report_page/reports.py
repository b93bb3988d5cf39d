"""Made-up reports, for the shapes that are slow or hard to get from a real job."""

from boostyard.reports import Report


def estimate(value, low=None, high=None, baseline=None, higher_is_better=True):
    figures = {"value": value, "low": low, "high": high, "baseline": baseline}
    return figures | {"higher_is_better": higher_is_better}


def report(**fields):
    """Return a report with only the fields that every task has, updated with `fields`."""
    required = {
        "job_id": "job_1",
        "model": "job_0",
        "model_sha256": "ab" * 32,
        "compare_to": None,
        "compare_to_sha256": None,
        "held_out": "valid",
        "data": [],
        "task": "ranking",
        "objective": "rank:ndcg",
        "label": ["y"],
        "weight": None,
        "rows": 100,
        "main_metric": "ndcg",
        "metrics": {"ndcg": estimate(0.8, 0.7, 0.9, 0.6)},
        "threshold": None,
        "importance": {},
        "drift": None,
    }
    return Report.model_validate(required | fields)


def binary(text="x", **fields):
    """Return a report of two classes with every section, which has `text` wherever a user's can."""
    auc = {"auc": estimate(0.8, 0.7, 0.9, 0.5)}
    outcomes = {"true_positives": 20, "false_positives": 10}
    outcomes |= {"false_negatives": 20, "true_negatives": 50}
    curve = {"positive_class": text, "thresholds": [0.9, 0.5, 0.1]}
    sections = {
        "task": "binary",
        "objective": "binary:logistic",
        "threshold": 0.5,
        "model": text,
        "compare_to": text,
        "held_out": text,
        "data": [text],
        "label": [text],
        "weight": text,
        "main_metric": "auc",
        "metrics": auc,
        "comparison": {"auc": {"difference": 0.01, "low": -0.01, "high": 0.03}},
        "confusion": {"classes": ["no", text], "counts": [[50, 10], [20, 20]]},
        "roc": curve | {"false_positive_rate": [0, 1 / 6, 1], "true_positive_rate": [0, 0.5, 1]},
        "precision_recall": curve | {"precision": [1, 2 / 3, 0.4], "recall": [0, 0.5, 1]},
        "calibration": [{"predicted": p, "observed": p, "rows": 50} for p in (0.2, 0.6)],
        "thresholds": [
            {"threshold": 0.5, "precision": 2 / 3, "recall": 0.5, "f1": 4 / 7} | outcomes
        ],
        "slices": {text: [{"value": value, "rows": 50, "metrics": auc} for value in (text, None)]},
        "importance": {text: 1.5},
        "drift": [{"feature": text, "psi": 0.3}],
        "warnings": [{"code": "drift", "message": text}],
        "notes": [text],
    }
    return report(**sections | fields)


def regression(centre, spread):
    """Return a report whose labels lie within `spread` of `centre`."""
    values = [centre - spread, centre, centre + spread]
    rmse = {"rmse": estimate(spread, spread / 2, spread * 2, spread * 3, higher_is_better=False)}
    residuals = {
        "mean": centre,
        "std": spread,
        "quantiles": {"0.05": values[0], "0.95": values[2]},
        "edges": values,
        "counts": [60, 40],
        "coverage": [{"quantile": 0.9, "coverage": 0.8}],
        "by_prediction": [{"predicted": value, "observed": value, "rows": 5} for value in values],
    }
    return report(
        task="regression",
        main_metric="rmse",
        metrics=rmse,
        residuals=residuals,
        slices={"x": [{"value": 1, "rows": 100, "metrics": rmse}]},
    )


def multiclass(names):
    """Return a report in which each class is only ever mistaken for the next one."""
    counts = [[0] * len(names) for _ in names]
    for true, row in enumerate(counts):
        row[true], row[(true + 1) % len(names)] = 10_000, true
    return report(task="multiclass", confusion={"classes": names, "counts": counts})
