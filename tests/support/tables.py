"""Seeded data, and ways to hand it to a cluster and to look at the model that comes back."""

import io
import json
import secrets

import numpy as np
import pandas as pd
import xgboost


def numbers(rows=2000, features=8, seed=0):
    """Float features, with a number `y` and a class `label` that depend on them non-linearly."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, features), np.float32)
    signal = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 0.5 * x[:, 3] - np.abs(x[:, 4]) + 0.8
    y = (signal + random.normal(0, 0.5, rows)).astype(np.float32)
    frame = pd.DataFrame(x, columns=[f"x{at}" for at in range(features)])
    return frame.assign(y=y, label=(y > 0).astype(np.int8))


def mixed(rows=2000, seed=0):
    """As `numbers`, with a category, gaps, and labels in text."""
    frame = numbers(rows, seed=seed)
    random = np.random.default_rng(seed + 1)
    effect = {"north": -1.0, "south": 0.0, "east": 1.5, "west": 0.5, "Centre": -2.0, "<none>": 1.0}
    frame["region"] = random.choice(list(effect), rows)
    frame["y"] += frame["region"].map(effect).astype(np.float32)
    frame["label"] = np.where(frame["y"] > 0, "Yes", "No")
    frame.loc[random.random(rows) < 0.1, "x0"] = np.nan
    frame.loc[random.random(rows) < 0.05, "region"] = None
    return frame


def put(cluster, frame, ending="parquet", **options):
    """Write a frame into the cluster's data root, and return its URI."""
    path = cluster.data_root / f"{secrets.token_hex(6)}.{ending}"
    write = frame.to_parquet if ending == "parquet" else frame.to_csv
    write(path, index=False, **options)
    return path.as_uri()


def spec_for(uri, label="label", ranks=2, rounds=10, params=None, data=None, **more):
    """`label` and `y` are the same fact, so the one that is not the label is left out."""
    other = {"label": ["y"], "y": ["label"]}.get(label, [])
    return {
        "data": {"train": uri, "label": label, "exclude": other, **(data or {})},
        "params": params or {},
        "num_boost_round": rounds,
        "resources": {"ranks": ranks, "cpus_per_rank": 1, **more.pop("resources", {})},
        **more,
    }


def booster_of(cluster, job, **query):
    response = cluster.http.get(f"/v1/jobs/{job.id}/model", params=query)
    response.raise_for_status()
    return xgboost.Booster({"nthread": 1}, model_file=bytearray(response.content))


def predict(booster, frame, **options):
    """Score a pandas frame as a user of stock XGBoost would."""
    features = frame[booster.feature_names]
    text = features.select_dtypes(exclude=["number", "bool", "category"]).columns
    features = features.astype(dict.fromkeys(text, "category"))
    return booster.predict(xgboost.DMatrix(features, enable_categorical=True, nthread=1), **options)


def intercept(booster):
    config = json.loads(booster.save_config())
    return json.loads(config["learner"]["learner_model_param"]["base_score"])


def auc(labels, scores):
    ranks = pd.Series(scores).rank().to_numpy()
    is_positive = np.asarray(labels, bool)
    positives, negatives = is_positive.sum(), (~is_positive).sum()
    return (ranks[is_positive].sum() - positives * (positives + 1) / 2) / (positives * negatives)


def weighted_f1(labels, predicted):
    total = 0
    for each in set(labels):
        actual, guessed = labels == each, predicted == each
        total += actual.mean() * 2 * (actual & guessed).sum() / (actual.sum() + guessed.sum())
    return total


def rmse(labels, predictions):
    return float(np.sqrt(np.mean((np.asarray(labels, float) - predictions) ** 2)))


def predict_spec(model, uri, ranks=2, data=None, **more):
    return {
        "kind": "predict",
        "model": getattr(model, "id", model),
        "data": {"input": uri, **(data or {})},
        "resources": {"ranks": ranks, "cpus_per_rank": 1, **more.pop("resources", {})},
        **more,
    }


def output_of(cluster, job):
    response = cluster.http.get(f"/v1/jobs/{job.id}/predictions")
    response.raise_for_status()
    return pd.read_parquet(io.BytesIO(response.content))


def scored(cluster, model, uri, **options):
    return output_of(cluster, cluster.train(predict_spec(model, uri, **options)))


def put_model(cluster, booster, ending="ubj"):
    path = cluster.data_root / f"{secrets.token_hex(6)}.{ending}"
    booster.save_model(path)
    return path.as_uri()


def tune_spec(train, **more):
    space = {"eta": {"loguniform": [0.001, 0.5]}, "max_depth": {"int": [2, 5]}}
    return {"kind": "tune", "train": train, "space": space, **more}
