"""Tables in an object store, whose metadata may name the store as Hadoop does."""

import secrets
from pathlib import Path

import pytest
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

from boostyard import DataSpec
from boostyard_app.common.locations import parse
from boostyard_app.common.messages import Inputs
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.lakehouse.table_files import TableFiles
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store
from tests.app.storage.conftest import use_variables  # noqa: F401
from tests.support.lakehouses import Delta, Iceberg, delta_field, delta_metadata, delta_protocol
from tests.support.planning import plan_data
from tests.workers.data.conftest import Prepared


class Mirror(PyArrowFileIO):
    """Keeps the files of a remote Iceberg table in a local folder, for the test to upload."""

    def new_input(self, location):
        path = location.replace(self.properties["remote"], self.properties["local"])
        return PyArrowFile(location, path, self.fs_by_scheme("file", None))

    new_output = new_input


class Remote:
    """A data root on `server`, with a table `t` that the test builds in the local folder `path`."""

    def __init__(self, server, folder):
        self.server, self.root = server, f"{server.bucket}/{secrets.token_hex(4)}"
        self.path, self.uri = folder / "t", server.uri(f"{self.root}/t")
        self.hadoop_uri = self.uri.replace("s3:", "s3a:").replace("abfss:", "abfs:")

    def read(self):
        """Upload the table, and return its columns."""
        folder = self.path.parent
        for path in filter(Path.is_file, self.path.rglob("*")):
            self.server.write(f"{self.root}/{path.relative_to(folder)}", path.read_bytes())
        store = Store((folder / "objects").as_uri(), outage_seconds=30)
        inputs = Inputs(data_roots=[self.server.uri(self.root)], uploads={})
        sources = InputFiles(store, inputs, folder / "sources")
        context = PrepareContext(sources, "plan", folder / "scratch", lambda *_: None)
        plan, _ = plan_data(DataSpec(train=self.uri, label="y"), {}, context)
        return Prepared(plan, sources, {}).columns()


@pytest.fixture(params=["s3", "gcs", "azurite"])
def remote(request, use_variables, tmp_path):  # noqa: F811
    server = request.getfixturevalue(request.param)
    use_variables(server.environment)
    return Remote(server, tmp_path)


@pytest.mark.slow
def test_a_remote_delta_table(remote):
    delta = Delta(remote.path)
    first = delta.add("p=5%25/a", {"y": [0.5, 1.5, 2.5]}, {"p": "5%"})
    first["add"]["path"] = "p=5%2525/a"
    second = delta.add("b", {"y": [3.5]}, {"p": "007"})["add"] | {"path": f"{remote.hadoop_uri}/b"}
    fields = delta_field("p", "string"), delta_field("y", "double")
    metadata = delta_metadata(*fields, partition_by=["p"])
    delta.commit(delta_protocol("deletionVectors"), metadata, first, {"add": second})
    delta.delete_rows(first, [1])
    columns = remote.read()
    assert sorted(zip(columns["y"], columns["p"], strict=True)) == [
        (0.5, "5%"),
        (2.5, "5%"),
        (3.5, "007"),
    ]

    remote.server.write(f"{remote.root}-private/b", (delta.path / "b").read_bytes())
    delta.commit({"add": second | {"path": f"../../../{remote.root}-private/b"}})
    with pytest.raises(DataError, match="-private/b, which is not in the data roots"):
        remote.read()


@pytest.mark.slow
def test_a_remote_iceberg_table(remote):
    mirror = {
        "py-io-impl": f"{__name__}.Mirror",
        "remote": remote.hadoop_uri,
        "local": str(remote.path),
    }
    columns = {"p": ["5% a/b"] * 2, "y": [0.5, 1.5]}
    Iceberg.of(remote.path, columns, {"p": "identity"}, location=remote.hadoop_uri, **mirror)

    assert remote.read() == columns


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        ("a/b%20c", "s3://lake/t/a/b%20c"),
        ("s3n://other/a", "s3://other/a"),
        ("gcs://other/a", "gs://other/a"),
        ("file:/lake/5%", "file:///lake/5%25"),
        ("/lake/a", "file:///lake/a"),
    ],
)
def test_a_path_in_metadata_becomes_a_uri(path, uri):
    assert TableFiles(None, "s3://lake/t", parse("s3://lake/t")).uri_of(path) == uri
