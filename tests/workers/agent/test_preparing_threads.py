"""How many threads prepare a job."""

import pytest

from boostyard.specs import TrainSpec, TuneSpec
from boostyard_app.common.messages import Assignment, Phase
from boostyard_workers.agent.preparing_threads import MAX_THREADS, preparing_threads

TRAIN = {"data": {"train": "file:///data", "label": "y", "validation_fraction": 0.2}}
PREPARING = Assignment.model_construct(phase=Phase.PREPARE, cpus=0, spec=TrainSpec(**TRAIN))


def rank(cpus):
    return Assignment.model_construct(phase=Phase.RUN, cpus=cpus)


@pytest.mark.parametrize(
    ("running", "cpus", "threads"),
    [
        ([], 6, 6),
        ([rank(2)], 6, 4),
        ([rank(2), PREPARING], 6, 2),
        ([rank(4), rank(2)], 6, 1),
        ([], 100, MAX_THREADS),
    ],
)
def test_jobs_that_prepare_share_the_cpus_that_no_rank_has_reserved(running, cpus, threads):
    assert preparing_threads(PREPARING, running, cpus) == threads


def test_preparing_takes_no_more_cpus_than_the_job_asks_for():
    train = TRAIN | {"resources": {"ranks": 2, "cpus_per_rank": 1}}
    for spec in (TrainSpec(**train), TuneSpec(train=train, space={"max_depth": {"choice": [2]}})):
        assert preparing_threads(PREPARING.model_copy(update={"spec": spec}), [], 6) == 2
