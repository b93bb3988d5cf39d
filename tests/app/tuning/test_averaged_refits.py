"""A preset's model, in stock XGBoost, is the mean of the refits of its leading trials."""

import numpy as np
import pytest

from tests.support.jobs import children_of
from tests.support.tables import booster_of, mixed, predict, put_frame, rmse


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_margins_and_scores_are_those_of_the_mean_of_the_refits(embedded, ranks):
    frame, new = mixed(1000), mixed(300, seed=5)
    # Only trials that score nearly as well as the best are averaged. Noise brings them together.
    frame["y"] += np.random.default_rng(9).normal(scale=4, size=len(frame))
    data = {"train": put_frame(embedded, frame), "label": "y", "exclude": ["label"]}
    train = {
        "data": data | {"evals": {"test": put_frame(embedded, new)}, "validation_fraction": 0.3},
        "params": {"eta": 0.03},
        "resources": {"ranks": ranks},
        "num_boost_round": 12,
    }

    job = embedded.train({"kind": "tune", "preset": "best", "train": train, "trials": 4})

    trials = {job_id for trial in job.result.trials for job_id in trial.job_ids}
    *others, last = (child for child in children_of(embedded, job) if child.id not in trials)
    assert len(others) + 1 == len(job.result.averaged) > 1
    members = [booster_of(embedded, other) for other in others]
    members.append(booster_of(embedded, last, round=last.progress.done))
    margins = [predict(member, new, output_margin=True) for member in members]
    mean, model = np.mean(margins, axis=0), booster_of(embedded, job)
    np.testing.assert_allclose(predict(model, new, output_margin=True), mean, atol=1e-5)
    assert np.abs(margins[-1] - mean).max() > 0.01
    assert last.result.rounds == sum(member.num_boosted_rounds() for member in members)
    assert last.result.metrics["test"]["rmse"] == pytest.approx(rmse(new["y"], mean), rel=1e-5)
