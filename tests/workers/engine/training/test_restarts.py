"""A restarted job ends with the same model as an uninterrupted job, or warns that it may not."""

from pathlib import Path

import numpy as np
import pytest

from boostyard import ApiError
from tests.support.faults import assert_matches_reference, kill, run_until_write_blocks
from tests.support.jobs import (
    ENDLESS,
    all_cpus_reserved,
    outcomes,
    wait_for,
    wait_for_round,
    warnings_of,
)
from tests.support.tables import booster_of, mixed, numbers, put_frame, spec_for
from tests.support.waiting import until

SAMPLED = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.8, "seed": 3}
EVERY_FIVE = {"every_rounds": 5, "keep": 3}


def stored_checkpoint(cluster, job, round, format="ubj"):
    return next(Path(cluster.storage[1]).glob(f"*/jobs/{job.id}/*/round-{round}/model.{format}"))


@pytest.mark.parametrize(
    ("label", "params", "more"),
    [
        ("label", {}, {}),
        ("label", SAMPLED, {}),
        ("y", SAMPLED | {"num_parallel_tree": 2, "grow_policy": "lossguide", "max_leaves": 9}, {}),
        ("y", SAMPLED, {"resources": {"external_memory": True}}),
        ("label", SAMPLED | {"tree_method": "approx"}, {}),
        ("y", SAMPLED | {"tree_method": "approx"}, {}),
        ("y", {"tree_method": "approx"}, {}),
        ("grade", SAMPLED | {"objective": "multi:softprob"}, {}),
        ("y", {"booster": "dart", "rate_drop": 0.3}, {}),
        ("grade", SAMPLED | {"lambdarank_pair_method": "mean"}, {"data": {"qid": "query"}}),
        ("y", SAMPLED | {"objective": "reg:absoluteerror"}, {"ranks": 1}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else value,
)
def test_a_killed_job_ends_with_the_same_model(embedded, device, ranks, label, params, more):
    frame = mixed(1500)
    frame = frame.assign(grade=np.digitize(frame.y, [-1, 1]), query=frame.index % 50)
    data = {"validation_fraction": 0.2, **more.get("data", {})}
    spec = spec_for(
        put_frame(embedded, frame),
        label,
        more.get("ranks", ranks),
        rounds=22,
        params=params | {"device": device},
        data=data,
        checkpoint=EVERY_FIVE,
        resources=more.get("resources", {}),
    )
    reference = embedded.train(spec)
    job = run_until_write_blocks(embedded, spec, "round-15", last_checkpoint=10)
    kill(job.attempts[0].ranks[-1].pid)

    job = assert_matches_reference(embedded, job, reference, ["rank_lost", "succeeded"])
    assert job.attempts[1].start_round == 10
    assert "restart_not_exact" not in warnings_of(job)


def test_early_stopping_remembers_a_best_round_from_before_the_restart(embedded):
    spec = spec_for(
        put_frame(embedded, mixed(500)),
        rounds=500,
        params=SAMPLED | {"eta": 0.8},
        data={"validation_fraction": 0.3},
        early_stopping={"rounds": 30},
        checkpoint=EVERY_FIVE,
    )
    reference = embedded.train(spec)
    assert reference.result.best_round < 20 < 30 < reference.progress.done < 500
    job = run_until_write_blocks(embedded, spec, "round-25", last_checkpoint=20)
    kill(job.attempts[0].ranks[0].pid)

    assert_matches_reference(embedded, job, reference, ["rank_lost", "succeeded"])


@pytest.mark.parametrize(("gate", "start_round"), [("round-12", 10), ("final", 12)])
def test_a_job_killed_just_after_its_last_round_ends_with_the_same_model(
    embedded, gate, start_round
):
    spec = spec_for(put_frame(embedded, mixed()), rounds=12, params=SAMPLED, checkpoint=EVERY_FIVE)
    reference = embedded.train(spec)
    job = run_until_write_blocks(embedded, spec, gate, start_round)
    wait_for(embedded, job, lambda latest: latest.progress.done == 12, "the last round")
    kill(job.attempts[0].ranks[0].pid)

    job = assert_matches_reference(embedded, job, reference, ["rank_lost", "succeeded"])
    assert job.attempts[1].start_round == start_round


@pytest.mark.parametrize(
    ("damage", "rounds", "start_round"),
    [("truncated", [10], 5), ("altered", [10], 5), ("removed", [5, 10], 0)],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(embedded, damage, rounds, start_round):
    spec = spec_for(put_frame(embedded, mixed()), rounds=22, params=SAMPLED, checkpoint=EVERY_FIVE)
    reference = embedded.train(spec)
    job = run_until_write_blocks(embedded, spec, "round-15", last_checkpoint=10)
    for round in rounds:
        path = stored_checkpoint(embedded, job, round, "json" if damage == "altered" else "ubj")
        content = path.read_bytes()
        path.write_bytes(content[:100] if damage == "truncated" else content.replace(b"1", b"2"))
        if damage == "removed":
            path.unlink()
    kill(job.attempts[0].ranks[1].pid)

    job = assert_matches_reference(embedded, job, reference, ["rank_lost", "succeeded"])
    assert job.attempts[1].start_round == start_round
    assert "round 10" in warnings_of(job)["checkpoint_damaged"]


def test_old_checkpoints_are_pruned_in_the_order_of_their_numbers(embedded):
    job = embedded.train(
        spec_for(
            put_frame(embedded, numbers()), rounds=101, checkpoint={"every_rounds": 9, "keep": 2}
        )
    )

    def stored():
        return {Path(key).parent.name for key in embedded.stored_keys() if f"jobs/{job.id}" in key}

    assert [each.round for each in embedded.client.checkpoints(job.id)] == [99, 101]
    until(lambda: stored() == {"round-99", "round-101", "final"}, "the others are removed")


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_a_restart_names_a_file_that_has_changed(embedded, ending):
    uri = put_frame(embedded, numbers(), ending)
    job = wait_for_round(embedded, embedded.client.submit(spec_for(uri, rounds=ENDLESS)))
    path = Path(uri.removeprefix("file://"))
    path.write_bytes(path.read_bytes().replace(b"1", b"2"))
    kill(job.attempts[0].ranks[0].pid)

    job = embedded.client.job(job.id, wait=60)
    assert outcomes(job) == ["rank_lost", "data_changed"]
    assert job.error.message.startswith(f"{uri} has changed")


@pytest.mark.parametrize(
    ("params", "cause"),
    [({"subsample": 0.5}, "rows are sampled"), ({"tree_method": "approx"}, "not 'hist'")],
)
def test_a_restart_that_cannot_be_exact_says_so(embedded, params, cause):
    uri = put_frame(embedded, numbers())
    spec = spec_for(uri, ranks=3, rounds=ENDLESS, params=params, resources={"min_ranks": 2})
    job = wait_for_round(embedded, embedded.client.submit(spec))
    urgent = embedded.client.submit(spec_for(uri, rounds=ENDLESS, priority=1))
    job = wait_for_round(embedded, job, attempt=2)
    for each in (job, urgent):
        embedded.client.cancel(each.id)

    assert "from 3 to 2" in warnings_of(job)["restart_not_exact"]
    assert cause in warnings_of(job)["restart_not_exact"]


def test_stop_succeeds_with_the_model_so_far(service):
    uri = put_frame(service, mixed())
    job = wait_for_round(service, service.client.submit(spec_for(uri, rounds=ENDLESS)), 5)
    service.client.stop(job.id)

    result = service.client.wait(job.id).result
    assert result.stop_reason == "stopped"
    assert result.rounds == service.client.metrics(job.id).rounds[-1]
    assert (
        result.model.sha256
        == service.train(spec_for(uri, rounds=result.rounds)).result.model.sha256
    )


def test_a_preempted_job_can_be_stopped_while_it_waits(embedded):
    uri = put_frame(embedded, numbers())
    job = embedded.client.submit(spec_for(uri, rounds=ENDLESS, priority=-1))
    wait_for_round(embedded, job)
    with all_cpus_reserved(embedded):
        never_ran = embedded.client.submit(spec_for(uri, priority=-1))
        with pytest.raises(ApiError, match="no model to keep"):
            embedded.client.stop(never_ran.id)
        embedded.client.cancel(never_ran.id)
        trained = embedded.client.stop(job.id).progress.done
        job = embedded.client.wait(job.id, timeout=60)

    assert booster_of(embedded, job).num_boosted_rounds() == job.result.rounds == trained


def test_a_resumed_job_succeeds_even_if_the_cancelled_original_is_deleted(embedded):
    spec = spec_for(
        put_frame(embedded, mixed(), "csv"), rounds=22, params=SAMPLED, checkpoint=EVERY_FIVE
    )
    reference = embedded.train(spec)
    original = run_until_write_blocks(embedded, spec, "round-15", last_checkpoint=10)
    with pytest.raises(ApiError, match="failed or cancelled"):
        embedded.client.resume(original.id)
    embedded.client.cancel(original.id)

    with all_cpus_reserved(embedded):
        job = embedded.client.resume(original.id)
        embedded.client.delete(original.id)
        until(
            lambda: not any(f"jobs/{original.id}" in key for key in embedded.stored_keys()),
            "it is gone",
        )

    job = assert_matches_reference(embedded, job, reference, ["succeeded"])
    assert (job.resumed_from, job.attempts[0].start_round) == (original.id, 10)
