"""Times a sweep of 31 `approx` trials with each pruner, and a single trial of 32 ranks."""

import sys

from benchmarks.common import embedded, spec_for, time_job, write_data

TRIALS = 31
PARAMS = {"tree_method": "approx", "eval_metric": ["logloss", "error"], "max_depth": 4}
SPACE = {"eta": {"loguniform": [1e-4, 0.1]}, "subsample": {"uniform": [0.5, 1]}}


def sweep_spec(folder, rows=50_000, **overrides):
    """Write the sweep's data into `folder`, and return the sweep's spec."""
    train = write_data(folder / "sweep-train", rows, files=2).as_uri()
    valid = write_data(folder / "sweep-valid", rows // 5, files=2, seed=1).as_uri()
    trial = spec_for(train, 100, params=PARAMS, data={"evals": {"valid": valid}})
    del trial["params"]["eta"]
    options = {"trials": TRIALS, "metric": "logloss", "max_restarts": 1}
    return {"kind": "tune", "train": trial, "space": SPACE, **options, **overrides}


def report(title, seconds, job):
    best, states = job.result.best, job.result.trial_states
    print(f"{title}: {seconds:.1f} s, best logloss {best.score:.5f}, {states}", flush=True)


def prune_with(pruner):
    with embedded() as cluster:
        report(pruner, *time_job(cluster, sweep_spec(cluster.data_root, pruner=pruner)))


def one_wide_trial():
    with embedded(cpus=32) as cluster:
        spec = sweep_spec(cluster.data_root, rows=5000, trials=1)
        spec["train"]["resources"]["ranks"] = 32
        report("One trial of 32 ranks on 5,000 rows", *time_job(cluster, spec))


def main(*chosen):
    for name in chosen or ("none", "asha", "median", "wide"):
        if name == "wide":
            one_wide_trial()
        else:
            prune_with(name)


if __name__ == "__main__":
    main(*sys.argv[1:])
