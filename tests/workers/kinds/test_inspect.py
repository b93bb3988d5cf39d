"""Inspect jobs, which list the columns that a train job would find."""

import pandas as pd
import pytest

from boostyard import ApiError, JobFailed
from tests.support.jobs import all_cpus_reserved
from tests.support.tables import numbers, put_frame
from tests.support.teams import new_member

FRAME = pd.DataFrame(
    {
        "Größe; cm": [1.5, 2.25, None, 4.5] * 10,
        "count": [1, 2, 3, 4] * 10,
        "zip": ["01234", "02345", "10115", "80331"] * 10,
        "day": pd.date_range("2024-01-01", periods=40),
        "Churn": ["Yes", "No"] * 20,
    }
)
TYPES = ["numbers", "whole numbers", "text", "dates", "text"]


def with_title(path):
    path.write_text(f"Exported on Monday\n\n{FRAME.to_csv(index=False)}")


WRITERS = {
    "semicolons.csv": lambda path: FRAME.to_csv(
        path, index=False, sep=";", decimal=",", encoding="utf-8-sig"
    ),
    "title.csv": with_title,
    "packed.csv.gz": lambda path: FRAME.to_csv(path, index=False),
    "table.parquet": lambda path: FRAME.to_parquet(path, index=False),
    "book.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "lines.jsonl": lambda path: FRAME.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
}


def inspected(cluster, source, **data):
    return cluster.train({"kind": "inspect", "data": {"input": source, **data}})


@pytest.mark.parametrize("name", WRITERS)
def test_the_columns_are_those_that_training_finds(embedded, tmp_path, name):
    WRITERS[name](tmp_path / name)

    result = inspected(embedded, tmp_path / name).result

    assert result.rows == len(FRAME)
    assert [(each.name, each.type) for each in result.columns] == [*zip(FRAME, TYPES, strict=True)]
    assert result.columns[-1].examples == ["Yes", "No"]
    data = {"train": tmp_path / name, "label": "Churn"}
    features = embedded.train({"data": data, "num_boost_round": 1}).result.features
    assert [each.name for each in features] == list(FRAME)[:-1]
    assert [each.type for each in features] == ["number", "number", "category", "time"]


def test_inspecting_does_not_wait_for_free_cpus(service):
    uri = put_frame(service, numbers(20))
    with all_cpus_reserved(service):
        job = inspected(service, {"uri": uri, "where": [["label", "==", 1]]}, exclude=["y"])

    assert job.result.rows == job.progress.done == 20 - job.result.left_out["input"].rows
    assert "y" not in [column.name for column in job.result.columns]
    assert [event.state for event in service.client.events(job.id)] == ["preparing", "succeeded"]


def test_odd_columns_are_listed_without_failing_the_job(embedded):
    odd = {"nested": [{"a": 1}], "vector": [[1.0, 2.0]], "none": [None], "long": ["x" * 99]}
    columns = inspected(embedded, put_frame(embedded, pd.DataFrame(odd))).result.columns

    assert [each.type for each in columns] == [None, "vectors", "nothing", "text"]
    assert [each.examples for each in columns] == [[], [], [], ["x" * 39 + "…"]]


def test_mistakes_are_explained(embedded):
    uri = put_frame(embedded, numbers(5))
    with pytest.raises(JobFailed, match=r"no column 'lable'\. Did you mean 'label'"):
        inspected(embedded, uri, exclude=["lable"])
    with pytest.raises(ApiError, match=r"resources\.ranks: .* only pool applies"):
        embedded.client.submit(
            {"kind": "inspect", "data": {"input": uri}, "resources": {"ranks": 2}}
        )


def test_the_command_prints_a_table(embedded, tmp_path):
    FRAME.to_csv(tmp_path / "churn.csv", index=False)

    done = embedded.run("inspect", tmp_path / "churn.csv", "--url", embedded.url)

    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert lines[0] == "40 rows and 5 columns."
    assert lines[-1].split() == ["Churn", "text", "Yes", "|", "No"]


def test_webhooks_are_not_told_of_inspect_jobs(closed):
    admin = new_member(closed, "admin")
    client, spec = admin.client, admin.small_spec(rounds=1)
    webhook = client.create_webhook(closed.receiver.url, ["job.succeeded", "job.failed"])
    data = {"input": spec["data"]["train"]}

    client.wait(client.submit({"kind": "inspect", "data": data}).id)
    with pytest.raises(JobFailed, match="no column"):
        client.wait(client.submit({"kind": "inspect", "data": data | {"exclude": ["?"]}}).id)
    assert not list(client.deliveries(webhook.id))

    client.wait(client.submit(spec).id)
    assert len(list(client.deliveries(webhook.id))) == 1
    client.delete_webhook(webhook.id)
