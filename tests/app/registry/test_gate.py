"""The gate of a promotion, on real evaluations."""

import math

import pytest

from boostyard import GateSpec
from boostyard.specs import AliasSpec
from boostyard_app.access.callers import OWNER
from boostyard_app.common.errors import Conflict
from boostyard_app.registry import aliases
from boostyard_app.storage.objects import Storage
from tests.app.registry.conftest import refused, trained_on
from tests.support.reservations import database_of
from tests.support.tables import numbers, put_frame, spec_for

WEAK, STRONG = 1, 2


@pytest.fixture(scope="module")
def comparison(embedded):
    """An evaluation of the strong job against the weak one, made before either is registered."""
    trained = trained_on(embedded)
    return trained.evaluate(trained.strong.id, trained.weak.id, trained.fresh).id


@pytest.fixture
def promote(trained, name):
    """A function that moves an alias from one version to another, through a gate."""
    for job in (trained.weak, trained.strong):
        trained.client.register_model(name, job.id)

    def move(old, new, evaluation, metric="auc", **gate):
        if old:
            trained.client.set_alias(name, "production", old)
        gate = GateSpec(evaluation=evaluation, metric=metric, **gate)
        return trained.client.set_alias(name, "production", new, gate=gate)

    return move


def failure(promote, *arguments, words="", **gate):
    with refused(409, "gate_failed", words) as raised:
        promote(*arguments, **gate)
    return raised.value.details["gate"]


@pytest.mark.parametrize("metric", ["auc", "logloss"])
def test_a_better_version_passes_and_a_worse_one_needs_a_max_loss_that_covers_it(
    trained, name, promote, comparison, metric
):
    change = trained.client.report(comparison).comparison[metric]
    least_gain, most_gain = sorted([abs(change.low), abs(change.high)])

    passed = promote(WEAK, STRONG, comparison, metric).gate
    assert (passed.difference, passed.low, passed.high) == (
        change.difference,
        change.low,
        change.high,
    )
    assert (passed.worst_loss, passed.reason, passed.rows) == (-least_gain, None, 2000)
    assert next(trained.client.alias_history(name)).gate == passed

    too_little = math.nextafter(most_gain, 0)
    failed = failure(promote, STRONG, WEAK, comparison, metric, max_loss=too_little, words="95%")
    assert (failed["reason"], failed["worst_loss"]) == ("loss_not_ruled_out", most_gain)
    assert (failed["low"], failed["high"]) == (-change.high, -change.low)
    assert trained.client.model_version(name, "production").version == STRONG
    assert promote(STRONG, WEAK, comparison, metric, max_loss=most_gain).version == WEAK


def test_a_negative_max_loss_demands_a_gain_in_the_main_metric(promote, comparison):
    assert failure(promote, WEAK, STRONG, comparison, None, max_loss=-5)["metric"] == "logloss"


def test_the_evaluation_must_have_compared_these_two_versions(trained, name, promote, comparison):
    other = trained.client.register_model(name, trained.train(rounds=2).id).version
    alone = trained.evaluate(trained.strong.id).id

    assert failure(promote, None, STRONG, comparison)["reason"] == "no_present_version"
    for old, new, evaluation in [
        (other, STRONG, comparison),
        (WEAK, other, comparison),
        (WEAK, STRONG, alone),
    ]:
        assert failure(promote, old, new, evaluation, max_loss=1)["reason"] == "other_models"
    repeated = failure(promote, STRONG, STRONG, comparison, words="already names version 2")
    assert repeated["reason"] == "other_models"
    for evaluation in ("job_unknown", trained.strong.id):
        assert failure(promote, WEAK, STRONG, evaluation)["reason"] == "no_report"
    misspelt = failure(promote, WEAK, STRONG, comparison, "loglos", words="mean 'logloss'")
    assert misspelt["reason"] == "unknown_metric"


def test_an_alias_that_moves_while_the_report_is_read_is_judged_again(
    trained, name, promote, comparison
):
    trained.client.set_alias(name, "production", WEAK)

    class Interrupted(Storage):
        def read(self, stored):
            trained.client.delete_alias(name, "production")
            return super().read(stored)

    storage = Interrupted(f"file://{trained.cluster.storage[1]}")
    spec = AliasSpec(version=STRONG, gate=GateSpec(evaluation=comparison))
    with pytest.raises(Conflict, match="nothing to compare with"):
        aliases.promote(
            database_of(trained.cluster), storage, OWNER, name, "production", spec, None
        )


def test_scores_on_training_rows_open_no_gate(trained, name, promote):
    leaking = trained.evaluate(f"model://{name}/2", f"model://{name}/1", trained.rows).id

    failed = failure(promote, WEAK, STRONG, leaking, words="was trained on")
    assert failed["reason"] == "eval_in_train"
    assert failed["worst_loss"] < 0


def test_a_threshold_that_the_version_lacks_or_a_missing_interval_opens_no_gate(trained, promote):
    one_class = put_frame(trained.cluster, numbers(seed=2).query("label == 1"))
    job = trained.evaluate(trained.strong.id, trained.weak.id, one_class, threshold=0.01)

    assert failure(promote, WEAK, STRONG, job.id, "recall")["reason"] == "other_threshold"
    assert failure(promote, WEAK, STRONG, job.id, "auc", max_loss=1)["reason"] == "no_interval"
    assert promote(WEAK, STRONG, job.id, "logloss").version == STRONG


def test_the_coverage_of_a_quantile_opens_no_gate(trained, name, promote):
    params = {"objective": "reg:quantileerror", "quantile_alpha": 0.9}
    job = trained.cluster.train(spec_for(trained.rows, "y", ranks=1, rounds=2, params=params))
    old, new = (trained.client.register_model(name, job.id) for _ in range(2))
    evaluation = trained.evaluate(new.uri, old.uri, trained.fresh).id

    failed = failure(promote, old.version, new.version, evaluation, "coverage@0.9", max_loss=1)
    assert failed["reason"] == "no_direction"
    assert promote(old.version, new.version, evaluation, "quantile").gate.worst_loss == 0
