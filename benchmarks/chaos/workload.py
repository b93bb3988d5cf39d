"""The jobs of a chaos run, and the check that each ended as it would have without faults."""

import uuid
from collections import Counter
from contextlib import suppress

from boostyard import ApiError, Unreachable
from tests.support.jobs import children_of
from tests.support.tables import mixed, spec_for, tune_spec
from tests.support.waiting import until

IN_FLIGHT = 8
"""Enough unfinished jobs to keep the workers busy through most faults."""


def job_specs(cluster):
    """Upload a table as Parquet and as CSV, and return the specs that the run picks from."""
    uri = cluster.client.upload(mixed(3000)).uri
    csv = cluster.folder / "table.csv"
    mixed(3000).to_csv(csv, index=False)
    csv_uri = cluster.client.upload(csv).uri
    sampled = {"max_depth": 4, "subsample": 0.8, "colsample_bynode": 0.8}
    colsample = {"colsample_bynode": 0.8}
    patient = {"max_restarts": 50}
    common = {"data": {"validation_fraction": 0.2}, "checkpoint": {"every_rounds": 10}, **patient}
    return [
        spec_for(uri, "label", 2, 40, sampled | {"eval_metric": "auc"}, **common),
        spec_for(uri, "y", 2, 25, sampled | {"tree_method": "approx"}, **common),
        spec_for(uri, "y", 1, 100, sampled, **common),
        spec_for(uri, "label", 3, 30, {"max_depth": 4}, resources={"min_ranks": 2}, **common),
        spec_for(uri, "label", 2, 900, sampled, early_stopping={"rounds": 12}, **common),
        # Staging a CSV file and paging a matrix both write to the worker's scratch disk.
        spec_for(csv_uri, "y", 1, 25, sampled, resources={"external_memory": True}, **common),
        # The trials of a sweep share processes, and hand their reservations to each other.
        tune_spec(spec_for(uri, "label", 1, 25, colsample, **common), trials=6, **patient),
        tune_spec(spec_for(uri, "y", 1, 15, colsample), trials=2, folds=3, **patient),
    ]


class Workload:
    """Submits `total` jobs, a few at a time.

    A job's baseline is a run of the same spec, which the constructor makes before any fault.
    """

    def __init__(self, cluster, total, rng):
        self._cluster, self._total, self._rng = cluster, total, rng
        self.baselines = [(spec, cluster.train(spec)) for spec in job_specs(cluster)]
        self._baseline_of = {}
        self._written_off = []

    @property
    def is_all_submitted(self):
        return self.submitted == self._total

    def count_unfinished(self):
        states = ["preparing", "queued", "running"]
        return _with_retries(
            lambda: len(list(self._cluster.client.jobs(state=states, top_level=True)))
        )

    def top_up(self):
        """Submit jobs until `IN_FLIGHT` are unfinished."""
        count = min(IN_FLIGHT - self.count_unfinished(), self._total - self.submitted)
        for _ in range(count):
            self._submit()

    def submit_to_be_lost(self):
        """Submit an extra job, which the standby about to be promoted will never receive."""
        job_id = self._submit()
        del self._baseline_of[job_id]
        self._written_off.append(job_id)

    @property
    def submitted(self):
        return len(self._baseline_of)

    def problems(self):
        """Print how the jobs ended, and return a line for each that was lost or went wrong."""
        client, outcomes = self._cluster.client, Counter()
        listed = {job.id for job in client.jobs(top_level=True)} - {
            job.id for _, job in self.baselines
        }
        problems = [f"{job_id} was lost" for job_id in self._baseline_of.keys() - listed]
        for job_id in listed & self._baseline_of.keys():
            job, baseline = client.job(job_id), self._baseline_of[job_id]
            runs, expected = (self._with_children(each) for each in (job, baseline))
            outcomes.update(attempt.outcome for run in runs for attempt in run.attempts)
            if _models(runs) != _models(expected):
                problems += [f"{job_id}: {[(run.state, run.error, run.warnings) for run in runs]}"]
            elif self._histories(runs) != self._histories(expected):
                problems.append(f"{job_id}: its history differs")
            elif not self._cluster.http.get(f"/v1/jobs/{job_id}/model").is_success:
                problems.append(f"{job_id}: its model cannot be downloaded")
        print(f"attempts: {dict(outcomes.most_common())}")
        print(f"{self._total - len(problems)} of {self._total} jobs equal their fault-free runs")
        print(f"{len(self._written_off)} more were submitted just before a failover, and lost")
        unexpected = listed - self._baseline_of.keys()
        return problems + [f"{job_id} should not exist" for job_id in unexpected]

    def _with_children(self, job):
        """Return the job and, for a sweep, its jobs in an order that does not depend on timing."""
        return [job, *sorted(children_of(self._cluster, job), key=lambda child: child.name)]

    def _histories(self, jobs):
        histories = (self._cluster.client.metrics(job.id) for job in jobs)
        return [(history.rounds, history.metrics) for history in histories]

    def _submit(self):
        (spec, baseline), key = self._rng.choice(self.baselines), uuid.uuid4().hex
        spec = spec | {"priority": self._rng.choice([0, 0, 0, 1])}
        job = _with_retries(lambda: self._cluster.client.submit(spec, idempotency_key=key))
        self._baseline_of[job.id] = baseline
        return job.id


def _models(jobs):
    return [job.result and job.result.model.sha256 for job in jobs]


def _with_retries(call):
    """Return `call()`, repeating it for as long as the API is recovering from the last fault."""

    def answered():
        with suppress(ApiError, Unreachable):
            return [call()]
        return None

    return until(answered, "the API answers")[0]
