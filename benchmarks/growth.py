"""Measures time and memory as rows, columns and files each grow tenfold. Jobs train 10 rounds."""

import shutil

from benchmarks.common import (
    MIB,
    PeakMemory,
    embedded,
    process_tree,
    production,
    spec_for,
    time_job,
    uri_on,
    write_data,
)

PAIRS = [
    [{"rows": 2_000_000, "files": 8}, {"rows": 20_000_000, "files": 80}],
    [{"rows": 200_000, "files": 8, "width": 100}, {"rows": 200_000, "files": 8, "width": 1000}],
    [{"rows": 200_000, "files": 200}, {"rows": 2_000_000, "files": 2000}],
]


def measure(cluster, size):
    """Train on new data of this size, and return the seconds taken and the peak memory in bytes."""
    folder = write_data(cluster.data_root / "rows", **size)
    with PeakMemory(process_tree(cluster.processes["serve"].pid)) as peak:
        seconds, job = time_job(cluster, spec_for(folder.as_uri(), 10))
    cluster.wait_until_idle()
    shutil.rmtree(folder)
    print(f"{size}: {seconds:.1f} s, {peak.bytes / MIB:.0f} MiB, {job.result.timings}", flush=True)
    return seconds, peak.bytes


def files_on_s3():
    """Repeat the pair with many files on the production set-up, reading the files from S3."""
    with production() as cluster:
        for size in PAIRS[-1]:
            folder = write_data(cluster.folder / f"files-{size['files']}", **size)
            seconds, job = time_job(cluster, spec_for(uri_on(cluster, folder), 10))
            print(f"{size} on S3: {seconds:.1f} s, {job.result.timings}", flush=True)


def main():
    with embedded() as cluster:
        for pair in PAIRS:
            before, after = (measure(cluster, size) for size in pair)
            print(f"  time x {after[0] / before[0]:.1f}, memory x {after[1] / before[1]:.1f}")
    files_on_s3()


if __name__ == "__main__":
    main()
