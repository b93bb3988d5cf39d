"""Rows that a job would read twice, and the columns in a source's own URI."""

import pytest

CSV = "x,y\n" + "".join(f"{row},{row}.5\n" for row in range(10))


def part(uri, *where):
    return {"uri": uri, "where": list(where)}


def test_one_file_may_be_in_a_set_twice_only_with_different_rows(lake):
    uri = lake.write("t.csv", CSV)

    prepared = lake.prepare([part(uri, ["x", ">", 7]), part(uri, ["x", "<", 2])])
    message = lake.error_from([part(uri, ["x", ">", 7]), part(uri, ["x", "<", 9])])

    assert prepared.columns()["x"] == [8, 9, 0, 1]
    assert message.startswith("duplicate_file: t.csv is listed twice")


def test_an_eval_file_inside_the_training_folder_draws_a_warning(lake):
    lake.write("all/a.csv", CSV.replace(".5", ".25"))
    inside = lake.write("all/b.csv", CSV)

    warning = lake.prepare(lake.uri("all"), evals={"test": inside}).warnings["eval_in_train"]

    assert "The set 'test' has 10 rows of 10" in warning and "b.csv" in warning


def test_a_copy_of_a_training_file_draws_the_warning_and_a_near_copy_does_not(lake):
    long_csv = CSV + "1,1.5\n" * 1000
    train = lake.write("a.csv", long_csv + "7,7.5\n")
    copy = lake.write("copy.csv", long_csv + "7,7.5\n")
    near_copy = lake.write("near.csv", long_csv + "8,8.5\n")

    assert "eval_in_train" in lake.prepare(train, evals={"test": copy}).warnings
    assert "eval_in_train" not in lake.prepare(train, evals={"test": near_copy}).warnings


@pytest.mark.parametrize(("first", "shared"), [(6, None), (4, "2 rows of 6")])
def test_filters_on_one_file_draw_the_warning_only_if_they_overlap(lake, first, shared):
    uri = lake.write("t.parquet", {"x": range(10), "y": [row + 0.5 for row in range(10)]})

    prepared = lake.prepare(part(uri, ["x", "<", 6]), evals={"test": part(uri, ["x", ">=", first])})

    assert prepared.columns()["x"] == list(range(6))
    assert prepared.columns("test")["x"] == list(range(first, 10))
    warning = prepared.warnings.get("eval_in_train")
    assert shared in warning if shared else warning is None


@pytest.fixture
def regions(lake):
    for number, region in enumerate(["north", "south"]):
        lake.write(f"t/region={region}/part.parquet", {"x": [number], "y": [number + 0.5]})
    return [lake.uri("t/region=north"), lake.uri("t/region=south/part.parquet")]


def test_a_list_of_partitions_says_that_their_key_is_not_a_feature(lake, regions):
    prepared = lake.prepare(regions)

    assert list(prepared.columns()) == ["x", "y"]
    assert "'region' is not a feature" in prepared.warnings["unused_columns"]
    assert "unused_columns" not in lake.prepare(regions, exclude=["region"]).warnings
    assert "unused_columns" not in lake.prepare(regions[0]).warnings


def test_a_key_in_the_uri_is_a_column_when_the_job_needs_it(lake, regions):
    listed = lake.prepare(regions, features=["x", "region"])
    whole = lake.prepare(lake.uri("t"), evals={"test": regions[1]})
    filtered = lake.prepare([part(uri, ["region", "==", "south"]) for uri in regions])

    assert listed.columns()["region"] == ["north", "south"]
    assert whole.columns("test")["region"] == ["south"]
    assert filtered.columns() == {"x": [1], "y": [1.5]}


@pytest.mark.parametrize(
    ("rows", "setting"),
    [("kg,cm\n{}", "skip_after_header"), ("{}all,9\n", "skip_footer")],
)
def test_a_bad_cell_at_an_end_of_a_file_names_the_setting_that_skips_it(lake, rows, setting):
    uri = lake.write("t.csv", "x,y\n" + rows.format("1.5,2.5\n" * 30))

    assert f"data.csv.{setting}" in lake.error_from(uri)


def test_only_the_csv_options_that_no_file_uses_draw_a_warning(lake):
    uri = lake.write("t.jsonl", '{"x": "-", "y": 1.5}\n{"x": "a", "y": 2.5}\n')

    used = lake.prepare(uri, csv={"null_values": ["-"]})
    unused = lake.prepare(uri, csv={"null_values": ["-"], "skip_footer": 1})

    assert "unused_params" not in used.warnings
    assert unused.warnings["unused_params"].startswith("data.csv.skip_footer has no effect")
