"""A refit holds out no rows, so it takes its calibration and threshold from the best trial."""

import numpy as np
import pytest

from boostyard import ApiError
from tests.support.jobs import children_of
from tests.support.tables import booster_of, numbers, predict, put_frame, spec_for, tune_spec


def rare(rows, seed):
    frame = numbers(rows, seed=seed)
    return frame.assign(label=(frame["y"] > 1.5).astype(int))


def test_a_refit_has_the_mean_calibration_and_threshold_of_the_folds(embedded):
    train = spec_for(
        put_frame(embedded, rare(6000, 0)),
        ranks=1,
        params={"scale_pos_weight": 10, "max_depth": 3},
        calibrate=True,
        threshold="f1_binary",
    )
    job = embedded.train(tune_spec(train, space={}, folds=3))
    *folds, refit = (child.result for child in children_of(embedded, job))
    assert refit.calibration.shift == pytest.approx(np.mean([f.calibration.shift for f in folds]))
    assert job.result.threshold == pytest.approx(np.mean([fold.threshold for fold in folds]))
    new = rare(20_000, 1)
    mean = predict(booster_of(embedded, job), new).mean()
    assert mean == pytest.approx(new["label"].mean(), rel=0.1)


def test_a_split_setting_with_nothing_held_out_is_refused_at_submission(embedded):
    uri = put_frame(embedded, numbers(10))
    train = spec_for(uri, data={"time": "x0", "gap": 1, "evals": {"test": uri}})
    for spec, field in ((train, "data.gap"), (tune_spec(train), "train.data.gap")):
        with pytest.raises(ApiError, match=f"{field}: It needs rows to hold out"):
            embedded.client.submit(spec)
