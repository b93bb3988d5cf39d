"""Shows where a job's time goes, and how much of it two bare ranks of XGBoost would need too.

The arguments choose among the jobs in `JOBS`, which are those of `compare.py`.
"""

import statistics
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import xgboost
from xgboost.tracker import RabitTracker

from benchmarks.common import PARAMS, embedded, spec_for, time_job
from benchmarks.compare import AUTO, write_sets
from benchmarks.peers import CORES, read

JOBS = {
    "small": {"rows": 10_000, "files": 2, "eval_rows": 2000, "rounds": 10, "runs": 15},
    "large": {"rows": 2_000_000, "files": 8, "eval_rows": 200_000, "rounds": 100, "runs": 1},
}
PAUSE_SECONDS = 0.5
"""The pause between runs, in which a worker forks its spare children as it would between jobs."""
RANK_STEPS = ("join", "load", "train", "save")


def steps_of_job(cluster, folders, rounds, **changes):
    """Run a job, and return the seconds of each step."""
    evals = {"valid": folders["valid"].as_uri()}
    spec = spec_for(folders["train"].as_uri(), rounds, data={"evals": evals}) | changes
    seconds, job = time_job(cluster, spec)
    cluster.wait_until_idle()
    steps = {step: job.result.timings[step] for step in ("prepare", *RANK_STEPS)}
    return steps | {"the rest": seconds - sum(steps.values()), "in all": seconds}


def steps_of_bare_ranks(processes, folders, rounds):
    """Train in processes that are already warm, with no service and no checks of the data."""
    tracker = RabitTracker(CORES, "127.0.0.1", sortby="task")
    tracker.start()
    address = tracker.worker_args()
    ranks = [processes.submit(_run_rank, address, rank, folders, rounds) for rank in range(CORES)]
    steps, *_ = [rank.result() for rank in ranks]
    tracker.wait_for()
    return steps | {"in all": sum(steps.values())}


def _run_rank(address, rank, folders, rounds):
    times = [time.perf_counter()]
    with xgboost.collective.CommunicatorContext(**address, dmlc_task_id=str(rank)):
        times.append(time.perf_counter())
        matrices = {}
        for name, folder in folders.items():
            shard = read(sorted(folder.iterdir())[rank::CORES])
            matrices[name] = xgboost.QuantileDMatrix(*shard, ref=matrices.get("train"), nthread=1)
        times.append(time.perf_counter())
        evals = [(matrix, name) for name, matrix in matrices.items()]
        params = PARAMS | {"nthread": 1}
        booster = xgboost.train(params, matrices["train"], rounds, evals=evals, verbose_eval=False)
        times.append(time.perf_counter())
        booster.save_raw()
        times.append(time.perf_counter())
    return {step: times[index + 1] - times[index] for index, step in enumerate(RANK_STEPS)}


def measure(name, rows, files, eval_rows, rounds, runs):
    with embedded() as cluster, ProcessPoolExecutor(CORES, get_context("spawn")) as processes:
        contenders = {
            "two ranks": lambda folders: steps_of_job(cluster, folders, rounds),
            '"auto"': lambda folders: steps_of_job(cluster, folders, rounds, **AUTO),
            "two bare ranks": lambda folders: steps_of_bare_ranks(processes, folders, rounds),
        }
        warm_up_data = write_sets(cluster.data_root / "warm-up", 1000, 2, 1000)
        for run in contenders.values():
            run(warm_up_data)
        seconds = defaultdict(lambda: defaultdict(list))
        for seed in range(runs):
            folders = write_sets(cluster.data_root, rows, files, eval_rows, seed)
            for contender, run in contenders.items():
                time.sleep(PAUSE_SECONDS)
                for step, value in run(folders).items():
                    seconds[contender][step].append(value)
    print(f"\nThe {name} job, in milliseconds")
    for contender, steps in seconds.items():
        medians = (f"{step} {1000 * statistics.median(each):,.0f}" for step, each in steps.items())
        print(f"  {contender}:", ", ".join(medians))


if __name__ == "__main__":
    for job_name in sys.argv[1:] or JOBS:
        measure(job_name, **JOBS[job_name])
