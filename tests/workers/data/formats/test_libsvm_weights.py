"""The weights and queries of LIBSVM data, in its lines and in its side files."""

import pytest

ROWS = "1 0:1\n0 0:2\n2 0:3\n"
WITH_QUERIES = "1 qid:b 0:1\n0 qid:b 0:2\n2 qid:a 0:3\n"


def write(lake, content, **side_files):
    for suffix, numbers in side_files.items():
        lake.write(f"t/data.{suffix}", numbers)
    return lake.write("t/data", content)


def weights(prepared, name="train"):
    return prepared.rows(name).roles["weight"].ravel().tolist()


@pytest.mark.parametrize(
    ("content", "side_files", "expected"),
    [
        ("1:2 0:1\n0:0.5 0:2\n2:3e0\n", {}, [2, 0.5, 3]),
        ("1:2 qid:b 0:1\n0:2 qid:b 0:2\n2:3 qid:a 0:3\n", {}, [2, 2, 3]),
        (ROWS, {"weight": "2\r\n0.5\r\n3\r\n"}, [2, 0.5, 3]),
        (ROWS, {"weight": "4\n5\n", "group": "1\n2\n"}, [4, 5, 5]),
        (ROWS, {"weight": "4\n5\n5\n", "query": "1\n2\n", "group": "1\n2\n"}, [4, 5, 5]),
        (WITH_QUERIES, {"weight": "4\n5\n"}, [4, 4, 5]),
    ],
)
def test_weights_are_read_for_rows_or_for_queries(lake, content, side_files, expected):
    uri = write(lake, content, **side_files)
    listed = [*(f"{uri}.{suffix}" for suffix in side_files), uri]
    for source in (uri, lake.uri("t"), listed):
        prepared = lake.prepare(source, label=None)
        assert weights(prepared) == expected
        assert prepared.rows().roles["label"].ravel().tolist() == [1, 0, 2]
        assert prepared.warnings == {}


def test_a_group_file_makes_a_ranking_job(lake):
    prepared = lake.prepare(write(lake, ROWS, group="1\n2\n"), label=None)
    assert prepared.plan.objective == "rank:ndcg"
    assert prepared.shards(ranks=1)[0].query_sizes.tolist() == [1, 2]
    assert "weight" not in prepared.plan.columns.roles


def test_rows_of_a_file_with_no_weights_weigh_one(lake):
    weighted, plain = write(lake, ROWS, weight="2\n3\n4\n"), lake.write("plain", "5 0:7\n")
    prepared = lake.prepare(weighted, label=None, evals={"e": plain})
    assert (weights(prepared), weights(prepared, "e"), prepared.warnings) == ([2, 3, 4], [1], {})
    mixed = lake.prepare([plain, weighted], label=None)
    assert weights(mixed) == [1, 2, 3, 4]
    assert "plain has no weights" in mixed.warnings["no_weight"]


@pytest.mark.parametrize(
    ("content", "side_files", "error"),
    [
        (ROWS, {"weight": "1\n2\n"}, "has 3 rows, but its .weight file has 2 weights"),
        (WITH_QUERIES, {"weight": "1\n"}, "has 3 rows in 2 queries, but its .weight file has 1"),
        (ROWS, {"weight": "w\n1\n2\n"}, "should hold one number on each line, but has 'w'"),
        (ROWS, {"group": "1\n1\n"}, "has 3 rows, but its .group file adds up to 2"),
        (ROWS, {"group": "1.5\n1.5\n"}, "should hold each query's row count"),
        (ROWS, {"group": "1\n2\n", "query": "2\n1\n"}, "differ. Remove one of them"),
        ("1:2 0:1\n", {"weight": "1\n"}, "has both LABEL:WEIGHT fields and a .weight file"),
        ("1:2 0:1\n0 0:2\n", {}, "Line 2 of t/data is not LABEL:WEIGHT INDEX:VALUE"),
        ("1 0:1\n0:2 0:2\n", {}, "Line 2 of t/data is not LABEL INDEX:VALUE"),
        ("1,3 0:1\n2 0:2\n", {}, "Line 1 of t/data is not"),
        ("spam 0:1\nham 0:2\n", {}, "Line 1 of t/data is not"),
        ("1 age:1\n", {}, "Line 1 of t/data is not"),
        ("1 0:0,5 1:\n", {}, "Line 1 of t/data is not"),
        ("label features\n" + ROWS, {}, "Line 1 of t/data is not"),
    ],
)
def test_faults_are_reported_as_faults_of_libsvm(lake, content, side_files, error):
    message = lake.error_from(write(lake, content, **side_files), label=None)
    assert message.startswith("malformed_libsvm") and error in message


def test_csv_with_times_is_not_taken_for_libsvm(lake):
    for content in ("at,z\n" + "2024-01-01 10:30,5\n" * 3, "z\tat\n" + "5\t10:30\n" * 3):
        assert lake.error_from(lake.write("file", content)).startswith("column_not_found")


@pytest.mark.parametrize(
    ("content", "suffix"), [(ROWS, "init"), (ROWS, "base_margin"), (WITH_QUERIES, "group")]
)
def test_a_side_file_that_is_not_read_is_named(lake, content, suffix):
    for source in (write(lake, content, **{suffix: "1\n1\n1\n"}), lake.uri("t")):
        prepared = lake.prepare(source, label=None)
        assert len(prepared.rows()) == 3
        assert f".{suffix}" in prepared.warnings["side_file_ignored"]


def test_lines_that_may_have_no_label_get_a_warning(lake):
    prepared = lake.prepare(write(lake, "1:0.5 3:1\n2:4 3:2\n"), label=None)
    assert "could be INDEX:VALUE" in prepared.warnings["label_may_be_feature"]


def test_only_libsvm_has_side_files(lake):
    write(lake, "a,y\n1,0.5\n", query="a,y\n2,1.5\n", weight="3\n")
    prepared = lake.prepare(lake.uri("t"))
    assert prepared.columns()["a"] == [1, 2]
    assert "t/data.weight was not read" in prepared.warnings["side_file_ignored"]


def test_a_side_file_with_no_data_file_is_refused(lake):
    write(lake, ROWS)
    lake.write("t/other.weight", "1\n2\n3\n")
    assert "t/other.weight is a side file" in lake.error_from(lake.uri("t"), label=None)
