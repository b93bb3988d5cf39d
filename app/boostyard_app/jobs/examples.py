"""Examples for the OpenAPI document. A test validates each example against its pydantic model."""

from typing import Any

from fastapi.openapi.models import Example

SPECS: dict[str, Example] = {
    "least": {
        "summary": "An uploaded file and its label",
        "value": {"data": {"train": "dataset://ds_5f0c9a1e7b3d42a68c10", "label": "Churn"}},
    },
    "preset": {
        "summary": "A strong model with no tuning, within ten minutes",
        "value": {
            "kind": "tune",
            "preset": "best",
            "budget_seconds": 600,
            "train": {"data": {"train": "dataset://ds_5f0c9a1e7b3d42a68c10", "label": "Churn"}},
        },
    },
    "lake": {
        "summary": "Two ranks on a folder of Parquet files, with early stopping",
        "value": {
            "name": "churn-weekly",
            "labels": {"team": "retention"},
            "data": {
                "train": "s3://lake/churn/train/",
                "evals": {"valid": "s3://lake/churn/valid/"},
                "label": "Churn",
                "exclude": ["customerID"],
            },
            "params": {"objective": "binary:logistic", "eval_metric": ["logloss", "auc"]},
            "num_boost_round": 500,
            "early_stopping": {"rounds": 10},
            "checkpoint": {"every_rounds": 50},
            "resources": {"ranks": 2, "cpus_per_rank": 4},
        },
    },
    "predict": {
        "summary": "Score a folder with another job's model",
        "value": {
            "kind": "predict",
            "model": "job_9d2e71c04ab85f36e1a7",
            "data": {"input": "s3://lake/churn/today/", "keep": ["customerID"]},
        },
    },
    "evaluate": {
        "summary": "Compare two models on labelled rows, region by region",
        "value": {
            "kind": "evaluate",
            "model": "job_9d2e71c04ab85f36e1a7",
            "compare_to": "s3://lake/models/champion.ubj",
            "data": {"input": "s3://lake/churn/holdout/", "label": "Churn"},
            "slices": ["region"],
        },
    },
    "tune": {
        "summary": "A cross-validated sweep that prunes weak trials",
        "value": {
            "kind": "tune",
            "train": {"data": {"train": "s3://lake/churn/train/", "label": "Churn"}},
            "space": {"eta": {"loguniform": [0.01, 0.3]}, "max_depth": {"int": [3, 8]}},
            "search": "tpe",
            "trials": 40,
            "metric": "auc",
            "folds": 5,
            "pruner": "asha",
        },
    },
}

JOB: dict[str, Any] = {
    "id": "job_9d2e71c04ab85f36e1a7",
    "kind": "train",
    "name": None,
    "labels": {},
    "metadata": None,
    "project": "default",
    "parent_id": None,
    "resumed_from": None,
    "state": "running",
    "reason": None,
    "error": None,
    "warnings": [],
    "spec": SPECS["least"]["value"],
    "resources": {"ranks": 1, "cpus_per_rank": 2, "gpus_per_rank": 0, "memory_per_rank": 2**28},
    "progress": {"done": 42, "total": 100, "unit": "rounds", "eta_seconds": 3.1},
    "usage": {"cpu_seconds": 4.5, "gpu_seconds": 0},
    "attempts": [
        {
            "number": 1,
            "start_round": 0,
            "outcome": None,
            "started_at": "2026-01-05T09:30:01Z",
            "ended_at": None,
            "ranks": [{"rank": 0, "worker": "w1", "pid": 4242, "device": "cpu", "rows": 7043}],
            "tracker": None,
        }
    ],
    "result": None,
    "created_at": "2026-01-05T09:30:00Z",
    "started_at": "2026-01-05T09:30:01Z",
    "finished_at": None,
}

METRICS = {"attempt": 1, "rounds": [1, 2], "metrics": {"valid": {"auc": [0.81, 0.84]}}}


def _response(example: dict[str, Any]) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {"application/json": {"example": example}}}}


JOB_RESPONSE = _response(JOB)
METRICS_RESPONSE = _response(METRICS)
