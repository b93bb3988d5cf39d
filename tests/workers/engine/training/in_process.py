"""Runs the children of a one-rank job in the test's own process, with inputs that a sweep gives."""

import secrets
from dataclasses import dataclass, field

from boostyard_app.common import messages
from boostyard_workers.child import prepare, rank
from boostyard_workers.data.sources.store import Store
from boostyard_workers.ipc.child_config import ChildConfig


@dataclass
class Channel:
    """Stands in for the socket to the worker, and keeps the reports."""

    reports: list = field(default_factory=list)
    control: messages.RankControl = field(default_factory=messages.RankControl)

    def send(self, report):
        self.reports.append(report)

    def warn(self, code, message):
        print(code, message)

    def wait_for(self, condition):
        pass

    def wait_until_killed(self):
        pass


class Children:
    """Prepares and trains jobs whose data is under `folder`."""

    def __init__(self, folder):
        self._folder = folder
        self.gpu = None
        """The `Gpu` that each child is given."""
        self.data_root = folder / "lake"
        self.data_root.mkdir()
        self._storage_url = (folder / "objects").as_uri()
        self.store = Store(self._storage_url, outage_seconds=0)

    def prepare(self, spec, **inputs):
        """Return the report `Prepared`. `inputs` are fields of `Inputs`."""
        return self._run(prepare, spec, inputs, phase="prepare", plan=None)[-1]

    def train(self, spec, prepared, **assigned):
        """Return all the rank's reports. `assigned` are fields of `Assignment`."""
        return self._run(rank, spec, {}, phase="run", plan=prepared.plan, **assigned)

    def _run(self, child, spec, inputs, **assigned):
        name, channel = secrets.token_hex(4), Channel()
        assignment = {
            "rank_id": 1,
            "job_id": name,
            "attempt": 1,
            "prefix": name,
            "spec": spec,
            "rank": 0,
            "ranks": 1,
            "needs_tracker": False,
            "cpus": 1,
            "gpu": self.gpu and self.gpu.uuid,
            "external_memory": False,
            "is_restart": False,
            "stop_requested": False,
            "checkpoints": [],
            "parts_done": [],
            **assigned,
            "inputs": {"data_roots": [self.data_root.as_uri()], "uploads": {}, **inputs},
        }
        config = ChildConfig(
            assignment=assignment,
            worker="test",
            host="127.0.0.1",
            threads=1,
            gpu=self.gpu,
            scratch=self._folder / name,
            storage_url=self._storage_url,
            outage_seconds=0,
            cache_folder=self._folder / "cache",
            cache_bytes=0,
        )
        child.run(config, channel)
        return channel.reports
