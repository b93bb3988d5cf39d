"""A Delta table is read at one version, with the table's columns and without its deleted rows."""

import json
import shutil
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from boostyard.views import LeftOut, SourceVersion
from boostyard_workers.data.formats.tables import Table
from tests.support.lakehouses import Delta, delta_field, delta_metadata, delta_protocol

X_AND_Y = delta_field("x", "long"), delta_field("y", "double")


def rows(*values):
    return {"x": list(values), "y": [value + 0.5 for value in values]}


@pytest.fixture
def delta(lake):
    return Delta(lake.root / "t")


@pytest.fixture
def outside(lake):
    (folder := lake.root.parent / "outside").mkdir()
    return folder


def read(lake, delta, **source):
    return lake.prepare({"uri": delta.uri, **source}).columns()


def test_each_version_has_its_own_rows_and_columns(lake, delta):
    delta.write(rows(1, 2, 3)).open().delete("x = 2")
    delta.open().update({"y": "9.5"}, predicate="x = 3")
    delta.write(rows(4) | {"z": ["new"]}, schema_mode="merge")

    newest = lake.prepare(delta.uri)
    assert sorted(zip(*newest.columns().values(), strict=True)) == [
        (1, None, 1.5),
        (3, None, 9.5),
        (4, "new", 4.5),
    ]
    assert newest.plan.provenance.sources == {"train": [SourceVersion(uri=delta.uri, version="3")]}
    assert all(part.file for part in newest.plan.sources["train"].parts)
    assert read(lake, delta, version="0") == rows(1, 2, 3)
    assert read(lake, delta, version=1) == rows(1, 3)


def test_files_are_read_in_order_of_path_and_later_commits_change_nothing(lake, delta):
    b, a = delta.add("b", rows(3, 4)), delta.add("a", rows(1, 2))
    delta.commit(delta_protocol("deletionVectors"), delta_metadata(*X_AND_Y), b).commit(a)
    prepared = lake.prepare(delta.uri)
    delta.delete_rows(a, [0])

    assert prepared.columns() == rows(1, 2, 3, 4)


def test_partition_columns_keep_the_tables_types_and_order(lake, delta):
    moment = datetime(2024, 5, 6, 7, 8, 9, 123456, UTC)
    columns = {
        "code": ["007", "50% a/b", None],
        "x": [1, 2, 3],
        "day": [date(2024, 1, 1), None, date(1969, 1, 1)],
        "at": [moment, moment, None],
        "price": [Decimal("1.50"), Decimal("2.25"), None],
        "flag": [True, False, None],
        "y": [0.5, 1.5, 2.5],
    }
    delta.write(columns, partition_by=["code", "day", "at", "price", "flag"])

    table, export = lake.prepare(delta.uri), lake.prepare(lake.write("export", columns))
    assert table.plan.columns == export.plan.columns
    assert table.columns() == export.columns()


@pytest.mark.parametrize("storage", ["i", "u", "p"])
def test_deletion_vectors_leave_out_rows_that_where_does_not_count(lake, delta, storage):
    add = delta.add("a", rows(*range(10)))
    delta.commit(delta_protocol("deletionVectors"), delta_metadata(*X_AND_Y), add)
    add = delta.delete_rows(add, [1], storage, delta.path)
    delta.delete_rows(add, [1, 3, 4, 5, 9], storage, delta.path)

    assert read(lake, delta) == rows(0, 2, 6, 7, 8) == delta.scan().sort_by("x").to_pydict()
    assert read(lake, delta, version="1") == rows(0, *range(2, 10))
    filtered = lake.prepare({"uri": delta.uri, "where": [["x", ">", 2]]})
    assert filtered.columns() == rows(6, 7, 8)
    assert filtered.plan.provenance.left_out == {"train": LeftOut(rows=2)}


def test_a_damaged_or_misplaced_deletion_vector_is_refused(lake, delta):
    add = delta.add("a", rows(1, 2))
    delta.commit(delta_protocol("deletionVectors"), delta_metadata(*X_AND_Y), add)
    delta.delete_rows(add, [2])
    assert "that its row 3 is deleted" in lake.error_from(delta.uri)

    (vector,) = delta.path.glob("ab/*.bin")
    vector.write_bytes(vector.read_bytes()[:-6] + b"\x01\x00" + vector.read_bytes()[-4:])
    assert "checksum is wrong" in lake.error_from(delta.uri)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_follow_renames_and_are_empty_when_added_again(lake, delta, mode):
    def field(name, number, field_type="double"):
        mapping = {"id": number, "physicalName": f"col-{number}"}
        return delta_field(
            name, field_type, {f"delta.columnMapping.{k}": mapping[k] for k in mapping}
        )

    def metadata(*fields):
        mapping = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "9"}
        fields = [*fields, field("p", 4, "string"), field("y", 3)]
        return delta_metadata(*fields, partition_by=["p"], configuration=mapping)

    prefix = "col" if mode == "name" else "other"
    stored = pa.schema(
        pa.field(f"{prefix}-{n}", pa.float64(), metadata={"PARQUET:field_id": str(n)})
        for n in (1, 2, 3)
    )
    columns = pa.table([[1.0, 2.0], [3.0, 4.0], [0.5, 1.5]], schema=stored)
    add = delta.add("a", columns, {"col-4": "01"})
    delta.commit(delta_protocol("columnMapping"), metadata(field("a", 1), field("b", 2)), add)
    delta.commit(metadata(field("a", 5), field("c", 2)))

    rest = {"p": ["01", "01"], "y": [0.5, 1.5]}
    assert read(lake, delta, version="0") == {"a": [1, 2], "b": [3, 4], **rest}
    assert read(lake, delta) == {"a": [None, None], "c": [3, 4], **rest}
    where = [["c", ">", 3], ["p", "==", "01"], ["a", "is null"]]
    assert read(lake, delta, where=where)["y"] == [1.5]


def test_widened_types_and_names_in_another_case_are_read(lake, delta):
    changes = {"delta.typeChanges": [{"fromType": "float", "toType": "double"}]}
    fields = delta_field("x", "double", changes), delta_field("y", "double")
    narrow = {"X": pa.array([0.1, 0.1], pa.float32()), "y": pa.array([1, 2], pa.int8())}
    add = delta.add("a", narrow, minValues={"x": 0.1}, maxValues={"x": 0.1})
    delta.commit(delta_protocol("typeWidening"), delta_metadata(*fields), add)

    # As a double, the float nearest to 0.1 is above 0.1.
    assert read(lake, delta, where=[["x", ">", 0.1]]) == {"x": [0.1, 0.1], "y": [1, 2]}


def test_nested_fields_are_mapped_too(lake, delta):
    columns = {
        "struct": [{"a": 1, "b": "one"}, None, {"a": None, "b": "three"}],
        "list": [[{"c": 1.0}], None, [{"c": 2.0}, None]],
        "map": pa.array(
            [[("k", {"d": 1})], None, [("l", {"d": 2})]],
            pa.map_(pa.string(), pa.struct({"d": pa.int64()})),
        ),
        "x": [1, 2, 3],
        "y": [0.5, 1.5, 2.5],
    }
    delta.write(columns, configuration={"delta.columnMapping.mode": "name"})
    prepared = lake.prepare(delta.uri, features=["x"])

    (file,) = prepared.plan.sources["train"].files
    (batch,) = Table(prepared.sources, file).raw(list(columns))
    assert pa.table(batch.arrays) == pa.table(columns)


@pytest.mark.parametrize(
    ("feature", "field_type"), [("variantType", "variant"), ("timestampNtz", "void")]
)
def test_a_column_that_cannot_be_a_feature_can_be_excluded(lake, delta, feature, field_type):
    metadata = delta_metadata(*X_AND_Y, delta_field("v", field_type))
    delta.commit(delta_protocol(feature), metadata, delta.add("a", rows(1, 2)))

    assert lake.prepare(delta.uri, exclude=["v"]).columns() == rows(1, 2)


def test_a_spark_vector_column_becomes_features(lake, delta):
    def array(element):
        return {"type": "array", "elementType": element, "containsNull": False}

    parts = {
        "type": "byte",
        "size": "integer",
        "indices": array("integer"),
        "values": array("double"),
    }
    struct = {"type": "struct", "fields": [delta_field(*part) for part in parts.items()]}
    vector = {"type": "udt", "class": "org.apache.spark.ml.linalg.VectorUDT", "sqlType": struct}
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0]}
    sparse = {"type": 0, "size": 2, "indices": [1], "values": [3.0]}
    add = delta.add("a", {"v": [dense, None, sparse], "y": [0.5, 1.5, 2.5]})
    delta.commit(delta_protocol(), delta_metadata(delta_field("v", vector), X_AND_Y[1]), add)

    expected = {"v_0": [1, None, 0], "v_1": [2, None, 3], "y": [0.5, 1.5, 2.5]}
    assert read(lake, delta) == expected


@pytest.mark.parametrize("is_partitioned", [True, False])
def test_a_filter_for_one_day_of_a_thousand_needs_only_that_days_file(lake, delta, is_partitioned):
    days = [str(date(2022, 1, 1) + timedelta(number)) for number in range(1000)]
    template = delta.add(days[500], rows(1, 2) | {"day": [date.fromisoformat(days[500])] * 2})[
        "add"
    ]
    # The other days' files are in the log, but were never written.
    adds = [
        template | {"path": day, "partitionValues": {"day": day}}
        if is_partitioned
        else template
        | {
            "path": day,
            "stats": json.dumps(
                {"numRecords": 2, "minValues": {"day": day}, "maxValues": {"day": day}}
            ),
        }
        for day in days
    ]
    metadata = delta_metadata(
        *X_AND_Y, delta_field("day", "date"), partition_by=["day"] * is_partitioned
    )
    delta.commit(delta_protocol(), metadata, *({"add": add} for add in adds))

    prepared = lake.prepare(
        {"uri": delta.uri, "where": [["day", "==", days[500]]]}, exclude=["day"]
    )
    assert prepared.columns() == rows(1, 2)
    assert prepared.plan.provenance.left_out == {"train": LeftOut(rows=1998)}


def test_rounded_statistics_rule_out_no_matching_row(lake, delta):
    big = Decimal("12345678901234567890.25")
    columns = {
        "at": [datetime(2024, 1, 1, 0, 0, 0, 999, UTC)] * 2,
        "text": ["a" * 100 + "z"] * 2,
        "big": [big, big],
        "x": [1.0, float("nan")],
        "y": [0.5, 1.5],
    }
    delta.write(columns)

    for condition, expected in [
        (["at", ">", "2024-01-01T00:00:00.000500"], [0.5, 1.5]),
        (["text", "==", "a" * 100 + "z"], [0.5, 1.5]),
        (["big", ">", 12345678901234567890], [0.5, 1.5]),
        (["big", "<", 12345678901234567891], [0.5, 1.5]),
        (["x", "is null"], [1.5]),
    ]:
        assert read(lake, delta, where=[condition])["y"] == expected


def test_a_bad_filter_is_named_even_if_no_file_is_opened(lake, delta):
    delta.write(rows(1, 2) | {"code": ["007", "008"]}, partition_by=["code"])

    def error(*where):
        return lake.error_from({"uri": delta.uri, "where": [["x", ">", 9], *where]})

    assert error(["code", "==", 7]).startswith("bad_filter: where tests the column 'code'")
    assert error(["cod", "==", "007"]).startswith("column_not_found: where names 'cod'")
    assert "left out 2 rows" in error()


def test_checkpoints_stand_in_for_commits_that_were_cleaned_up(lake, delta):
    delta.write(rows(1, 2)).write(rows(3, 4), mode="overwrite").open().create_checkpoint()
    delta.open().delete("x = 9 or x = 3")
    for version in (0, 1):
        (delta.log / f"{version:020}.json").unlink()
    # A checkpoint that is still being written lacks some of its parts.
    (delta.log / f"{2:020}.checkpoint.{1:010}.{2:010}.parquet").write_bytes(b"PAR1")

    assert read(lake, delta) == rows(4)
    assert read(lake, delta, version="1") == rows(3, 4)
    assert "no longer describes version 0" in lake.error_from({"uri": delta.uri, "version": "0"})

    whole = delta.log / f"{1:020}.checkpoint.parquet"
    actions = pq.read_table(whole)
    for number, part in enumerate([actions[:1], actions[1:]], 1):
        pq.write_table(part, delta.log / f"{1:020}.checkpoint.{number:010}.{2:010}.parquet")
    whole.unlink()
    assert read(lake, delta, version="1") == rows(3, 4)


def test_a_checkpoints_sidecars_are_read_only_from_the_log(lake, delta, outside):
    delta.write(rows(1, 2)).open().create_checkpoint()
    adds = pq.read_table(delta.log / f"{0:020}.checkpoint.parquet", columns=["add"]).drop_null()
    shutil.rmtree(delta.log)
    (delta.log / "_sidecars").mkdir(parents=True)
    for folder in (delta.log / "_sidecars", outside):
        pq.write_table(adds, folder / "s.parquet")

    def write_checkpoint(path):
        size = (outside / "s.parquet").stat().st_size
        sidecar = {"sidecar": {"path": path, "sizeInBytes": size, "modificationTime": 0}}
        actions = [{"checkpointMetadata": {"version": 0}}, delta_protocol("v2Checkpoint")]
        lines = map(json.dumps, [*actions, delta_metadata(*X_AND_Y), sidecar])
        name = f"{0:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json"
        (delta.log / name).write_text("\n".join(lines))

    write_checkpoint("s.parquet")
    assert read(lake, delta) == rows(1, 2)
    for path in [(outside / "s.parquet").as_uri(), "../../../../outside/s.parquet"]:
        write_checkpoint(path)
        assert lake.error_from(delta.uri).startswith("data_not_allowed: The table t refers to")


def test_no_file_outside_the_data_roots_is_read(lake, delta, outside):
    add = delta.add("a", rows(1, 2))
    delta.commit(delta_protocol("deletionVectors"), delta_metadata(*X_AND_Y), add)
    shutil.copy(delta.path / "a", outside / "a")
    (delta.path / "link").symlink_to(outside / "a")
    paths = [(outside / "a").as_uri(), f"file:{outside}/a", "../../outside/a", "link"]
    for path in [*paths, "%2E%2E/%2E%2E/outside/a", f"{outside}/a", "../../outside/absent"]:
        delta.commit({"add": add["add"] | {"path": path}})
        assert lake.error_from(delta.uri).startswith("data_not_allowed: The table t refers to")
        (delta.log / f"{1:020}.json").unlink()

    delta.delete_rows(add, [0], "p", outside)
    assert lake.error_from(delta.uri).startswith("data_not_allowed: The table t refers to")
    (delta.log / f"{1:020}.json").rename(outside / "commit")
    (delta.log / f"{1:020}.json").symlink_to(outside / "commit")
    assert "01.json, which is not in the data roots" in lake.error_from(delta.uri)


def test_a_shallow_clone_reads_the_originals_files_within_the_roots(lake, delta):
    original = Delta(lake.root / "the original")
    add = original.add("a", rows(1, 2))["add"] | {"path": f"{original.uri}/a"}
    delta.commit(delta_protocol(), delta_metadata(*X_AND_Y), {"add": add})

    assert read(lake, delta) == rows(1, 2)


@pytest.mark.parametrize("feature", ["catalogManaged", "somethingNew"])
def test_an_unsupported_feature_is_refused_by_name(lake, delta, feature):
    delta.write(rows(1, 2)).commit(delta_protocol(feature))

    error = lake.error_from(delta.uri)
    assert error.startswith(
        f"unsupported_table_feature: The table t uses the Delta feature '{feature}'"
    )
    assert read(lake, delta, version="0") == rows(1, 2)


def test_a_version_that_cannot_be_read_says_why(lake, delta):
    def error(version=None):
        return lake.error_from({"uri": delta.uri, "version": version})

    delta.log.mkdir(parents=True)
    assert error() == "empty_set: The Delta table t has no commit yet."
    delta.commit(delta_protocol(), delta_metadata(*X_AND_Y))
    assert error() == "empty_set: The table t has no rows at version 0."
    old = delta.add("old", rows(1, 2))
    delta.commit(old).commit({"remove": old["add"]}, delta.add("new", rows(3, 4)))
    (delta.path / "old").unlink()

    assert error("3") == "version_not_found: The Delta table t has no version 3. Its newest is 2."
    assert error("-1").startswith("version_not_found")
    assert error("1").startswith("file_not_found: This version of the table t needs t/old, which")
    delta.add("new", rows(5))
    assert "has 1 rows, but its table's metadata records 2" in error()
    (delta.log / f"{2:020}.json").write_text('{"add": {"path": ')
    assert error().startswith("unreadable_file: The log of the Delta table t cannot be read")
    (delta.log / f"{1:020}.json").unlink()
    assert "it lacks the commit 1" in error()


def test_two_sources_of_one_table_get_the_same_version(lake, delta, monkeypatch):
    from boostyard_workers.data.lakehouse import delta as reader

    read_snapshot = reader.read_snapshot

    def read_and_then_commit(*arguments):
        snapshot = read_snapshot(*arguments)
        delta.write(rows(7, 8))
        return snapshot

    delta.write(rows(1, 2, 3, 4))
    monkeypatch.setattr(reader, "read_snapshot", read_and_then_commit)
    later = {"uri": f"{delta.uri}/", "where": [["x", ">", 2]]}
    prepared = lake.prepare({"uri": delta.uri, "where": [["x", "<=", 2]]}, evals={"later": later})

    assert (prepared.columns(), prepared.columns("later")) == (rows(1, 2), rows(3, 4))
    assert prepared.plan.provenance.sources["later"] == [
        SourceVersion(uri=later["uri"], version="0")
    ]
    assert prepared.warnings == {}


def test_without_deltalake_the_job_says_what_to_install(lake, delta, monkeypatch):
    prepared = lake.prepare(delta.write(rows(1, 2)).uri)
    monkeypatch.setitem(sys.modules, "deltalake", None)

    error = lake.error_from(delta.uri)
    assert error.startswith("missing_extra") and "Install boostyard[delta] on the workers" in error
    assert prepared.columns() == rows(1, 2)


def test_only_a_tables_own_folder_is_read_as_a_table(lake, delta):
    delta.commit(delta_protocol(), delta_metadata(*X_AND_Y), delta.add("e8/a", rows(1, 2)))

    for uri in [
        f"{delta.uri}/e8",
        f"{delta.uri}/_delta_log",
        f"{delta.uri}/*/a",
        lake.root.as_uri(),
    ]:
        error = lake.error_from(uri)
        assert error.startswith("table_format: t holds a Delta table") and "Give t as" in error
    assert lake.prepare(f"{delta.uri}/e8/a").columns() == rows(1, 2)
    error = lake.error_from({"uri": f"{delta.uri}/e8/a", "version": "0"})
    assert error.startswith("version_not_found: t/e8/a is not a Delta or Iceberg table")
    assert lake.error_from({"uri": delta.uri, "sheet": "a"}).startswith("sheet_not_found")
