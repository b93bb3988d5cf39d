"""Starts the embedded service, trains a two-rank job on churn.csv over HTTP, and stops."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boostyard import Client
from boostyard.views import TrainResult


@contextmanager
def service() -> Iterator[str]:
    """Run `boostyard serve` on a free port with a temporary state folder, and yield its URL."""
    with tempfile.TemporaryDirectory() as state:
        options = ["--port", "0", "--cpus", "2", "--state-dir", state]
        command = [sys.executable, "-m", "boostyard", "serve", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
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
                "data": {"train": data.uri, "label": "Churn", "validation_fraction": 0.2},
                "params": {"eval_metric": "auc", "max_depth": 3},
                "early_stopping": {"rounds": 10},
                "resources": {"ranks": 2},
            }
        )
        job = client.wait(job.id, timeout=120)
        model = client.download_model(job.id, "churn.ubj")

    assert isinstance(job.result, TrainResult)
    print(f"Trained {job.result.rounds} rounds on {job.resources.ranks} ranks.")
    print(f"Validation AUC: {job.result.metrics['valid']['auc']:.3f}")
    print(f"The model is in {model.resolve()}")


if __name__ == "__main__":
    main()
