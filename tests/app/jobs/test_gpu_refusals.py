"""A job that cannot use the GPU that it asks for is refused before it waits for one."""

import pytest
import xgboost

from boostyard import ApiError
from tests.support.jobs import wait_for
from tests.support.tables import numbers, put_frame, spec_for, tune_spec


def test_a_sweep_with_a_choice_that_cannot_use_a_gpu_is_refused_at_submission(embedded):
    train = spec_for(put_frame(embedded, numbers(100)), ranks=1, params={"device": "cuda"})
    space = {"tree_method": {"choice": ["hist", "exact"]}}
    with pytest.raises(ApiError) as refused:
        embedded.client.cancel(embedded.client.submit(tune_spec(train, space=space, folds=2)).id)
    assert (refused.value.status, refused.value.errors[0].field) == (422, "space.tree_method")


@pytest.mark.skipif(not xgboost.__version__.startswith("3.2."), reason="XGBoost 3.4 can train it")
def test_multi_output_tree_on_several_gpus_fails_while_preparing(embedded):
    uri = put_frame(embedded, numbers(100).assign(label=[0, 1, 2, 3] * 25))
    params = {
        "device": "cuda",
        "objective": "multi:softprob",
        "multi_strategy": "multi_output_tree",
    }
    job = embedded.client.submit(spec_for(uri, ranks=2, params=params))
    job = wait_for(embedded, job, lambda latest: latest.state != "preparing", "it is prepared")
    if not job.state.is_final:
        embedded.client.cancel(job.id)
    assert job.state == "failed"
    assert "several ranks" in job.error.message
