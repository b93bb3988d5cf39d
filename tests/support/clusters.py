"""Boostyard itself, as the processes that a user would start."""

import os
import re
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
from pyarrow.fs import FileSelector, LocalFileSystem

from boostyard import Client
from tests.support.waiting import until

MARK = "TEST_CLUSTER"
"""Every process of a cluster inherits this variable, so even an orphan can be found."""


class Cluster:
    python = sys.executable

    def __init__(self, folder, **settings):
        self.folder = Path(folder)
        self.data_root = self.folder / "data"
        self.data_root.mkdir(parents=True, exist_ok=True)
        self.processes = {}
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("BOOSTYARD_", "AWS_"))
        }
        self.environment = inherited | {
            MARK: secrets.token_hex(8),
            "AWS_EC2_METADATA_DISABLED": "true",
            "BOOSTYARD_STATE_DIR": str(self.folder / "state"),
            "BOOSTYARD_DATA_ROOTS": str(self.data_root),
            **{f"BOOSTYARD_{name.upper()}": str(value) for name, value in settings.items()},
        }

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.kill()
            process.wait()
        while left := self.all_processes():
            for process in left:
                with suppress(psutil.Error):
                    process.kill()

    def run(self, *arguments, **options):
        return subprocess.run(
            [self.python, "-m", "boostyard", *map(str, arguments)],
            **{"env": self.environment, "cwd": self.folder, **options},
            capture_output=True,
            text=True,
            check=False,
        )

    def spawn(self, name, *arguments, environment=None, prefix=()):
        command = [*prefix, self.python, "-m", "boostyard", *arguments]
        return self.spawn_command(name, command, environment)

    def spawn_command(self, name, command, environment=None):
        with (self.folder / f"{name}.log").open("wb") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)),
                env=self.environment | (environment or {}),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.processes[name]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def wait_for_log(self, name, pattern):
        def found():
            match = re.search(pattern, self.log(name))
            assert match or self.processes[name].poll() is None, self.log(name)
            return match

        return until(found, f"{name} logs {pattern!r}")

    def connect(self, name):
        self.url = self.wait_for_log(name, r"listening on (\S+)\n")[1]
        key = self.environment.get("BOOSTYARD_FIRST_KEY", "")
        self.client, self.http = Client(self.url, key), self.http_as(key)

    def http_as(self, key):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=90)

    def all_processes(self):
        mark = self.environment[MARK]
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(MARK) == mark
        ]

    def rank_processes(self):
        """Ranks, trackers and preparers: whatever a fork server has forked, orphans included."""
        workers = {worker.pid for worker in self.client.workers()}
        forked = []
        for process in self.all_processes():
            with suppress(psutil.Error):
                if "forkserver" in " ".join(process.cmdline()) and process.ppid() not in workers:
                    forked.append(process)
        return forked

    def alive_workers(self):
        return {worker.name: worker for worker in self.client.workers() if worker.state == "alive"}

    def wait_until_idle(self):
        """No process, reservation or scratch file of any job is left."""

        def is_all_free():
            return all(
                (worker.free.cpus, worker.free.gpus, worker.free.memory_bytes)
                == (worker.cpus, worker.gpus, worker.memory_bytes)
                for worker in self.alive_workers().values()
            )

        until(is_all_free, "every reservation is released")
        until(lambda: not self.rank_processes(), "every rank has exited")
        until(lambda: not list(self.folder.glob("state*/scratch/*/*")), "scratch is empty")

    def stored_keys(self):
        filesystem, root = self.storage
        found = filesystem.get_file_info(FileSelector(root, recursive=True, allow_not_found=True))
        return [info.path for info in found if info.is_file]

    def train(self, spec, timeout=200):
        return self.client.wait(self.client.submit(spec).id, timeout=timeout)


class Embedded(Cluster):
    def __init__(self, folder, workers=1, cpus=4, **settings):
        super().__init__(folder, **settings)
        self._workers = workers
        self._options = ["--workers", workers, *(["--cpus", cpus] if cpus else [])]
        self.database_url = f"sqlite:///{self.folder / 'state' / 'boostyard.db'}"
        self.storage = LocalFileSystem(), str(self.folder / "state" / "objects")

    def start(self):
        self.spawn("serve", "serve", "--port", 0, *self._options)
        self.connect("serve")
        self.wait_for_log("serve", rf"(?s)(worker ready.*){{{self._workers}}}")


class Production(Cluster):
    def __init__(self, folder, postgres, redis, s3, workers=2, cpus=2, **settings):
        super().__init__(folder, **settings)
        self.postgres, self.redis, self.s3 = postgres, redis, s3
        self._workers, self._cpus = workers, cpus
        self.database_url = postgres.new_database()
        self.s3_root = f"{s3.bucket}/lake-{self.environment[MARK]}"
        self.storage = s3.filesystem, f"{s3.bucket}/store-{self.environment[MARK]}"
        self.environment |= s3.environment | {
            "BOOSTYARD_DATABASE_URL": self.database_url,
            "BOOSTYARD_BROKER_URL": redis.url,
            "BOOSTYARD_STORAGE_URL": f"s3://{self.storage[1]}",
            "BOOSTYARD_DATA_ROOTS": f"{self.data_root},s3://{self.s3_root}",
        }

    def start(self):
        migration = self.run("migrate")
        assert migration.returncode == 0, migration.stderr
        names = [f"w{number + 1}" for number in range(self._workers)]
        for name in names:
            self.spawn_worker(name)
        self.start_api()
        for name in names:
            self.wait_for_log(name, "worker ready")

    def start_api(self, name="api", port=0, **options):
        self.spawn(name, "api", "--port", port, **options)
        self.connect(name)

    def spawn_worker(self, name, *arguments, environment=None, **options):
        own_disk = {"BOOSTYARD_STATE_DIR": str(self.folder / f"state-{name}")}
        command = ["worker", "--name", name, "--cpus", self._cpus, *arguments]
        return self.spawn(name, *command, environment=own_disk | (environment or {}), **options)

    def start_worker(self, name, *arguments, **options):
        self.spawn_worker(name, *arguments, **options)
        self.wait_for_log(name, "worker ready")
