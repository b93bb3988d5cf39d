"""Starts the embedded service, runs the preset `fast` on churn.csv over HTTP, and stops."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boostyard import Client
from boostyard.views import TuneResult


@contextmanager
def service() -> Iterator[str]:
    """Run `boostyard serve` on a free port with a temporary state folder, and yield its URL."""
    with tempfile.TemporaryDirectory() as state:
        options = ["--port", "0", "--cpus", "2", "--state-dir", state]
        command = [sys.executable, "-m", "boostyard", "serve", *options]
        # A preset runs many child jobs, whose log lines would bury the result.
        env = {"BOOSTYARD_LOG_LEVEL": "warning", **os.environ}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
            try:
                assert process.stdout is not None
                announcement = process.stdout.readline()
                if not announcement:
                    sys.exit("The service did not start.")
                print(announcement, end="")
                yield announcement.split()[-1]
            finally:
                process.terminate()


def main() -> None:
    with service() as url, Client(url) as client:
        data = client.upload(Path(__file__).with_name("churn.csv"))
        job = client.submit(
            {
                "kind": "tune",
                "preset": "fast",
                "metric": "auc",
                "train": {"data": {"train": data.uri, "label": "Churn"}},
            }
        )
        job = client.wait(job.id, timeout=120)
        model = client.download_model(job.id, "churn.ubj")

    result = job.result
    assert isinstance(result, TuneResult)
    print(f"The preset 'fast' ran {len(result.trials)} trials in {result.seconds:.0f} s.")
    print(
        f"Validation AUC: {result.best.score:.3f} (XGBoost's defaults: {result.default_score:.3f})"
    )
    print(f"The model is in {model.resolve()}")


if __name__ == "__main__":
    main()
