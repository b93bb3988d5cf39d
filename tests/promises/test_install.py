"""Installing with plain pip into a new environment. `make test-install` runs these tests.

The environment is outside the checkout, so only what was packaged can be imported.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.clusters import Embedded
from tests.support.servers import find_program
from tests.support.tables import mixed, predictions_from, spec_for

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


@pytest.fixture(params=["wheel", "git"])
def package(request, tmp_path):
    if request.param == "git":
        # The pip that Python 3.11 bundles rejects a `git+file://` URL that has no host.
        return ROOT.as_uri().replace("file://", "git+file://localhost", 1)
    building = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"]
    subprocess.run(building, cwd=ROOT, check=True)
    return next((tmp_path / "dist").glob("*.whl")).as_uri()


@pytest.mark.parametrize("python", ["python3.11", "python3.12"])
def test_the_installed_package_works_as_a_client_and_as_a_server(
    python, package, embedded, tmp_path
):
    base = find_program(python, "micromamba install -p .tools -c conda-forge python=3.12")
    subprocess.run([base, "-m", "venv", tmp_path / "venv"], check=True)
    own = Embedded(tmp_path)
    own.python = tmp_path / "venv/bin/python"
    own.environment.pop("PYTHONPATH", None)
    training = ["train", ROOT / "examples/churn.csv", "--label", "Churn", "--ranks", 2]

    def install(requirement):
        pip = [own.python, "-m", "pip", "install", "--quiet", f"{requirement} @ {package}"]
        subprocess.run(pip, env=own.environment, check=True)

    install("boostyard")
    assert "needs Boostyard's [server] extra" in own.run("serve", "--port", 0).stderr
    assert own.run(*training, "--url", embedded.url, "-o", "theirs.ubj").returncode == 0

    install("boostyard[server-cpu]")
    assert "is up to date" in own.run("migrate").stdout
    with own:
        assert own.run(*training, "--url", own.url, "-o", "own.ubj").returncode == 0
        (job,) = own.client.jobs()
        assert [rank.rows for rank in job.attempts[0].ranks] == [1000, 1000]
        for page in ("/", "/docs"):
            assets = re.findall(r'(?:src|href)="([^"#]+\.\w+)"', own.http.get(page).text)
            assert {own.http.get(asset).status_code for asset in assets} == {200}


SCORING = """
import json, sys
from importlib.util import find_spec
from boostyard import Client

others = "celery duckdb fastapi pandas polars pyarrow sqlalchemy".split()
assert not [name for name in others if find_spec(name)]
url, job_id, records = sys.argv[1:]
model = Client(url).load_model(job_id)
print(json.dumps([model.predict_one(record) for record in json.loads(records)]))
"""


@pytest.mark.parametrize("package", ["wheel"], indirect=True)
def test_the_extra_score_alone_loads_a_model_and_scores(package, embedded, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    python = tmp_path / "venv/bin/python"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pip = [python, "-m", "pip", "install", "--quiet", f"boostyard[score] @ {package}"]
    subprocess.run(pip, env=environment, check=True)

    frame = mixed(200).round(3)
    job = embedded.train(spec_for(frame, ranks=1))
    records = frame[:20].to_json(orient="records")
    scoring = [python, "-c", SCORING, embedded.url, job.id, records]
    printed = subprocess.check_output(scoring, cwd=tmp_path, env=environment)
    assert json.loads(printed) == predictions_from(embedded, job, frame[:20]).to_dict("records")
