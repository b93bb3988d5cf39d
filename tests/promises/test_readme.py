"""The README's examples run as they are written."""

import subprocess
import sys

from tests.promises.test_docs import ROOT, blocks


def test_the_examples_run_as_they_are_written(embedded, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = embedded.environment | {"BOOSTYARD_URL": embedded.url}

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    curl = blocks("README.md", "sh")[1].replace("http://127.0.0.1:8000", embedded.url)
    assert "'stop_reason': 'early_stopping'" in run("bash", "-eo", "pipefail", "-c", curl)
    scoring = blocks("docs/reference/jobs.md", "python")[0] + "print(len(chances), classes)"
    assert run(sys.executable, "-c", scoring) == "2000 ['No', 'Yes']\n"
    program = "".join(blocks("README.md", "python")).replace("http://127.0.0.1:8000", embedded.url)
    assert "'probability_Yes': 0." in run(sys.executable, "-c", program)
    assert (tmp_path / "model.ubj").exists()
