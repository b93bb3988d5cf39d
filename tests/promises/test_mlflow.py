"""Real MLflow loads, serves and registers an export. `make test-install` runs these tests.

MLflow has an environment of its own, made from the export's requirements. Boostyard is not in it.
"""

import json
import os
import signal
import subprocess
import sys

import httpx
import pandas as pd
import pytest

from tests.promises.test_docs import blocks
from tests.support.exports import LARGE_ID, as_json, customers, export_of, train_on
from tests.support.servers import Server
from tests.support.tables import predictions_from, put_frame, spec_for

MLFLOW = "mlflow==3.18.2"
"""It is not in constraints.txt, because it needs an older pyarrow than Boostyard does."""
ROWS = customers().drop(columns=["y", "label"])

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


class Serving(Server):
    """`mlflow models serve`, for one model folder."""

    stop_signal = signal.SIGTERM

    def __init__(self, model, environment):
        super().__init__()
        self.model, self.own_environment = model, environment

    def command(self):
        address = ["--host", self.host, "--port", str(self.port)]
        return ["mlflow", "models", "serve", "-m", self.model, "--env-manager", "local", *address]

    def ping(self):
        try:
            httpx.get(f"http://{self.host}:{self.port}/ping")
        except httpx.TransportError as error:
            raise ConnectionError from error

    def post(self, **request):
        return httpx.post(f"http://{self.host}:{self.port}/invocations", timeout=90, **request)


@pytest.fixture(scope="module")
def trained(embedded):
    return train_on(embedded, customers())


@pytest.fixture(scope="module")
def expected(embedded, trained):
    return predictions_from(embedded, *trained)


@pytest.fixture(scope="module")
def model(embedded, trained, tmp_path_factory):
    return export_of(embedded, trained[0], tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def environment(model, tmp_path_factory):
    """The variables under which `python` and `mlflow` are those of MLflow's own environment."""
    venv = tmp_path_factory.mktemp("venv")
    variables = {
        "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{venv}/mlflow.db",
    }
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    installing = ["pip", "install", "-q", "--no-compile", MLFLOW, "-r", model / "requirements.txt"]
    subprocess.run(installing, env=os.environ | variables, check=True)
    return variables


@pytest.fixture
def run(environment, tmp_path):
    """Run Python code in MLflow's environment, in `tmp_path`, and return the finished process."""

    def run(code):
        env = os.environ | environment
        done = subprocess.run(
            ["python", "-c", code], env=env, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture(scope="module")
def server(model, environment):
    with Serving(model, environment) as server:
        yield server


def scores_in(response):
    assert response.status_code == 200, response.text
    return response.json()["predictions"]


def test_two_releases_exports_score_frames_in_one_process(embedded, model, expected, run, tmp_path):
    frame = customers()
    other = train_on(embedded, frame.assign(label=frame["y"] > 3))
    folder = export_of(embedded, other[0], tmp_path / "other")
    # Another release's export has other code, under another name.
    (package,) = (folder / "code").iterdir()
    mlmodel = folder / "MLmodel"
    mlmodel.write_text(mlmodel.read_text().replace(package.name, "another_release"))
    package.rename(package.with_name("another_release"))
    ROWS.to_parquet(tmp_path / "rows.parquet")

    done = run(f"""
import importlib.util, sys, mlflow, pandas
assert not importlib.util.find_spec("boostyard")
first, second = map(mlflow.pyfunc.load_model, [{str(model)!r}, "other"])
rows = pandas.read_parquet("rows.parquet").astype({{"code": "category"}})
first.predict(rows.set_axis(rows.index + 5)).to_parquet("first.parquet")
assert {{"another_release", {package.name!r}}} <= sys.modules.keys()
assert list(first.predict(rows.head(0))) == {list(expected)}
second.predict(rows.iloc[:, ::-1]).to_parquet("second.parquet")
""")

    first, second = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("first", "second"))
    pd.testing.assert_frame_equal(first, expected.set_axis(ROWS.index + 5), check_exact=True)
    pd.testing.assert_frame_equal(second, predictions_from(embedded, *other), check_exact=True)
    assert "WARNING" not in done.stderr


def test_every_served_format_scores_as_a_predict_job(server, expected):
    records = as_json(ROWS)
    split = {"columns": list(ROWS), "data": [list(record.values()) for record in records]}
    bodies = [
        {"dataframe_records": records},
        {"dataframe_split": split},
        {"inputs": records},
        {"inputs": {name: [record[name] for record in records] for name in ROWS}},
    ]
    parquet = {"Content-Type": "application/vnd.apache.parquet"}

    for body in bodies:
        assert scores_in(server.post(json=body)) == expected.to_dict("records"), list(body)
    served = server.post(content=ROWS.to_parquet(), headers=parquet)
    assert scores_in(served) == expected.to_dict("records")
    # Alone, a record's nulls give their columns no type.
    for record, scores in zip(records[:20], expected.to_dict("records"), strict=False):
        assert scores_in(server.post(json={"dataframe_records": [record]})) == [scores]


@pytest.mark.parametrize("output", ["margin", "contributions", "leaf"])
def test_params_choose_the_output(embedded, trained, server, output):
    response = server.post(json={"dataframe_records": as_json(ROWS), "params": {"output": output}})

    expected = predictions_from(embedded, *trained, output=output)
    assert scores_in(response) == json.loads(
        json.dumps(expected.to_dict("records"), default=lambda leaves: leaves.tolist())
    )


def test_what_would_be_misread_is_refused(server):
    record = as_json(ROWS)[0] | {"account": LARGE_ID + 1, "vector": [0.5, 1.0]}

    def refusal(**request):
        response = server.post(**request)
        assert response.status_code == 400
        return response.json()["message"]

    def refusal_of(*records, **params):
        return refusal(json={"dataframe_records": records, "params": params})

    assert "Give them as text" in refusal_of(record, record | {"account": None})
    assert "type_conflict" in refusal_of(record | {"calls": "many"})
    assert "unseen_category" in refusal_of(record | {"code": "new"}, unseen="error")
    assert "invalid_params" in refusal_of(record, output="shap")
    assert "missing inputs ['code']" in refusal_of({k: record[k] for k in record if k != "code"})
    # MLflow would take this for two rows, one for each element of the vector.
    assert "type_conflict" in refusal(json={"inputs": record})
    assert "not DataType" in refusal(content=ROWS.to_csv(), headers={"Content-Type": "text/csv"})
    as_text = [record | {"account": str(LARGE_ID + 1)}, record | {"account": None}]
    alone = scores_in(server.post(json={"dataframe_records": [record]}))
    assert scores_in(server.post(json={"dataframe_records": as_text}))[:1] == alone


def test_other_classes_and_inputs_survive_serving(embedded, run, tmp_path):
    sparse = embedded.data_root / "served.libsvm"
    sparse.write_text("0 0:1\n1 1:3\n" * 20)
    export_of(embedded, embedded.train({"data": {"train": sparse.as_uri()}}), tmp_path / "sparse")
    cells, expected = pd.DataFrame({"x": ["-1", "1", "5"] * 20}), {}
    data = {"exclude": [], "csv": {"null_values": ["-1"]}}
    for name, (first, second) in {"boolean": (False, True), "large": (-4, LARGE_ID + 1)}.items():
        uri = put_frame(embedded, cells.assign(label=[second, first, second] * 20), "csv")
        job = embedded.train(spec_for(uri, data=data, params={"objective": "binary:logistic"}))
        export_of(embedded, job, tmp_path / name)
        expected[name] = predictions_from(embedded, job, uri).to_dict("records")
    records = json.dumps({"dataframe_records": cells.to_dict("records")})

    done = run(f"""
import json, mlflow
from mlflow.pyfunc.scoring_server import invocations

def serve(name, body, content_type="application/json"):
    model = mlflow.pyfunc.load_model(name)
    try:
        answer = invocations(body, content_type, model, model.metadata.get_input_schema())
    except mlflow.MlflowException as error:
        return error.message
    return json.loads(answer.response)["predictions"]

assert [row["prediction"] for row in serve("sparse", "f1,f0\\n3,\\n,1", "text/csv")] == [1, 0]
assert "not_a_table" in serve("sparse", json.dumps(dict(inputs=[1, 3])))
print(json.dumps({{name: serve(name, {records!r}) for name in {list(expected)}}}))
""")

    # They are compared as text, because Python's True equals 1.
    assert done.stdout.strip() == json.dumps(expected)
    assert [row["prediction"] for row in expected["large"][:2]] == [LARGE_ID + 1, -4]


def test_the_docs_example_registers_the_model(embedded, trained, expected, run, tmp_path):
    export_of(embedded, trained[0], tmp_path / "churn")
    ROWS.to_parquet(tmp_path / "new.parquet")
    loading, registering = blocks("docs/reference/mlflow.md", "python")[1:]

    done = run(f"""{loading}{registering}
assert model.predict(frame).equals(scores)
model.predict(frame).to_parquet("scores.parquet")
print(model.metadata.metadata["boostyard"]["job"])
""")

    assert done.stdout.split()[-1] == trained[0].id
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "scores.parquet"), expected)
