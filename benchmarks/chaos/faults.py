"""The faults that a chaos run injects, and how often each is drawn."""

import itertools
import socket
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil

from benchmarks.chaos.infrastructure import HAS_SMALL_DISKS, NEVER_RESTARTED, WORKERS
from tests.support.faults import down, frozen
from tests.support.standby import Standby


class Faults:
    """The faults to inject, one for each public method.

    A method that takes down a server or a worker returns once it is back. Each method's result is
    false if there was nothing to break.
    """

    def __init__(self, infrastructure, workload, rng):
        self._infrastructure, self._cluster = infrastructure, infrastructure.cluster
        self._workload, self._rng = workload, rng

    def kill_child(self):
        """Kill a random child process (a rank, tracker or preparer), whatever it is doing."""
        for child in self._random_child():
            with suppress(psutil.Error):
                child.kill()
                return True
        return False

    def freeze_child(self):
        for child in self._random_child():
            with suppress(psutil.Error):
                child.suspend()
                return True
        return False

    def kill_worker(self):
        return self._restart_worker("kill")

    def terminate_worker(self):
        return self._restart_worker("terminate")

    def freeze_worker(self):
        with frozen(self._cluster.processes[self._rng.choice(WORKERS)].pid):
            return self._pause(10)

    def drain_worker(self):
        name = self._rng.choice(WORKERS)
        self._cluster.client.drain(name)
        self._pause(2)
        return self._cluster.client.undrain(name)

    def kill_api(self):
        self._cluster.processes["api"].kill()
        self._pause(3)
        self._cluster.start_api()
        return True

    def stop_redis(self):
        with down(self._cluster.redis):
            return self._pause(4)

    def crash_postgres(self):
        with down(self._cluster.postgres):
            return self._pause(8)

    def freeze_s3(self):
        with frozen(self._cluster.s3.process.pid):
            return self._pause(12)

    def silence_postgres(self):
        return self._silence(self._infrastructure.postgres_proxy)

    def silence_redis(self):
        return self._silence(self._infrastructure.redis_proxy)

    def silence_s3(self):
        with self._infrastructure.s3_proxy.delaying():
            return self._pause(40)

    def expire_s3_credentials(self):
        with self._infrastructure.s3_proxy.expired_tokens():
            return self._pause(10)

    def fail_over(self):
        """Crash Postgres, and promote a streaming standby that lacks its last few seconds."""
        cluster, primary = self._cluster, self._cluster.postgres
        standby = self._infrastructure.servers.enter_context(Standby(primary))
        self._workload.top_up()
        standby.hold_behind()
        self._pause(2)
        self._workload.submit_to_be_lost()
        self._pause(2)
        primary.stop()
        standby.promote()
        cluster.postgres = standby
        self._infrastructure.postgres_proxy.switch_to(standby)
        return True

    def fill_scratch_disk(self):
        if not HAS_SMALL_DISKS:
            return False
        with self._faulty_worker() as name:
            filler = self._cluster.folder / f"state-{name}" / "filler"
            with suppress(OSError), filler.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(1 << 20))
            self._keep_busy(12)
            filler.unlink(missing_ok=True)
        return True

    def kill_every_child_of_a_worker(self):
        with self._faulty_worker() as name:
            worker = psutil.Process(self._cluster.processes[name].pid)

            def kill_children():
                with suppress(psutil.Error):
                    for fork_server in worker.children():
                        for child in fork_server.children():
                            child.kill()

            self._keep_busy(12, kill_children)
        return True

    def stall_transfers(self):
        """Stall more uploads than a replica has threads, then abort them and some downloads."""
        url = self._cluster.http.base_url
        upload = "POST /v1/datasets?name=x.csv HTTP/1.1\r\nContent-Length: 9999999"
        download = f"GET /v1/jobs/{self._workload.baselines[0][1].id}/model HTTP/1.1"
        with ExitStack() as connections:
            for request, body in [(download, "")] * 5 + [(upload, "x,y\n")] * 45:
                connection = socket.create_connection((url.host, url.port))
                connections.enter_context(connection)
                connection.sendall(f"{request}\r\nHost: {url.host}\r\n\r\n{body}".encode())
            self._keep_busy(6)  # This fails if the job routes stop answering.
        return True

    def _silence(self, proxy):
        """Silence the open connections for good, and new ones too for a while."""
        with proxy.silent():
            return self._pause(4)

    @contextmanager
    def _faulty_worker(self):
        """Yield a random worker's name. Afterwards, undrain it as an operator would once mended."""
        name = self._rng.choice(WORKERS)
        yield name
        self._cluster.client.undrain(name)

    def _keep_busy(self, max_seconds, action=lambda: None):
        """Keep submitting jobs, and repeating `action`, for a random time."""
        end = time.monotonic() + self._rng.uniform(max_seconds / 2, max_seconds)
        for step in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            if step % 10 == 0:
                self._workload.top_up()
            action()
            time.sleep(0.1)

    def _random_child(self):
        """Return a list of one random child process, or an empty list if there are none."""
        children = self._cluster.rank_processes()
        return self._rng.sample(children, min(1, len(children)))

    def _restart_worker(self, stop_method):
        name = self._rng.choice([name for name in WORKERS if name not in NEVER_RESTARTED])
        getattr(self._cluster.processes[name], stop_method)()
        self._cluster.processes[name].wait()
        self._pause(6)
        self._cluster.start_worker(name)
        return True

    def _pause(self, max_seconds):
        time.sleep(self._rng.uniform(0, max_seconds))
        return True


FAULT_WEIGHTS = {
    "kill_child": 16,
    "freeze_child": 1,
    "kill_worker": 2,
    "terminate_worker": 2,
    "freeze_worker": 2,
    "drain_worker": 2,
    "kill_api": 1,
    "stop_redis": 1,
    "crash_postgres": 1,
    "freeze_s3": 1,
    "silence_postgres": 1,
    "silence_redis": 1,
    "silence_s3": 0.3,
    "expire_s3_credentials": 1,
    "fail_over": 1,
    "fill_scratch_disk": 1,
    "kill_every_child_of_a_worker": 1,
    "stall_transfers": 1,
}
