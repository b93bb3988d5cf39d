"""The README's examples run as they are written."""

import subprocess

from tests.promises.reader import ROOT, Reader
from tests.promises.test_docs import blocks


def test_the_examples_run_as_they_are_written(embedded, tmp_path):
    with Reader("README.md", tmp_path) as reader:
        reader.url = reader.environment["BOOSTYARD_URL"] = embedded.url
        reader.skip("make demo", because="CI runs both commands, and the second runs this test")
        subprocess.run(["make", "--dry-run", "demo", "test", "serve"], cwd=ROOT, check=True)
        assert "Saved the model to model.ubj" in reader.follow("boostyard train")
        assert "'probability_Yes': 0." in reader.follow("predict_one")
        assert "'stop_reason': 'early_stopping'" in reader.follow("curl")

        # The reference goes on from the model that curl saved.
        scoring = blocks("docs/reference/jobs.md", "python")[0] + "print(len(chances), classes)"
        (tmp_path / "scoring.py").write_text(scoring)
        assert reader.shell("python scoring.py") == "2000 ['No', 'Yes']\n"
