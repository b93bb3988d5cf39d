"""What the benchmarks share: synthetic data, clusters, and timing and memory measurement."""

import itertools
import os
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem, copy_files

from tests.support.clusters import Embedded, Production
from tests.support.servers import S3, Postgres, Redis

WIDTH = 28
FEATURES = [f"x{index}" for index in range(WIDTH)]
PARAMS = {"objective": "binary:logistic", "tree_method": "hist", "max_depth": 6, "eta": 0.1}
MIB = 2**20

_s3_folder_numbers = itertools.count()


def write_data(folder, rows, files=1, seed=0, width=WIDTH):
    """Write seeded float32 features and a non-linear binary label as Parquet. Return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(files):
        rng = np.random.default_rng([seed, number])
        x = rng.standard_normal((width, rows // files), np.float32)
        signal = x[0] * x[1] + np.sin(2 * x[2]) + 0.5 * x[3] - np.abs(x[4]) + x[5] * (x[6] > 0)
        label = (signal + 0.8 + rng.logistic(0, 0.7, rows // files) > 0).astype(np.int8)
        columns = {f"x{index}": values for index, values in enumerate(x)} | {"label": label}
        pq.write_table(pa.table(columns), folder / f"part-{number:05}.parquet")
    return folder


def spec_for(train, rounds, **overrides):
    """Return a train spec for two ranks of one CPU each.

    The overrides `data` and `params` are merged with the defaults. Any other replaces its field.
    """
    return {
        "data": {"train": train, "label": "label", **overrides.pop("data", {})},
        "params": PARAMS | overrides.pop("params", {}),
        "num_boost_round": rounds,
        "resources": {"ranks": 2, "cpus_per_rank": 1},
        **overrides,
    }


@contextmanager
def embedded(**options):
    """Run `boostyard serve` in a temporary folder, and yield the cluster."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Embedded(folder, **{"cpus": 2, **options}) as cluster,
    ):
        yield cluster


@contextmanager
def production(**options):
    """Run the API and workers with temporary Postgres, Redis and S3, and yield the cluster."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        servers = [stack.enter_context(server_class()) for server_class in (Postgres, Redis, S3)]
        yield stack.enter_context(Production(folder, *servers, **{"cpus": 1, **options}))


def uri_on(cluster, folder):
    """Return a URI at which `cluster` can read `folder`, copying it to S3 if the cluster has S3."""
    if not hasattr(cluster, "s3"):
        return folder.as_uri()
    target = f"{cluster.s3_root}/{next(_s3_folder_numbers)}"
    filesystems = {
        "source_filesystem": LocalFileSystem(),
        "destination_filesystem": cluster.s3.filesystem,
    }
    copy_files(str(folder), target, **filesystems)
    return f"s3://{target}"


def time_job(cluster, spec, meanwhile=None):
    """Run a job, and return the seconds from its POST until its model is on disk, and the job.

    `meanwhile` is called with the job just after it is submitted.
    """
    started = time.perf_counter()
    job = cluster.client.submit(spec)
    if meanwhile:
        meanwhile(job)
    job = cluster.client.wait(job.id)
    cluster.client.download_model(job.id, cluster.folder / "model.ubj")
    return time.perf_counter() - started, job


def median_and_range(values, unit="s"):
    return f"{statistics.median(values):.2f} {unit} ({min(values):.2f} to {max(values):.2f})"


class PeakMemory:
    """Measures the peak total memory (PSS) of some processes, above their total on entry."""

    def __init__(self, list_processes):
        self._list_processes = list_processes
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self.bytes = 0

    def __enter__(self):
        self._idle = self._total()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _watch(self):
        while not self._done.wait(0.1):
            self.bytes = max(self.bytes, self._total() - self._idle)

    def _total(self):
        total = 0
        for process in self._list_processes():
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total


def process_tree(pid):
    """Return a function that lists a process and its current descendants."""
    root = psutil.Process(pid)
    return lambda: [root, *root.children(recursive=True)]
