"""Archives a sample of this version's database and objects for `test_stored_states.py`.

Run `python -m tests.promises.stored_state` before a release that changes a stored format.
"""

import shutil
import sqlite3
import tarfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from tests.support.clusters import Embedded
from tests.support.faults import run_until_write_blocks
from tests.support.jobs import wait_for_reason
from tests.support.receivers import Receiver
from tests.support.tables import mixed, predict_spec, spec_for, tune_spec
from tests.support.waiting import until

ARCHIVES = Path(__file__).with_name("states")
FOLDER = Path("/tmp/boostyard")
"""A fixed path, because it ends up in the archive as part of the stored URIs."""

KEY = "the-key-of-the-stored-state"
ROUNDS, CANCELLED_AFTER = 12, 4


def fill(cluster):
    """Create finished train, predict and tune jobs, a cancelled job and a queued job."""
    client = cluster.client
    mixed(300).to_csv(FOLDER / "rows.csv", index=False)
    uri = client.upload(FOLDER / "rows.csv").uri
    client.put_project("default", quotas={"cpus": 8})
    train = spec_for(
        uri,
        rounds=ROUNDS,
        params={"max_depth": 3, "colsample_bytree": 0.8},
        data={"validation_fraction": 0.2},
        checkpoint={"every_rounds": CANCELLED_AFTER},
    )
    trained = cluster.train(train | {"name": "trained", "metadata": {"owner": "risk"}})
    cluster.train(predict_spec(trained, uri, name="predicted"))
    cluster.train(tune_spec(spec_for(uri, ranks=1, rounds=3), name="tuned", trials=2, folds=2))

    cancelled = run_until_write_blocks(
        cluster, train | {"name": "cancelled"}, "round-8", CANCELLED_AFTER
    )
    client.cancel(cancelled.id)
    cluster.wait_until_idle()
    too_big = train | {"name": "queued", "resources": {"ranks": 3, "cpus_per_rank": 1}}
    wait_for_reason(cluster, client.submit(too_big), "exceeds_cluster")


def fill_production(cluster, receiver):
    """Add what version 0.2.0 introduced: a preset, a report, a registered model and a webhook."""
    client = cluster.client
    (dataset,) = client.datasets()
    webhook = client.create_webhook(receiver.url, "model.promoted")
    data = {"train": dataset.uri, "label": "label", "exclude": ["y"], "test_fraction": 0.2}
    train = {"data": data, "threshold": 0.4}
    preset = cluster.train({"kind": "tune", "name": "preset", "preset": "fast", "train": train})
    cluster.train({"kind": "evaluate", "name": "evaluated", "model": preset.id})
    cluster.train(predict_spec(preset, dataset.uri, name="predicted by the preset"))
    client.set_alias("kept", "production", client.register_model("kept", preset.id).version)
    until(lambda: [*client.deliveries(webhook.id, state="succeeded")], "the event is delivered")


def main():
    FOLDER.mkdir()
    try:
        with (
            Receiver() as receiver,
            Embedded(FOLDER, cpus=2, first_key=KEY, webhook_hosts=receiver.host) as cluster,
        ):
            fill(cluster)
            fill_production(cluster, receiver)
            cluster.processes["serve"].terminate()
            cluster.processes["serve"].wait()
        with closing(sqlite3.connect(FOLDER / "state/boostyard.db")) as database:
            database.execute("VACUUM")
            # This process has other connections, so closing this one would leave writes in the log.
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        ARCHIVES.mkdir(exist_ok=True)
        with tarfile.open(ARCHIVES / f"{version('boostyard')}.tar.xz", "x:xz") as archive:
            for name in ("state/boostyard.db", "state/objects", "rows.csv"):
                archive.add(
                    FOLDER / name, name, filter=lambda each: None if each.isfifo() else each
                )
    finally:
        shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()
