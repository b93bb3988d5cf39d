"""An Iceberg table is read at one snapshot, with columns matched by id and no deleted rows."""

import gzip
import shutil
import sys
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, LongType

from boostyard.views import LeftOut, SourceVersion
from tests.support.lakehouses import Iceberg


def rows(*values):
    return {"x": list(values), "y": [value + 0.5 for value in values]}


@pytest.fixture
def iceberg(lake):
    return Iceberg.of(lake.root / "t", rows(0, 1, 2, 3))


def read(lake, iceberg, **source):
    return lake.prepare({"uri": iceberg.uri, **source}).columns()


def test_each_snapshot_has_its_own_rows_in_the_order_of_a_scan(lake, iceberg):
    first = iceberg.version
    iceberg.append(rows(4, 5)).table.delete("x == 1")
    iceberg.append(rows(6))

    newest = lake.prepare(iceberg.uri)
    assert newest.columns() == iceberg.scan().to_pydict()
    assert sorted(newest.columns()["x"]) == [0, 2, 3, 4, 5, 6]
    assert newest.plan.provenance.sources["train"] == [
        SourceVersion(uri=iceberg.uri, version=iceberg.version)
    ]
    assert all(part.file for part in newest.plan.sources["train"].parts)
    assert read(lake, iceberg, version=first) == rows(0, 1, 2, 3)


def test_a_table_of_format_version_1_is_read(lake):
    options = {"partition_by": {"x": "identity"}, "properties": {"format-version": "1"}}
    iceberg = Iceberg.of(lake.root / "t", rows(1, 2), **options).append(rows(3))
    iceberg.table.delete("x == 1")

    assert read(lake, iceberg) == rows(3, 2)


def test_columns_are_matched_by_id_and_the_recorded_source_repeats_the_job(lake):
    narrow = {"a": pa.array([1, 2], pa.int32()), "b": [3.0, 4.0], "y": [0.5, 1.5]}
    iceberg = Iceberg.of(lake.root / "t", narrow)
    before = lake.prepare(iceberg.uri)
    with iceberg.table.update_schema() as schema:
        schema.update_column("a", LongType()).delete_column("b")
    with iceberg.table.update_schema() as schema:
        schema.rename_column("a", "renamed").add_column("b", DoubleType())
    after = lake.prepare(iceberg.uri)

    assert after.columns() == {"renamed": [1, 2], "b": [None, None], "y": [0.5, 1.5]}
    assert read(lake, iceberg, where=[["renamed", ">", 1], ["b", "is null"]])["y"] == [1.5]
    iceberg.append({"renamed": [9], "y": [9.5], "b": [9.0]})
    for prepared in (before, after):
        (recorded,) = prepared.plan.provenance.sources["train"]
        repeated = lake.prepare(recorded.model_dump())
        assert repeated.columns() == prepared.columns()
        assert repeated.plan.provenance == prepared.plan.provenance


def test_a_column_added_with_a_default_has_it_in_older_files(lake, iceberg):
    def add_columns(metadata):
        field = {"required": False}
        metadata["schemas"][0]["fields"] += [
            field | {"id": 3, "name": "tier", "type": "string", "initial-default": "007"},
            field | {"id": 4, "name": "since", "type": "date", "initial-default": "1970-01-11"},
        ]
        metadata.update({"format-version": 3, "last-column-id": 4, "next-row-id": 0})

    iceberg.edit_metadata(add_columns)
    assert read(lake, iceberg) == rows(0, 1, 2, 3) | {"tier": ["007"] * 4, "since": [10] * 4}


def test_imported_files_are_read_by_name_mapping_and_partition(lake):
    iceberg = Iceberg.of(lake.root / "t", rows(1) | {"code": ["007"]}, {"code": "identity"})
    iceberg.table.add_files([lake.write("loose/a", rows(2) | {"code": ["008"]})])
    with iceberg.table.update_schema() as schema:
        schema.rename_column("x", "renamed")
    lake.write("loose/b", rows(3))
    iceberg.commit_file(lake.root / "loose/b", partition=Record("009"))

    expected = {"renamed": [3, 2, 1], "code": ["009", "008", "007"], "y": [3.5, 2.5, 1.5]}
    assert read(lake, iceberg) == expected
    iceberg.edit_metadata(lambda metadata: metadata["properties"].clear())
    assert "has no field ids, and its table has no name mapping" in lake.error_from(iceberg.uri)


def test_every_type_reads_as_in_a_parquet_export(lake):
    columns = {
        "code": ["50% a/b", "007"],
        "day": [date(2024, 1, 1), None],
        "at": [datetime(2024, 5, 6, 7, 8, 9, 123456, UTC), None],
        "clock": [time(9, 30), None],
        "price": [Decimal("1.50"), None],
        "flag": [True, False],
        "list": [[1.0, 2.0], None],
        "key": pa.array([uuid.UUID(int=1).bytes, None], pa.binary(16)),
        "struct": [{"a": 1}, None],
        "y": [0.5, 1.5],
    }
    by = dict.fromkeys(["code", "day", "at", "clock", "price", "flag"], "identity")
    iceberg = Iceberg.of(lake.root / "t", columns, by)
    sources = [iceberg.uri, lake.write("export", iceberg.scan())]

    table, export = (lake.prepare(uri, exclude=["key", "struct"]) for uri in sources)
    assert table.plan.columns == export.plan.columns
    assert table.columns() == export.columns()
    where = [[name, "is not null"] for name in columns]
    where += [["price", "==", 1.5], ["clock", "<", "10:00"], ["at", ">", "2024-05-06"]]
    assert lake.prepare({"uri": iceberg.uri, "where": where}, features=["flag"]).columns() == {
        "flag": [1],
        "y": [0.5],
    }


def test_position_deletes_and_deletion_vectors_leave_out_rows(lake, iceberg):
    second, first = iceberg.append(rows(4, 5, 6, 7)).data_paths()
    iceberg.delete_positions({first: [0], second: [1, 3]})
    iceberg.delete_positions({first: [2]})
    assert read(lake, iceberg) == rows(4, 6, 1, 3) == iceberg.scan().to_pydict()

    iceberg.delete_with_vector(first, [0, 1, 2])
    assert read(lake, iceberg) == rows(4, 6, 3) == iceberg.scan().to_pydict()
    filtered = lake.prepare({"uri": iceberg.uri, "where": [["x", ">", 4]]})
    assert filtered.columns() == rows(6)
    assert filtered.plan.provenance.left_out == {"train": LeftOut(rows=2)}
    assert read(lake, iceberg, version=iceberg.version) == rows(4, 5, 6, 7, 0, 1, 2, 3)


def test_deletes_that_are_older_than_the_data_do_not_apply(lake, iceberg):
    iceberg.delete_positions({iceberg.data_paths()[0]: [0]}, sequence_number=0)
    iceberg.commit_file(iceberg.path / "equal", content=2, sequence_number=1, equality_ids=[1])

    assert read(lake, iceberg) == rows(0, 1, 2, 3)


@pytest.mark.parametrize(
    ("fields", "feature"),
    [
        ({"content": 2, "equality_ids": [1]}, "equality deletes"),
        ({"file_format": "ORC"}, "ORC data files"),
        ({"file_format": "AVRO"}, "AVRO data files"),
        ({"content": 1, "file_format": "AVRO"}, "AVRO delete files"),
        ({"key_metadata": b"key"}, "encryption"),
    ],
)
def test_an_unsupported_file_is_refused_by_name(lake, iceberg, fields, feature):
    iceberg.commit_file(iceberg.path / "file", **fields)

    error = lake.error_from(iceberg.uri)
    assert error.startswith(f"unsupported_table_feature: The table t uses {feature},")


def test_unsupported_metadata_is_refused_by_name(lake, iceberg):
    variant = {"id": 3, "name": "v", "type": "variant", "required": False}
    for edit, feature in [
        (lambda metadata: metadata["schemas"][0]["fields"].append(variant), "type variant"),
        (lambda metadata: metadata["properties"].update({"encryption.key-id": "k"}), "encryption"),
        (lambda metadata: metadata.update({"format-version": 9}), "format version 9"),
    ]:
        iceberg.edit_metadata(edit)
        error = lake.error_from(iceberg.uri)
        assert error.startswith("unsupported_table_feature") and feature in error


@pytest.mark.parametrize("days", [10, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_filter_for_one_day_needs_only_that_days_file(lake, days):
    dates = [date(2022, 1, 1) + timedelta(number) for number in range(days)]
    iceberg = Iceberg.of(lake.root / "t", rows(*range(days)) | {"day": dates}, {"day": "identity"})
    for folder in (iceberg.path / "data").iterdir():
        if folder.name != "day=2022-01-06":
            shutil.rmtree(folder)

    for condition in (["day", "==", "2022-01-06"], ["x", "in", [5]]):
        prepared = lake.prepare({"uri": iceberg.uri, "where": [condition]}, exclude=["day"])
        assert prepared.columns() == rows(5)
        assert prepared.plan.provenance.left_out == {"train": LeftOut(rows=days - 1)}


def test_a_day_partition_rules_out_a_file_that_has_no_statistics(lake):
    last_moment = datetime(2024, 1, 2, 23, 59, 59, 999999, UTC)
    columns = rows(1) | {"at": [last_moment]}
    iceberg = Iceberg(lake.root / "t", pa.table(columns).schema)
    iceberg.table.append(pa.table(columns).schema.empty_table())
    with iceberg.table.update_spec() as spec:
        spec.add_field("at", "day")
    ids = [{"PARQUET:field_id": str(number)} for number in (1, 2, 3)]
    fields = map(pa.Field.with_metadata, pa.table(columns).schema, ids)
    pq.write_table(pa.table(columns, pa.schema(fields)), iceberg.path / "present")
    day = (last_moment.date() - date(1970, 1, 1)).days
    for name, offset in [("before", -1), ("present", 0), ("after", 1)]:
        iceberg.commit_file(iceberg.path / name, partition=Record(day + offset))

    where = [["at", ">=", last_moment.isoformat()], ["at", "<", "2024-01-03"]]
    assert read(lake, iceberg, where=where)["x"] == [1]


def test_no_file_outside_the_data_roots_is_read(lake, iceberg):
    def assert_refused(uri):
        assert lake.error_from(uri).startswith("data_not_allowed: The table")

    outside = Iceberg.of(lake.root.parent / "outside", rows(8, 9))
    shutil.copytree(outside.path, lake.root / "copy")
    assert_refused(lake.uri("copy"))

    importing = Iceberg.of(lake.root / "importing", rows(1))
    importing.commit_file(Path(outside.data_paths()[0].removeprefix("file://")), record_count=2)
    assert_refused(importing.uri)

    iceberg.delete_positions({iceberg.data_paths()[0]: [0]}, outside.path)
    assert_refused(iceberg.uri)


def test_a_module_that_the_tables_properties_name_is_not_imported(lake, iceberg, monkeypatch):
    lake.write("code/table_io.py", "class Io: pass")
    monkeypatch.syspath_prepend(lake.root / "code")
    iceberg.edit_metadata(lambda each: each["properties"].update({"py-io-impl": "table_io.Io"}))

    assert read(lake, iceberg) == rows(0, 1, 2, 3)
    assert "table_io" not in sys.modules


def test_the_current_metadata_file_is_found_or_asked_for(lake, iceberg):
    folder = iceberg.path / "metadata"
    iceberg.append(rows(4))
    _, old, new = sorted(folder.glob("*.metadata.json"))
    assert lake.prepare(old.as_uri()).columns() == rows(0, 1, 2, 3)

    shutil.copy(old, folder / f"00002-{uuid.uuid4()}.metadata.json")
    error = lake.error_from(iceberg.uri)
    assert error.startswith("table_format: Only its catalog knows") and new.name in error
    assert lake.prepare(new.as_uri()).columns() == rows(4, 0, 1, 2, 3)

    (folder / "version-hint.text").write_text(old.name.removesuffix(".metadata.json"))
    assert read(lake, iceberg) == rows(0, 1, 2, 3)
    (folder / "version-hint.text").write_text("9\n")
    assert "names no metadata file that exists" in lake.error_from(iceberg.uri)
    old.rename(folder / "v9.metadata.json")
    assert read(lake, iceberg) == rows(0, 1, 2, 3)
    (folder / "v10.gz.metadata.json").write_bytes(gzip.compress(new.read_bytes()))
    assert read(lake, iceberg) == rows(4, 0, 1, 2, 3)


def test_a_table_created_again_in_the_same_folder_is_not_mistaken_for_the_old(lake, iceberg):
    iceberg.append(rows(4))
    Iceberg.of(iceberg.path, rows(8, 9))

    assert lake.error_from(iceberg.uri).startswith("table_format: Only its catalog knows")


def test_a_snapshot_that_cannot_be_read_says_why(lake, iceberg):
    empty = Iceberg(lake.root / "empty", pa.table(rows(1)).schema)
    assert lake.error_from(empty.uri).startswith("empty_set: The Iceberg table empty has no snap")
    error = lake.error_from({"uri": iceberg.uri, "version": "1"})
    assert error.startswith("version_not_found") and f'is "{iceberg.version}"' in error

    shutil.rmtree(iceberg.path / "data")
    assert lake.error_from(iceberg.uri).startswith("file_not_found: This version of the table t")
    (manifest,) = (iceberg.path / "metadata").glob("*-m0.avro")
    manifest.write_bytes(manifest.read_bytes()[:-30])
    assert "-m0.avro cannot be read: ValueError: it is truncated" in lake.error_from(iceberg.uri)


def test_without_pyiceberg_the_job_says_what_to_install(lake, iceberg, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyiceberg", None)

    error = lake.error_from(iceberg.uri)
    assert error.startswith("missing_extra") and "Install boostyard[iceberg] on the" in error
