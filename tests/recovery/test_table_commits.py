"""A job on a Delta or Iceberg table keeps to its snapshot, through commits and restarts."""

import secrets

import pyarrow as pa
import pytest

from tests.support.faults import assert_matches_reference, frozen, kill
from tests.support.jobs import children_of, wait_for
from tests.support.lakehouses import Delta, Iceberg
from tests.support.tables import (
    mixed,
    output_of,
    predict_spec,
    predictions_from,
    put_frame,
    spec_for,
    tune_spec,
)

pytestmark = pytest.mark.slow


def rows(seed, **more):
    frame = mixed(1000, seed).assign(id=range(seed * 1000, seed * 1000 + 1000), **more)
    return pa.Table.from_pandas(frame, preserve_index=False)


def delta_table(path):
    """Return a table that has been changed, its rows in order, and a way to change it again."""
    delta = Delta(path).write(rows(0), partition_by=["region"])
    delta.open().update({"x1": "x1 + 1"}, predicate="x2 > 0")
    delta.open().delete("x3 > 1")
    delta.write(rows(1, added=1.5), schema_mode="merge")
    dataset = delta.open().to_pyarrow_dataset()
    fragments = sorted(dataset.get_fragments(), key=lambda fragment: fragment.path)
    export = pa.concat_tables(each.to_table(schema=dataset.schema) for each in fragments)
    return delta.uri, "3", export, lambda: delta.write(rows(2, added=0.5), mode="overwrite")


def iceberg_table(path):
    iceberg = Iceberg.of(path, rows(0), {"region": "identity"})
    iceberg.table.overwrite(rows(3).slice(0, 100), "x2 > 0")
    iceberg.table.delete("x3 > 1")
    with iceberg.table.update_schema() as schema:
        schema.union_by_name(pa.schema({"added": pa.float64()}))
    export = iceberg.append(rows(1, added=1.5)).scan()
    return iceberg.uri, iceberg.version, export, lambda: iceberg.table.overwrite(rows(2, added=0.5))


@pytest.fixture(params=[delta_table, iceberg_table])
def table(request, cluster):
    uri, version, export, commit = request.param(cluster.data_root / secrets.token_hex(4))
    return uri, version, put_frame(cluster, export.to_pandas()), commit


def training(uri, rounds):
    # Sampling and holding out both go by row number, so another order would give another model.
    data = {"validation_fraction": 0.2, "exclude": ["y", "id"]}
    params = {"max_depth": 3, "subsample": 0.8}
    return spec_for(uri, rounds=rounds, params=params, data=data, checkpoint={"every_rounds": 20})


def test_a_killed_rank_and_a_commit_leave_the_model_as_that_of_an_export(cluster, table):
    uri, version, export, commit = table
    reference = cluster.train(training(export, 600))
    job = cluster.client.submit(training(uri, 600))
    job = wait_for(cluster, job, lambda _: any(cluster.client.checkpoints(job.id)), "a checkpoint")
    first, second = job.attempts[0].ranks
    with frozen(first.pid):
        commit()
        kill(second.pid)
        wait_for(cluster, job, lambda latest: latest.attempts[0].outcome, "the attempt ends")

    job = assert_matches_reference(cluster, job, reference, ["rank_lost", "succeeded"])
    (source,) = job.result.sources["train"]
    assert (source.uri, source.version) == (uri, version)
    repeated = cluster.train(training(source.model_dump(), 600))
    assert repeated.result.model.sha256 == reference.result.model.sha256


def test_sweeps_and_predictions_read_a_table_as_they_do_an_export(cluster, table):
    uri, version, export, _ = table
    sweep, reference = (
        cluster.train(
            tune_spec(training(each, 5), trials=2, space={"eta": {"uniform": [0.1, 0.5]}})
        )
        for each in (uri, export)
    )
    assert sweep.result.model.sha256 == reference.result.model.sha256
    trial = children_of(cluster, sweep)[0]
    assert trial.result.sources["train"][0].version == version

    where, data = [["region", "in", ["east", "west"]], ["x1", ">", 0]], {"keep": ["id", "region"]}
    job = cluster.train(predict_spec(trial, {"uri": uri, "where": where}, data=data))
    expected = predictions_from(cluster, trial, {"uri": export, "where": where}, data=data)
    assert len(expected) > 100 and output_of(cluster, job).equals(expected)
    assert job.result.sources["input"][0].version == version
    assert job.result.left_out["input"].rows == sum(trial.result.rows.values()) - len(expected)
