"""`examples/retrain.py`, run as a user would run it."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.support.clusters import Embedded
from tests.support.teams import FIRST_KEY

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.slow
def test_a_first_and_a_better_model_are_promoted_and_a_worse_one_is_refused(tmp_path):
    rows = pd.read_csv(EXAMPLES / "churn.csv")
    rows[1000:].to_csv(tmp_path / "test.csv", index=False)
    cluster = Embedded(tmp_path, first_key=FIRST_KEY, webhook_hosts="127.0.0.1:*")

    def retrain(frame):
        frame.to_csv(tmp_path / "train.csv", index=False)
        arguments = "train.csv", "test.csv", "--listen", "127.0.0.1:0"
        service = {"BOOSTYARD_URL": cluster.url, "BOOSTYARD_API_KEY": FIRST_KEY}
        return subprocess.run(
            [sys.executable, EXAMPLES / "retrain.py", *arguments],
            cwd=tmp_path,
            env=cluster.environment | service,
            capture_output=True,
            text=True,
            check=False,
        )

    with cluster:
        for version, train in enumerate([rows[:80], rows[:1000]], 1):
            run = retrain(train)
            assert run.returncode == 0, run.stderr
            *_, webhook, score = run.stdout.splitlines()
            assert webhook == f"Received the webhook: production is now model://churn/{version}"
            assert json.loads(score)["prediction"] == "Yes"
        worse = retrain(rows[:1000].assign(Churn=rows["Churn"][:1000].to_numpy()[::-1]))

        assert (worse.returncode, worse.stdout) == (1, "Registered model://churn/3\n")
        assert "gate_failed: On 1,000 rows, the auc of version 3 minus" in worse.stderr
        better, first = cluster.client.alias_history("churn")
        assert (first.version, first.gate) == (1, None)
        assert (better.version, better.gate.metric) == (2, "auc")
        assert list(cluster.client.webhooks()) == []
