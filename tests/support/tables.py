"""Seeded test data, builders of job specs, and ways to check the models that jobs produce.

A typical test runs `job = cluster.train(spec_for(put_frame(cluster, numbers())))`, and then scores
some rows with `predict(booster_of(cluster, job), frame)`.
"""

import io
import json
import secrets

import numpy as np
import pandas as pd
import xgboost


def numbers(rows=2000, features=8, seed=0):
    """Return a frame of float features `x0`, `x1`, ... and two targets.

    `y` is a noisy non-linear function of the first five features. `label` is 1 where `y` is
    positive, and 0 elsewhere.
    """
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, features), np.float32)
    signal = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 0.5 * x[:, 3] - np.abs(x[:, 4]) + 0.8
    y = (signal + random.normal(0, 0.5, rows)).astype(np.float32)
    frame = pd.DataFrame(x, columns=[f"x{index}" for index in range(features)])
    return frame.assign(y=y, label=(y > 0).astype(np.int8))


def mixed(rows=2000, seed=0):
    """Return a frame like `numbers`, plus a text category `region` and some missing values.

    Its `label` is "Yes" or "No".
    """
    frame = numbers(rows, seed=seed)
    random = np.random.default_rng(seed + 1)
    effect = {"north": -1.0, "south": 0.0, "east": 1.5, "west": 0.5, "Centre": -2.0, "<none>": 1.0}
    frame["region"] = random.choice(list(effect), rows)
    frame["y"] += frame["region"].map(effect).astype(np.float32)
    frame["label"] = np.where(frame["y"] > 0, "Yes", "No")
    frame.loc[random.random(rows) < 0.1, "x0"] = np.nan
    frame.loc[random.random(rows) < 0.05, "region"] = None
    return frame


def put_frame(cluster, frame, extension="parquet", **options):
    """Write a frame to a new file in the cluster's data root, and return the file's URI.

    `extension` is "parquet" or "csv". `options` are passed to the pandas writer.
    """
    path = cluster.data_root / f"{secrets.token_hex(6)}.{extension}"
    write = frame.to_parquet if extension == "parquet" else frame.to_csv
    write(path, index=False, **options)
    return path.as_uri()


def spec_for(uri, label="label", ranks=2, rounds=10, params=None, data=None, **more):
    """Return a spec that trains on `uri` with one CPU per rank.

    `data` and `resources` are merged into those sections, and other keywords become top-level
    fields. In the frames from this module `label` is derived from `y`, so whichever is not the
    target is excluded from the features. For a file that lacks that column, pass `data={"exclude":
    []}`.
    """
    other_target = {"label": ["y"], "y": ["label"]}.get(label, [])
    return {
        "data": {"train": uri, "label": label, "exclude": other_target, **(data or {})},
        "params": params or {},
        "num_boost_round": rounds,
        "resources": {"ranks": ranks, "cpus_per_rank": 1, **more.pop("resources", {})},
        **more,
    }


def booster_of(cluster, job, **query):
    """Download and load the job's model. `query` can set `format` or a checkpoint's `round`."""
    response = cluster.http.get(f"/v1/jobs/{job.id}/model", params=query)
    response.raise_for_status()
    return xgboost.Booster({"nthread": 1}, model_file=bytearray(response.content))


def predict(booster, frame, **options):
    """Score a pandas frame in this process, as a user of stock XGBoost would."""
    features = frame[booster.feature_names]
    text = features.select_dtypes(exclude=["number", "bool", "category"]).columns
    features = features.astype(dict.fromkeys(text, "category"))
    return booster.predict(xgboost.DMatrix(features, enable_categorical=True, nthread=1), **options)


def intercept(booster):
    """Return the booster's `base_score`."""
    config = json.loads(booster.save_config())
    return json.loads(config["learner"]["learner_model_param"]["base_score"])


def auc(labels, scores):
    """Return the area under the ROC curve, computed without XGBoost. Labels are 0 or 1."""
    ranks = pd.Series(scores).rank().to_numpy()
    is_positive = np.asarray(labels, bool)
    positives, negatives = is_positive.sum(), (~is_positive).sum()
    return (ranks[is_positive].sum() - positives * (positives + 1) / 2) / (positives * negatives)


def weighted_f1(labels, predicted):
    """Return the mean of each class's F1 score, weighted by the class's share of `labels`."""
    total = 0
    for class_label in set(labels):
        actual, guessed = labels == class_label, predicted == class_label
        total += actual.mean() * 2 * (actual & guessed).sum() / (actual.sum() + guessed.sum())
    return total


def rmse(labels, predictions):
    return float(np.sqrt(np.mean((np.asarray(labels, float) - predictions) ** 2)))


def predict_spec(model, uri, ranks=2, data=None, **more):
    """Return a spec that scores `uri` with `model`: a job, a job's id or a model file's URI.

    The other arguments work as in `spec_for`.
    """
    return {
        "kind": "predict",
        "model": getattr(model, "id", model),
        "data": {"input": uri, **(data or {})},
        "resources": {"ranks": ranks, "cpus_per_rank": 1, **more.pop("resources", {})},
        **more,
    }


def output_of(cluster, job):
    """Download the output of a finished predict job as a frame."""
    response = cluster.http.get(f"/v1/jobs/{job.id}/predictions")
    response.raise_for_status()
    return pd.read_parquet(io.BytesIO(response.content))


def predictions_from(cluster, model, uri, **options):
    """Run a predict job and return its output as a frame. `options` go to `predict_spec`."""
    return output_of(cluster, cluster.train(predict_spec(model, uri, **options)))


def put_model(cluster, booster, extension="ubj"):
    """Save a booster to a new file in the cluster's data root, and return the file's URI."""
    path = cluster.data_root / f"{secrets.token_hex(6)}.{extension}"
    booster.save_model(path)
    return path.as_uri()


def tune_spec(train, **more):
    """Return a spec for a sweep of the training spec `train` over `eta` and `max_depth`.

    Keywords become top-level fields, so `space=` replaces the search space.
    """
    space = {"eta": {"loguniform": [0.001, 0.5]}, "max_depth": {"int": [2, 5]}}
    return {"kind": "tune", "train": train, "space": space, **more}
