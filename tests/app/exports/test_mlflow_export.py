"""The zip of an MLflow model, and its loader. `tests/promises/test_mlflow.py` uses real MLflow."""

import asyncio
import hashlib
import importlib
import io
import json
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
import yaml

from boostyard import AsyncClient
from boostyard.scoring import mlflow_loader
from boostyard_app.exports import scorer_source
from tests.promises.stored_state import ARCHIVES
from tests.support.bare_api import bare_api
from tests.support.exports import MARKER, ODD_NAME, customers, export_of, train_on
from tests.support.tables import booster_of, predict, predictions_from

LOADING = """
import importlib, sys
import pandas, yaml

sys.modules["boostyard"] = sys.modules["mlflow"] = None
for folder in sys.argv[1:]:
    flavor = yaml.safe_load(open(f"{folder}/MLmodel"))["flavors"]["python_function"]
    sys.path.insert(0, f"{folder}/{flavor['code']}")
    loader = importlib.import_module(flavor["loader_module"])
    model = loader._load_pyfunc(f"{folder}/{flavor['data']}", flavor["config"])
    model.predict(pandas.read_parquet(f"{folder}/rows.parquet")).to_parquet(f"{folder}/out.parquet")
"""


@pytest.fixture(scope="module")
def trained(embedded):
    return train_on(embedded, customers(), checkpoint={"every_rounds": 4})


@pytest.fixture
def api(tmp_path):
    with bare_api(tmp_path) as api:
        yield api


@pytest.fixture
def booster(embedded, trained):
    return booster_of(embedded, trained[0])


def get_export(api, job_id):
    return api.http.get(f"/v1/jobs/{job_id}/model", params={"format": "mlflow", "round": 1})


def mlmodel_of(folder):
    """Read the folder's `MLmodel` with PyYAML, as MLflow does."""
    return yaml.safe_load((folder / "MLmodel").read_bytes())


def columns_in(folder, part):
    columns = json.loads(mlmodel_of(folder)["signature"][part])
    return {column["name"]: column["type"] for column in columns}


def test_the_zip_is_always_the_same_and_holds_the_stock_model(embedded, trained):
    path = f"/v1/jobs/{trained[0].id}/model"
    first, second = (embedded.http.get(path, params={"format": "mlflow"}) for _ in range(2))

    assert first.content == second.content
    assert first.headers["Boostyard-Sha256"] == hashlib.sha256(first.content).hexdigest()
    assert first.headers["Content-Type"] == "application/zip"
    assert first.headers["Content-Disposition"].endswith(f'"{trained[0].id}.zip"')
    archive = zipfile.ZipFile(io.BytesIO(first.content))
    assert archive.read("data/model.ubj") == embedded.http.get(path).content
    assert {entry.date_time[0] for entry in archive.infolist()} == {1980}
    assert {name for name in archive.namelist() if not name.endswith(".py")} == {
        *("MLmodel", "conda.yaml", "python_env.yaml", "requirements.txt", "data/model.ubj")
    }


def test_mlmodel_names_the_columns_and_the_checkpoint(embedded, trained, tmp_path):
    job = trained[0]
    folder = export_of(embedded, job, tmp_path, round=4)

    features = ["code", "account", "seen", "active", "vector", "calls", ODD_NAME]
    assert columns_in(folder, "inputs") == dict.fromkeys(features, "any")
    origin = mlmodel_of(folder)["metadata"]["boostyard"]
    assert (origin["job"], origin["round"]) == (job.id, 4)
    assert origin["sha256"] == next(embedded.client.checkpoints(job.id)).sha256
    assert xgboost.Booster(model_file=folder / "data/model.ubj").num_boosted_rounds() == 4


def test_the_loader_scores_as_a_predict_job_without_boostyard(embedded, trained, tmp_path):
    frame = customers()
    quantiles = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}
    sparse = embedded.data_root / "export.libsvm"
    sparse.write_text("0 0:1\n1 1:3\n" * 20)
    jobs = {
        "string": trained,
        "boolean": train_on(embedded, frame.assign(label=frame["y"] > 3)),
        "float": train_on(embedded, frame.assign(start=0.5), "y", {"base_margin": "start"}),
        "quantiles": train_on(embedded, frame, "y", params=quantiles),
        "sparse": (embedded.train({"data": {"train": sparse.as_uri()}}), sparse.as_uri()),
    }
    for name, (job, _) in jobs.items():
        rows = pd.DataFrame({"f0": [1, None] * 20, "f1": [None, 3] * 20})
        rows = rows if name == "sparse" else frame.assign(start=0.5)
        rows.to_parquet(export_of(embedded, job, tmp_path / name) / "rows.parquet")

    subprocess.run([sys.executable, "-c", LOADING, *jobs], cwd=tmp_path, check=True)

    types = {"str": "string", "bool": "boolean", "int64": "long", "float32": "float"}
    for name, (job, uri) in jobs.items():
        data = {"base_margin": "start"} if name == "float" else {}
        expected = predictions_from(embedded, job, uri, ranks=1, data=data)
        scores = pd.read_parquet(tmp_path / name / "out.parquet")
        pd.testing.assert_frame_equal(scores, expected, check_exact=True)
        outputs = {column: types[str(dtype)] for column, dtype in scores.dtypes.items()}
        assert columns_in(tmp_path / name, "outputs") == outputs
    assert "start" in columns_in(tmp_path / "float", "inputs")
    assert mlmodel_of(tmp_path / "sparse")["signature"]["inputs"] is None


def test_markers_match_a_float32_column_that_mlflow_has_widened(embedded, trained, tmp_path):
    path = export_of(embedded, trained[0], tmp_path) / "data/model.ubj"
    config = mlmodel_of(tmp_path)["flavors"]["python_function"]["config"] | {"missing": [1.1]}
    model = mlflow_loader._load_pyfunc(path, config)

    def scores(value):
        return model.predict(customers().assign(**{ODD_NAME: float(np.float32(value))}))

    assert scores(MARKER).equals(scores(np.nan))
    assert scores(1.1).equals(scores(np.nan))
    assert not any(scores(value).equals(scores(np.nan)) for value in (-999.8, 1.2))


def test_a_model_of_version_0_1_0_exports(api, tmp_path):
    with tarfile.open(ARCHIVES / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    stored = min(tmp_path.glob("old/**/round-12/model.ubj"))
    folder = export_of(
        api, api.client.job(api.cancelled_job(stored.read_bytes())), tmp_path / "model", round=1
    )
    rows = pd.read_csv(tmp_path / "old/rows.csv")
    rows.to_parquet(folder / "rows.parquet")

    subprocess.run([sys.executable, "-c", LOADING, folder], check=True)

    stock = predict(xgboost.Booster(model_file=stored), rows)
    assert pd.read_parquet(folder / "out.parquet")["probability_Yes"].tolist() == stock.tolist()


def test_a_registered_version_is_named_as_text(embedded, trained, tmp_path):
    client, job = embedded.client, trained[0]
    client.register_model("no", job.id)
    client.set_alias("no", "production", 1)

    saved = client.download_model("model://no@production", tmp_path / "no.zip")

    zipfile.ZipFile(saved).extractall(tmp_path)
    origin = mlmodel_of(tmp_path)["metadata"]["boostyard"]
    assert (origin["model"], origin["version"], origin["job"]) == ("no", 1, job.id)
    assert origin["sha256"] == job.result.model.sha256


@pytest.mark.parametrize(("release", "python"), [((3, 2, 0), "3.11"), ((3, 4, 1), "3.12")])
def test_the_environment_suits_the_xgboost_that_trained(api, booster, release, python):
    content = bytes(booster.save_raw("ubj"))[:-7] + b"i%ci%ci%c}" % release

    archive = zipfile.ZipFile(io.BytesIO(get_export(api, api.cancelled_job(content)).content))

    requirements = archive.read("requirements.txt").decode().splitlines()
    assert "xgboost-cpu~={}.{}.{}; sys_platform == 'linux'".format(*release) in requirements
    assert yaml.safe_load(archive.read("python_env.yaml"))["python"] == python
    conda = yaml.safe_load(archive.read("conda.yaml"))["dependencies"]
    assert conda == [f"python={python}", "pip", {"pip": requirements}]


def test_a_damaged_model_is_not_exported(api, booster):
    content = bytes(booster.save_raw("ubj"))
    job_id = api.cancelled_job(content)
    Path(api.storage.locate(f"{job_id}/model.ubj").path).write_bytes(content.replace(b"NA", b"NO"))

    response = get_export(api, job_id)

    assert (response.status_code, response.json()["code"]) == (500, "damaged_object")


def test_a_model_of_a_newer_format_is_left_to_a_newer_replica(api, booster):
    booster.set_attr(boostyard=json.dumps({"format": 1000}))

    response = get_export(api, api.cancelled_job(bytes(booster.save_raw("ubj"))))

    assert (response.status_code, response.json()["code"]) == (503, "replica_too_old")


def test_a_large_model_is_not_held_in_memory(api, booster, tmp_path):
    size = 32 << 20
    booster.set_attr(padding="x" * size)
    job_id = api.cancelled_job(bytes(booster.save_raw("ubj")))

    tracemalloc.start()
    try:
        saved = api.client.download_model(job_id, tmp_path / "large.zip", round=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < size / 4 < size < saved.stat().st_size


def test_the_package_name_changes_with_the_source(monkeypatch):
    name, read_bytes = scorer_source.PACKAGE, Path.read_bytes
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", lambda path: read_bytes(path) + b"#")
        changed = importlib.reload(scorer_source).PACKAGE

    assert changed != name == importlib.reload(scorer_source).PACKAGE


def test_the_clients_save_the_zip(embedded, trained, tmp_path):
    job_id = trained[0].id

    async def download():
        async with AsyncClient(embedded.url) as client:
            return await client.download_model(job_id, tmp_path / "named", format="mlflow")

    saved = [embedded.client.download_model(job_id, tmp_path / "a.ZIP"), asyncio.run(download())]
    embedded.run("download", job_id, "-o", tmp_path / "b.zip", "--url", embedded.url)

    for path in [*saved, tmp_path / "b.zip"]:
        assert "MLmodel" in zipfile.ZipFile(path).namelist()
