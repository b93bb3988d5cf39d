"""The tutorial's commands run as they are written, and print what it shows."""

import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from boostyard import Model
from boostyard_workers.data.planning.set_aside import SEED, is_picked
from tests.promises.reader import ROOT, Reader, assert_shows

TELCO = (
    "https://raw.githubusercontent.com/IBM/telco-customer-churn-on-icp4d"
    "/d5371f5d83a446ad5673cbcca3b814b926491f8a/data/Telco-Customer-Churn.csv"
)


def test_the_tutorial(real_data, tmp_path):
    with Reader("docs/tutorial.md", tmp_path) as reader:
        reader.environment["HOME"] = str(tmp_path)
        reader.skip("make install", because="the tests run in the environment that it makes")
        subprocess.run(["make", "--dry-run", "install"], cwd=ROOT, check=True)
        reader.follow_serve("boostyard serve")
        reader.follow("mkdir")
        # The tests reach no other host, so curl fetches the local copy of the file.
        reader.follow("curl", {TELCO: (real_data / "Telco-Customer-Churn.csv").resolve().as_uri()})
        reader.follow("boostyard train")
        evaluated = reader.follow("boostyard evaluate")
        reader.follow("models register")
        reader.follow("models promote")
        reader.follow("predict_one")

        rows = pd.read_csv(reader.cwd / "telco.csv", skipinitialspace=True)
        test = rows[is_picked(np.arange(7043), 7043, 1409, SEED)]
        sweep = reader.client.job(reader.environment["job"]).result
        assert reader.client.job(sweep.best.job_id).result.rows == {"train": 7043 - 1409}
        assert "Warning" not in evaluated
        assert "Month-to-month" in (reader.cwd / "report.html").read_text()

        chances = Model.load(reader.cwd / "churn.ubj").predict(test)["probability_Yes"]
        assert f"{roc_auc_score(test['Churn'] == 'Yes', chances):.4f}" in evaluated
        promoted = reader.client.load_model("model://churn@production")
        assert promoted.predict(test)["probability_Yes"].equals(chances)


@pytest.mark.parametrize(
    "printed",
    ["auc 0.70 on 10 rows\nSaved", "auc 0.84 on 11 rows\nSaved", "Saved\nauc 0.84 on 10 rows"],
)
def test_output_that_differs_from_the_page_is_noticed(printed):
    shown = "auc 0.84 on 10 …\nSaved"
    assert_shows(shown, "Started\nauc  0.843 on 10 rows\nSaved")
    with pytest.raises(AssertionError, match="The page shows"):
        assert_shows(shown, printed)


@pytest.mark.parametrize(
    "block", ["```sh\ntrue\n```", "    true", "- A list\n  ~~~\n  true\n  ~~~"]
)
def test_a_block_that_no_test_covers_is_noticed(block, tmp_path):
    (tmp_path / "page.md").write_text(block)
    with (
        pytest.raises(AssertionError, match="No test covers"),
        Reader(tmp_path / "page.md", tmp_path),
    ):
        pass
