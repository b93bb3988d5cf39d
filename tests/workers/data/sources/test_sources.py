"""Finding and reading input files: folders, globs, lists, S3 listings and LIBSVM."""

import io
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.jobs import failure_of
from tests.support.tables import spec_for


def part(*values):
    return {"a": list(values), "y": [value + 0.5 for value in values]}


def test_a_spark_folder_is_read_with_its_partitions_and_without_its_markers(lake, capsys):
    lake.write("t/day=2024-01-25/town=New%20York/n=2/part-0.snappy.parquet", part(1, 2))
    lake.write("t/day=2024-01-25/town=New%20York/n=2/.part-0.snappy.parquet.crc", "crc")
    lake.write("t/day=2024-01-26/town=__HIVE_DEFAULT_PARTITION__/n=10/000000_0", part(3))
    lake.write("t/day=2024-01-26/town=x/n=1/no-rows.parquet", pa.table(part(9)).slice(0, 0))
    for ignored in ("_SUCCESS", "empty", "_temporary/0/part", ".staging/part"):
        lake.write(f"t/{ignored}", part(9) if "/" in ignored else "")

    prepared = lake.prepare(lake.uri("t/"))
    assert prepared.columns() == part(1, 2, 3) | {
        "day": [19747, 19747, 19748],
        "town": ["New York", "New York", None],
        "n": [2, 2, 10],
    }
    assert len(prepared.plan.sources["train"].files) == 2
    assert "train: 1 row in " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("pattern", "values"),
    [
        ("t/*.parquet", [1]),
        ("t/*/p?.parquet", [2]),
        ("t/**/*.parquet", [3, 2, 1]),
        ("t/[d]*", [3, 2]),
        ("t/odd[1].csv", [4]),
    ],
)
def test_a_glob_selects_the_matching_files(lake, pattern, values):
    for value, name in enumerate(["p1.parquet", "d/p2.parquet", "d/e/p3.parquet"], 1):
        lake.write(f"t/{name}", part(value))
    lake.write("t/odd[1].csv", "a,y\n4,4.5\n")
    assert lake.prepare(lake.uri(pattern)).columns() == part(*values)


def test_a_list_mixes_formats_and_matches_columns_by_name(lake):
    table = pa.table({"y": [3.5], "a": pa.array([3], pa.int8())})
    uris = [lake.write("1", part(1)), lake.write("2", "y\ta\n2.5\t2.0\n")]
    for new_writer in (pa.ipc.new_file, pa.ipc.new_stream):
        sink = io.BytesIO()
        with new_writer(sink, table.schema) as writer:
            writer.write(table)
        uris.append(lake.write(new_writer.__name__, sink.getvalue()))
    assert lake.prepare(uris).columns() == part(1, 2, 3, 3)


@pytest.mark.parametrize(
    ("marker", "asked", "kind"),
    [
        (".hoodie/hoodie.properties", "t", "a Hudi"),
        ("_delta_log/0.json", "t/data/k=1", "a Delta"),
        ("_delta_log/0.json", "t/**/*.parquet", "a Delta"),
        ("metadata/v1.metadata.json", "", "an Iceberg"),
        ("metadata/v1.metadata.json", "t/data", "an Iceberg"),
    ],
)
def test_a_delta_or_iceberg_table_is_never_read_as_plain_files(lake, marker, asked, kind):
    lake.write("t/data/k=1/part.parquet", part(1, 2))
    lake.write(f"t/{marker}", "{}")
    assert lake.error_from(lake.uri(asked)).startswith(f"table_format: t holds {kind} table.")


def test_missing_duplicate_and_unreadable_files_get_specific_errors(lake):
    good = lake.write("t/good.parquet", part(1, 2))
    content = (lake.root / "t/good.parquet").read_bytes()
    (lake.root / "loop").mkdir()
    (lake.root / "loop/again").symlink_to(lake.root / "loop")

    assert (
        lake.error_from(lake.uri("absent")) == "file_not_found: There is no file or folder absent."
    )
    assert lake.error_from(lake.uri("t/*.csv")).startswith("no_files")
    assert lake.error_from([good, lake.uri("t")]).startswith("duplicate_file: t/good.parquet")
    assert lake.error_from(lake.uri("loop")).startswith("duplicate_file")
    assert lake.error_from(lake.write("cut", content[:-30])).startswith("unreadable_file: cut")


def test_shards_are_even_whatever_the_files_and_row_groups(lake):
    values = list(range(10_000))
    pq.write_table(pa.table(part(*values[:9000])), lake.root / "a", row_group_size=700)
    uris = [
        lake.uri("a"),
        lake.write("b", part(values[9000])),
        lake.write("c", part(*values[9001:])),
    ]
    prepared = lake.prepare(uris)

    assert [sum(map(len, shard)) for shard in prepared.shards(ranks=7)] == [1428, 1429] * 3 + [1429]
    assert prepared.columns()["a"] == values


@pytest.mark.slow
def test_an_s3_listing_of_more_than_one_page_is_read_in_full(production):
    def write(number):
        sink = io.BytesIO()
        pq.write_table(pa.table(part(number)), sink)
        production.s3.write(f"{production.s3_root}/paged/k={number % 3}/{number}", sink.getvalue())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(1010)))
    folder = f"s3://{production.s3_root}/paged"

    result = production.train(spec_for(f"{folder}/", "y", rounds=1, data={"exclude": []})).result
    assert (result.files, result.rows) == ({"train": 1010}, {"train": 1010})
    assert [each.name for each in result.features] == ["a", "k"]
    some = production.train(spec_for(f"{folder}/k=*/100?", "y", rounds=1, data={"exclude": []}))
    assert some.result.rows == {"train": 10}
    assert failure_of(production, spec_for(f"{folder}-not")).error.code == "file_not_found"


LIBSVM = "# made by hand\n2 qid:b 1:0.5 4:-2\n\n0 qid:a 3:1e2 0:0 # first\n1 qid:b\n"


def test_libsvm_stays_sparse_and_its_rows_are_grouped_by_query(lake):
    evals = {"e": lake.write("e", "1 qid:z 1:7 9:9\n")}
    prepared = lake.prepare(lake.write("file", LIBSVM), label=None, evals=evals)

    rows = prepared.rows()
    assert rows.features.toarray().tolist() == [[0, 0.5, 0, 0, -2], [0] * 5, [0, 0, 0, 100, 0]]
    assert rows.features.nnz == 4
    assert rows.roles["label"].ravel().tolist() == [2, 1, 0]
    assert prepared.shards(ranks=1)[0].query_sizes.tolist() == [2, 1]
    assert prepared.rows("e").features.toarray().tolist() == [[0, 7, 0, 0, 0]]
    assert "1 value" in prepared.warnings["unseen_category"]


def test_a_query_file_is_found_beside_its_data(lake):
    for name in ("t/one", "t/two"):
        uri = lake.write(name, "1 1:1\n0 1:2\n2 1:3\n")
        lake.write(f"{name}.query", "1\n2\n")
    assert lake.prepare(uri, label=None).shards(ranks=1)[0].query_sizes.tolist() == [1, 2]
    assert lake.prepare(lake.uri("t"), label=None).shards(ranks=1)[0].query_sizes.tolist() == [
        1,
        2,
        1,
        2,
    ]

    lake.write("t/two.query", "1\n1\n")
    assert "has 3 rows, but its .query file adds up to 2" in lake.error_from(uri, label=None)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("1 1:1\n0 2:x\n", "Line 2 of file is not LABEL INDEX:VALUE"),
        ("1 qid:1 1:1\n0 2:1\n", "Line 2 of file is not LABEL qid:QUERY"),
        ("1 1:1\n0 2:1 1:1 2:5\n", "data row 2, column 'features' has index 2 twice"),
        ("1 1:1\n0 1:1 2:inf\n", "infinite_value: In file, data row 2"),
        ("a,y\n1,2\n", "label_needed"),
    ],
)
def test_faulty_libsvm_is_refused_with_the_cause_and_location(lake, content, advice):
    assert advice in lake.error_from(lake.write("file", content), label=None)
