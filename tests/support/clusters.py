"""Boostyard clusters for tests, run as the same processes that a user would start.

Use `Embedded` or `Production` as a context manager. Entering starts the cluster, and leaving kills
all of its processes.
"""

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
from boostyard_workers.child.entry import BUSY_NAME
from tests.support.servers import CLOUD_VARIABLES
from tests.support.waiting import until

CLUSTER_ID_VARIABLE = "TEST_CLUSTER"
"""An environment variable that every process of a cluster inherits, so even orphans are found."""


class Cluster:
    """A folder and an environment in which to run `boostyard` commands.

    Each keyword in `settings` becomes a BOOSTYARD_* variable. `data_root` is a folder that jobs may
    read, and `processes` holds the spawned processes by name.

    Subclasses define `start`. A started cluster has a `url`, an SDK `client` and an `http` client.
    Both clients send the `first_key` setting, if there is one.
    """

    python = sys.executable
    """The interpreter that runs `boostyard`. Replace it to test another installation."""

    def __init__(self, folder, **settings):
        self.folder = Path(folder)
        self.data_root = self.folder / "data"
        self.data_root.mkdir(parents=True, exist_ok=True)
        self.processes = {}
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("BOOSTYARD_", *CLOUD_VARIABLES))
        }
        self.environment = inherited | {
            CLUSTER_ID_VARIABLE: secrets.token_hex(8),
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
        while survivors := self.all_processes():
            for process in survivors:
                with suppress(psutil.Error):
                    process.kill()

    def run(self, *arguments, **options):
        """Run `boostyard ARGUMENTS` and return the `CompletedProcess`, even if it failed."""
        return subprocess.run(
            [self.python, "-m", "boostyard", *map(str, arguments)],
            **{"env": self.environment, "cwd": self.folder, **options},
            capture_output=True,
            text=True,
            check=False,
        )

    def spawn(self, name, *arguments, environment=None, prefix=()):
        """Start `boostyard ARGUMENTS` in the background, as the process called `name`.

        `environment` adds variables. `prefix` is a command to run it under, such as `Host.prefix`.
        """
        command = [*prefix, self.python, "-m", "boostyard", *arguments]
        return self.spawn_command(name, command, environment)

    def spawn_command(self, name, command, environment=None):
        """Start any command in the background, with its output in the log called `name`."""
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
        """Return what the process called `name` has printed since it was last spawned."""
        return (self.folder / f"{name}.log").read_text()

    def wait_for_log(self, name, pattern):
        """Wait until the process's log matches the regex `pattern`, and return the match.

        The test fails at once if the process exits first.
        """

        def search_log():
            match = re.search(pattern, self.log(name))
            assert match or self.processes[name].poll() is None, self.log(name)
            return match

        return until(search_log, f"{name} logs {pattern!r}")

    def connect(self, name):
        """Wait until the process called `name` is listening, and point the clients at it."""
        self.url = self.wait_for_log(name, r"listening on (\S+)\n")[1]
        key = self.environment.get("BOOSTYARD_FIRST_KEY", "")
        self.client, self.http = Client(self.url, key), self.http_as(key)

    def http_as(self, key):
        """Return an HTTP client that sends `key`, or no key if `key` is empty or None."""
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=90)

    def all_processes(self):
        """Return every live process of this cluster, including descendants and orphans."""
        cluster_id = self.environment[CLUSTER_ID_VARIABLE]
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(CLUSTER_ID_VARIABLE) == cluster_id
        ]

    def rank_processes(self, name=BUSY_NAME):
        """Return the processes that fork servers have forked, including orphans.

        These are the ranks, the trackers and the processes that prepare data, or with the `name`
        `IDLE_NAME` the processes that wait for such a task.
        """
        forked = []
        for process in self.all_processes():
            with suppress(psutil.Error):
                if process.name() == name:
                    forked.append(process)
        return forked

    def alive_workers(self):
        """Return the workers whose state is "alive", by name."""
        return {worker.name: worker for worker in self.client.workers() if worker.state == "alive"}

    def wait_until_idle(self):
        """Wait until no job has a reservation, a process or a scratch file left."""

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
        """Return the full path of every object in the cluster's object storage."""
        filesystem, root = self.storage
        entries = filesystem.get_file_info(FileSelector(root, recursive=True, allow_not_found=True))
        return [info.path for info in entries if info.is_file]

    def train(self, spec, timeout=200):
        """Submit a job of any kind and return it once it has succeeded, or raise `JobFailed`."""
        return self.client.wait(self.client.submit(spec).id, timeout=timeout)


class Embedded(Cluster):
    """`boostyard serve`, on SQLite and local folders.

    Its process is called "serve", and its workers `local-1`, `local-2` and so on. `cpus` is the
    number of CPUs on each worker.
    """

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


class EmbeddedOnStore(Embedded):
    """`Embedded`, with its storage and its only data root, `store_root`, in an object store."""

    def __init__(self, folder, store, **options):
        super().__init__(folder, **options)
        self.store_root = f"{store.bucket}/lake-{self.environment[CLUSTER_ID_VARIABLE]}"
        self.storage = store.filesystem, f"{self.store_root}/service"
        self.environment |= store.environment | {
            "BOOSTYARD_STORAGE_URL": store.uri(self.storage[1]),
            "BOOSTYARD_DATA_ROOTS": store.uri(self.store_root),
        }


class Production(Cluster):
    """`boostyard api` and `boostyard worker` processes, on Postgres, Redis and S3.

    The API's process is called "api", and the workers `w1`, `w2` and so on. `cpus` is the number of
    CPUs on each worker. Each cluster gets its own database and S3 prefixes, so clusters can share
    the servers. Jobs may read `s3_root` as well as `data_root`.
    """

    def __init__(self, folder, postgres, redis, s3, workers=2, cpus=2, **settings):
        super().__init__(folder, **settings)
        self.postgres, self.redis, self.s3 = postgres, redis, s3
        self._workers, self._cpus = workers, cpus
        self.database_url = postgres.new_database()
        self.s3_root = f"{s3.bucket}/lake-{self.environment[CLUSTER_ID_VARIABLE]}"
        self.storage = s3.filesystem, f"{s3.bucket}/store-{self.environment[CLUSTER_ID_VARIABLE]}"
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
        """Start an API replica, and point `url`, `client` and `http` at it."""
        self.spawn(name, "api", "--port", port, **options)
        self.connect(name)

    def spawn_worker(self, name, *arguments, environment=None, **options):
        """Start a worker with its own state folder, without waiting for it."""
        own_disk = {"BOOSTYARD_STATE_DIR": str(self.folder / f"state-{name}")}
        command = ["worker", "--name", name, "--cpus", self._cpus, *arguments]
        return self.spawn(name, *command, environment=own_disk | (environment or {}), **options)

    def start_worker(self, name, *arguments, **options):
        """Start a worker, and wait until it is ready for jobs."""
        self.spawn_worker(name, *arguments, **options)
        self.wait_for_log(name, "worker ready")
