"""Preparing finds the settings that this XGBoost cannot train on a GPU."""

import pytest
import xgboost

from boostyard.errors import BoostyardError
from boostyard.specs import ResourcesSpec
from boostyard_workers.data.plan import Column, ColumnType, Schema
from boostyard_workers.engine.training import gpu_settings

NUMBER = Column(name="x", kind=ColumnType.NUMBER)
REGION = Column(name="region", kind=ColumnType.TEXT, categories=["north", "south"])
VECTOR_LEAF = {"multi_strategy": "multi_output_tree"}


def warnings_from(params, column=NUMBER, outputs=3, **resources):
    """Check a job that has one GPU for each rank, and return the codes of its warnings."""
    codes = []
    gpu_settings.check(
        ResourcesSpec(**{"gpus_per_rank": 1, **resources}),
        params,
        Schema(features=[column], roles={}),
        outputs,
        lambda code, message: codes.append(code),
    )
    return codes


@pytest.mark.parametrize(
    ("params", "options", "cause"),
    [
        ({}, {"ranks": 2}, "several ranks"),
        ({}, {"min_ranks": 2}, "several ranks"),
        ({}, {"column": REGION}, "'region'"),
        ({"monotone_constraints": "(1)"}, {}, "monotone_constraints"),
        ({"interaction_constraints": "[[0]]"}, {}, "interaction_constraints"),
    ],
)
def test_multi_output_tree_is_refused_only_where_it_would_fail(monkeypatch, params, options, cause):
    monkeypatch.setattr(xgboost, "__version__", "3.2.0")
    with pytest.raises(BoostyardError, match=cause) as refused:
        warnings_from(VECTOR_LEAF | params, **options)
    assert refused.value.code == "invalid_params"
    assert warnings_from(VECTOR_LEAF) == warnings_from(params, **options) == []
    assert warnings_from(VECTOR_LEAF | params, gpus_per_rank=0, **options) == []
    assert warnings_from(VECTOR_LEAF | params, outputs=1, **options) == []
    monkeypatch.setattr(xgboost, "__version__", "3.4.1")
    assert warnings_from(VECTOR_LEAF | params, **options) == []


def test_an_accepted_job_fails_early_with_exact_but_goes_on_with_gblinear():
    with pytest.raises(BoostyardError, match="cannot run on a GPU"):
        warnings_from({"tree_method": "exact"})
    assert warnings_from({"booster": "gblinear"}) == ["gpu_unused"]
