"""A table means the same in every format: empty text, padding, and codes with leading zeros."""

import pyarrow as pa
import pytest

from boostyard_workers.data.errors import DataError
from tests.workers.data.schema.trained_models import Model, train

Y = [10, 50, 90]


def csv_of(name, cells):
    return f"{name},y\n" + "".join(
        f"{cell},{row % 3 * 40 + 10}\n" for row, cell in enumerate(cells)
    )


@pytest.mark.parametrize(("texts", "format"), [(["", "A", "B"], 1), (["\t ", " A", "B  "], 2)])
def test_empty_and_padded_text_scores_alike_in_parquet_and_csv(lake, texts, format):
    prepared = lake.prepare(lake.write("t", {"a": texts, "y": Y}))
    model = Model.trained(lake, prepared)

    assert prepared.columns()["a"] == [None, "A", "B"]
    assert model.description["format"] == prepared.plan.oldest_format() == format
    for content in (csv_of("a", texts), {"a": pa.array([" ", "A ", "B"]).dictionary_encode()}):
        scored = model.score(content)
        assert (scored.predictions, scored.unseen, scored.warnings) == (Y, 0, {})


def test_empty_text_is_no_label_and_no_query_id(lake):
    uri = lake.write("t", {"a": Y, "q": ["a", "", "b"], "y": ["No", " ", "Yes "]})
    assert "missing_label: In t, data row 2" in lake.error_from(uri)
    assert lake.prepare(uri, drop_missing_labels=True).columns()["y"] == ["No", "Yes"]
    assert "missing_qid: In t, data row 2" in lake.error_from(uri, label="a", qid="q")


def test_a_column_of_only_empty_text_can_be_scored(lake):
    table = {"a": [1, 2, 3], "note": ["", "", ""], "y": Y}
    assert train(lake, table).score(table).predictions == Y


def test_a_model_of_the_first_release_keeps_its_empty_and_padded_categories(lake):
    prepared = lake.prepare(lake.write("t", {"a": ["1", "2", "3"], "y": Y}))
    model_rows = prepared.rows()
    prepared.rows = lambda: model_rows
    prepared.plan.columns.features[0].categories = ["", " A", "A"]
    model = Model.trained(lake, prepared).as_first_release_wrote_it()

    scored = model.score({"a": ["", " A", "A", "A "]})
    assert (scored.predictions[:3], scored.unseen, scored.warnings) == (Y, 1, {})
    assert "in 'a'" in model.score(csv_of("a", ["A"])).warnings["untrimmed_categories"]


@pytest.mark.parametrize(
    "content",
    [
        {"zip": ["00501", "02134", "94105"]},
        {"zip": [501, 2134, 94105]},
        {"zip": [501.0, 2134.0, 94105.0]},
        "zip\n501\n2134.0\n94105\n",
    ],
)
def test_zero_padded_codes_are_categories_that_match_with_or_without_zeros(lake, content):
    prepared = lake.prepare(lake.write("t", csv_of("zip", ["00501", "02134", "94105"])))
    assert prepared.columns()["zip"] == ["00501", "02134", "94105"]
    assert "data.categorical" in prepared.warnings["zero_padded"]

    scored = Model.trained(lake, prepared).score(content)
    assert (scored.predictions, scored.unseen) == (Y, 0)


def test_codes_that_differ_only_in_their_zeros_stay_apart(lake):
    model = train(lake, csv_of("a", ["007", "07", "7"]))
    assert model.score({"a": ["007", "07", "7"]}).predictions == Y
    with pytest.raises(DataError, match="dtype=str"):
        model.score({"a": [7]})


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ([f"{number:06}" for number in range(1200)], "few of its values repeat"),
        (["007", *map(str, range(20))], "not padded"),
        (["007", "-12", "012"], "sign"),
    ],
)
def test_padded_amounts_stay_numbers_unless_they_are_named_as_categories(lake, cells, reason):
    uri = lake.write("t", csv_of("a", cells))
    prepared = lake.prepare(uri)
    assert prepared.columns()["a"] == list(map(int, cells))
    assert reason in prepared.warnings["zero_padded"]
    advised = lake.prepare(uri, categorical=["a"])
    assert (advised.columns()["a"], advised.warnings) == (cells, {})


def test_parts_of_dates_are_numbers_and_other_folders_are_codes(lake):
    lake.write("t/m=01/store=007/1.csv", "birthMonth,dep_time,y\n02,0930,1.5\n11,1200,2\n")
    prepared = lake.prepare(lake.uri("t"))
    first_row = {name: values[0] for name, values in prepared.columns().items()}
    assert first_row == {"birthMonth": 2, "dep_time": 930, "m": 1, "store": "007", "y": 1.5}
    assert prepared.warnings["zero_padded"].count("leading zeros") == 1


def test_padded_cells_are_numbers_if_another_file_stores_numbers(lake):
    evals = {"e": lake.write("e", {"a": [501], "y": [1]})}
    prepared = lake.prepare(lake.write("t", csv_of("a", ["00501", "00502"])), evals=evals)
    assert prepared.columns()["a"] == [501, 502]


@pytest.mark.parametrize("categorical", [[], ["a"]])
def test_a_model_of_whole_numbers_takes_them_as_padded_text(lake, categorical):
    model = train(lake, {"a": [1, 2, 12], "y": Y}, categorical=categorical)
    for content in (csv_of("a", ["01", "02", "12"]), {"a": ["01", "02 ", "12", ""]}):
        assert model.as_first_release_wrote_it().score(content).predictions[:3] == Y
    with pytest.raises(DataError, match="to_numeric"):
        model.score({"a": ["1", "x"]})


def test_categories_that_pandas_wrote_as_floats_match_whole_numbers(lake):
    model = train(lake, csv_of("a", ["7.0", "", "8.0"]), categorical=["a"])
    for content in (csv_of("a", ["7", "", "8"]), {"a": [7, None, 8]}):
        assert model.score(content).predictions == Y


@pytest.mark.parametrize("categorical", [[], ["a"]])
def test_booleans_score_alike_as_words_and_as_numbers(lake, categorical):
    model = train(lake, csv_of("a", ["True", "False"]), categorical=categorical)
    for content in ({"a": [True, False]}, {"a": [1, 0]}, "a\n1\n0\n", "a\nTRUE\nfalse\n"):
        assert model.score(content).predictions == [10, 50]
    with pytest.raises(DataError, match="Save it as booleans"):
        model.score({"a": ["True"]})
    _, sample = model.continued_on({"a": [True], "y": [1.5]}, categorical=categorical)
    assert sample.features.tolist() == [[1]]


def test_a_column_too_many_for_a_model_without_names_is_refused_with_advice_that_works(lake):
    model, table = train(lake, "10 0:1\n50 0:2\n", label=None), {"id": [8, 9], "a": [1, 2]}
    with pytest.raises(DataError, match=r"not a feature in data\.keep"):
        model.score(table)
    scored = model.score(table, keep=["id"])
    assert (scored.predictions, list(scored.warnings)) == ([10, 50], ["matched_by_position"])


def test_a_bad_cell_names_only_settings_that_apply_to_it(lake):
    cells = [*map(str, range(20)), "x"]
    uri = lake.write("t", csv_of("a", cells))
    assert "data.categorical" in lake.error_from(uri)
    model = train(lake, {"a": [1, 2, 3], "y": Y})
    with pytest.raises(DataError, match=r"add it to data\.csv\.null_values") as refused:
        model.score(csv_of("a", cells))
    assert "data.categorical" not in refused.value.message
    assert len(model.score(csv_of("a", cells), csv={"null_values": ["x"]}).predictions) == 21
