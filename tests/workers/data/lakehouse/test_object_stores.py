"""Tables in an object store, whose metadata may name the store as Hadoop does."""

import secrets

import pytest

from boostyard import DataSpec
from boostyard_app.common.locations import parse
from boostyard_app.common.messages import Inputs
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.lakehouse.table_files import TableFiles
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.planning.planner import plan_data
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store
from tests.support.lakehouses import Delta, Iceberg, delta_field, delta_metadata, delta_protocol
from tests.workers.data.conftest import Prepared


@pytest.fixture
def root(s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    return f"{s3.bucket}/{secrets.token_hex(4)}"


def read(root, folder):
    """Return the columns of the table `t` in the data root `root`."""
    store = Store((folder / "objects").as_uri(), outage_seconds=30)
    sources = InputFiles(store, Inputs(data_roots=[f"s3://{root}"], uploads={}), folder / "sources")
    context = PrepareContext(sources, "plan", folder / "scratch", lambda *_: None)
    plan, _ = plan_data(DataSpec(train=f"s3://{root}/t", label="y"), {}, context)
    return Prepared(plan, sources, {}).columns()


def test_a_delta_table_on_s3(s3, root, tmp_path):
    def upload():
        for path in filter(lambda path: path.is_file(), delta.path.rglob("*")):
            s3.write(f"{root}/{path.relative_to(tmp_path)}", path.read_bytes())

    delta = Delta(tmp_path / "t")
    first = delta.add("p=5%25/a", {"y": [0.5, 1.5, 2.5]}, {"p": "5%"})
    first["add"]["path"] = "p=5%2525/a"
    second = delta.add("b", {"y": [3.5]}, {"p": "007"})["add"] | {"path": f"s3a://{root}/t/b"}
    fields = delta_field("p", "string"), delta_field("y", "double")
    metadata = delta_metadata(*fields, partition_by=["p"])
    delta.commit(delta_protocol("deletionVectors"), metadata, first, {"add": second})
    delta.delete_rows(first, [1])
    upload()
    assert read(root, tmp_path) == {"p": ["5%", "5%", "007"], "y": [0.5, 2.5, 3.5]}

    s3.write(f"{root}-private/b", (delta.path / "b").read_bytes())
    delta.commit({"add": second | {"path": f"../../../{root}-private/b"}})
    upload()
    with pytest.raises(DataError, match="-private/b, which is not in the data roots"):
        read(root, tmp_path)


def test_an_iceberg_table_on_s3(s3, root, tmp_path):
    options = {"s3.endpoint": s3.environment["AWS_ENDPOINT_URL"], "s3.region": "us-east-1"}
    columns = {"p": ["5% a/b"] * 3, "y": [0.5, 1.5, 2.5]}
    iceberg = Iceberg.of(None, columns, {"p": "identity"}, location=f"s3a://{root}/t", **options)
    iceberg.table.delete("y == 1.5")

    assert read(root, tmp_path) == {"p": ["5% a/b"] * 2, "y": [0.5, 2.5]}


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        ("a/b%20c", "s3://lake/t/a/b%20c"),
        ("s3n://other/a", "s3://other/a"),
        ("gcs://other/a", "gs://other/a"),
        ("abfs://c@account.dfs.core.windows.net/a", "abfss://c@account.dfs.core.windows.net/a"),
        ("wasbs://c@account.blob.core.windows.net/a", "abfss://c@account.dfs.core.windows.net/a"),
        ("file:/lake/5%", "file:///lake/5%25"),
        ("/lake/a", "file:///lake/a"),
    ],
)
def test_a_path_in_metadata_becomes_a_uri(path, uri):
    assert TableFiles(None, "s3://lake/t", parse("s3://lake/t")).uri_of(path) == uri
