"""A sweep that a replica cannot read or advance is not failed for it, and holds up nothing else."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import exc, text

from boostyard_app.jobs import job_actions

ON_POSTGRES = pytest.mark.parametrize("stepped", ["postgres"], indirect=True)


def add_spec_field(stepped, sweep):
    stepped.change(sweep, spec=stepped.job(sweep).spec | {"patience": 3})


def reshape_record(stepped, sweep):
    stepped.record(sweep, rungs=[[2, 0.5]], note="\0")


@pytest.mark.parametrize("stepped", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("make_newer", [add_spec_field, reshape_record])
def test_a_newer_sweep_is_left_alone_but_can_be_listed_and_cancelled(stepped, make_newer):
    newer = stepped.add()
    stepped.step()
    (first,) = stepped.trials(newer)[0].job_ids
    stepped.train(first, 1)
    make_newer(stepped, newer)
    before, record, other = stepped.job(newer), stepped.record(newer), stepped.add()

    stepped.step()
    assert stepped.job(newer) == before
    assert [(each.state, each.job_ids) for each in stepped.trials(newer)] == [("running", [first])]
    assert len(stepped.trials(other)) == 1
    job_actions.cancel(stepped.db, newer)
    assert stepped.job(newer).state == stepped.job(first).state == "cancelled"
    assert stepped.record(newer) == record | {"state": "cancelled"}


def test_a_trial_in_an_unknown_state_is_not_taken_to_have_ended(stepped):
    sweep = stepped.add(trials=1)
    stepped.step()
    stepped.finish(stepped.trials(sweep)[0].job_ids[0])
    stepped.record(sweep, state="paused")
    stepped.step()
    assert (stepped.job(sweep).state, stepped.trials(sweep)[0].state) == ("running", "paused")


def test_a_newer_field_of_a_trial_survives_a_step(stepped):
    sweep = stepped.add()
    stepped.step()
    stepped.finish(stepped.record(sweep, bracket=3)["job_ids"][0])
    stepped.step()
    record = stepped.record(sweep)
    assert (len(record["job_ids"]), record.get("bracket")) == (2, 3)


def test_a_newer_sweep_that_nothing_advances_says_why_until_it_can_be_read(stepped):
    sweep = stepped.add()
    spec = stepped.job(sweep).spec
    add_spec_field(stepped, sweep)
    stepped.step()
    assert (stepped.job(sweep).state, stepped.job(sweep).reason) == ("queued", None)

    stepped.change(sweep, waiting_since=datetime.now(UTC) - timedelta(hours=1))
    stepped.step()
    reason = stepped.job(sweep).reason
    assert reason.code == "format_newer"
    assert "spec.patience" in reason.message

    stepped.change(sweep, spec=spec)
    stepped.step()
    assert (stepped.job(sweep).state, stepped.job(sweep).reason) == ("running", None)


@ON_POSTGRES
@pytest.mark.parametrize("error", ["lock_not_available", "raise_exception"])
def test_a_sweep_that_cannot_be_written_does_not_block_later_sweeps(stepped, error):
    troubled, other = stepped.add(), stepped.add()
    with stepped.db.write() as session:
        session.execute(
            text(
                f"CREATE FUNCTION refuse() RETURNS trigger AS 'BEGIN RAISE {error}; END' "
                "LANGUAGE plpgsql; CREATE TRIGGER refuse BEFORE UPDATE ON jobs FOR EACH ROW "
                f"WHEN (OLD.id = '{troubled}') EXECUTE FUNCTION refuse()"
            )
        )
    for _ in range(2):
        with suppress(exc.DBAPIError):
            stepped.step()
    assert (stepped.job(troubled).state, stepped.job(other).state) == ("queued", "running")

    with stepped.db.write() as session:
        session.execute(text("DROP TRIGGER refuse ON jobs"))
    stepped.step()
    assert stepped.job(troubled).state == "running"
