"""The label gets the checks that a feature gets, and ordinary labels pass them quietly."""

import pytest

MULTI = {"objective": "multi:softprob"}


def warnings_for(lake, labels, params=None, label="y"):
    uri = lake.write("t.parquet", {"x": [at % 7 for at in range(len(labels))], label: labels})
    return lake.prepare(uri, params, label=label).warnings


def csv_of(labels):
    return "x,y\n" + "".join(f"{at % 7},{label}\n" for at, label in enumerate(labels))


@pytest.mark.parametrize(
    "spelling",
    ["{}", "{}.5", "{},25", "${}", "{}%", "{} kg", "Rs. {}.5 Crore", "{} km/h", "{}°C", "{} m2"],
)
def test_numbers_in_a_text_label_get_a_warning_that_an_objective_ends(lake, spelling):
    labels = [spelling.format(at) for at in range(1, 16)] * 6
    assert warnings_for(lake, labels).keys() == {"numbers_as_text"}
    assert warnings_for(lake, labels, MULTI) == {}


@pytest.mark.parametrize("spelling", ["2024-03-{}", "{} Jan 2024", "2024-03-01T{}:00:00Z", "{}:30"])
def test_dates_in_a_text_label_get_a_warning(lake, spelling):
    labels = [spelling.format(at) for at in range(10, 20)] * 6
    assert warnings_for(lake, labels).keys() == {"numbers_as_text"}


def test_units_in_a_csv_label_get_a_warning_even_with_a_classifiers_objective(lake):
    uri = lake.write("t.csv", csv_of([f"{at / 4} tonnes" for at in range(40)] * 3))
    assert "40 classes" in lake.prepare(uri, MULTI).warnings["numbers_as_text"]
    refusal = lake.error_from(uri, params={"objective": "reg:squarederror"})
    assert refusal.startswith("label_mismatch") and "plain numbers" in refusal


@pytest.mark.parametrize(
    ("classes", "params"),
    [
        (["1", "2", "3"], MULTI),
        (["1", "2", "3"], {"eval_metric": ["mlogloss"]}),
        ([str(at) for at in range(60)], MULTI),
        (["0", "1"], None),
        (["01", "02", "03"], None),
        (["1st", "2nd", "3rd"], None),
        (["1 star", "2 stars", "3 stars"], None),
        (["18-25", "26-35", "36+"], None),
        ([f"class {at}" for at in range(40)], None),
        ([f"{at} {letter * 3}" for at, letter in enumerate("abcdefghijklmno")], None),
        (["y", "n"], None),
    ],
)
def test_genuine_classes_get_no_warning(lake, classes, params):
    assert warnings_for(lake, classes * 12, params) == {}


@pytest.mark.parametrize(
    ("labels", "params", "label"),
    [
        ([f"user-{at}x" for at in range(50)], None, "y"),
        ([at * 3 for at in range(50)], MULTI, "y"),
        ([at * 37 % 101 for at in range(50)], None, "order_id"),
        (list(range(1, 51)), None, "y"),
    ],
)
def test_a_label_like_an_id_gets_a_warning(lake, labels, params, label):
    assert warnings_for(lake, labels, params, label).keys() == {"looks_like_id"}


def test_a_sorted_measurement_is_not_an_id(lake):
    assert warnings_for(lake, [at * at for at in range(50)], label="price_index") == {}


def test_a_constant_label_gets_a_warning_for_each_such_column(lake):
    assert "is 7.5 in every" in warnings_for(lake, [7.5] * 20)["constant_label"]
    uri = lake.write("two", {"x": [1, 2, 3], "y": [1.5, 2, 3], "z": [4, 4, 4]})
    warning = lake.prepare(uri, label=["y", "z"]).warnings["constant_label"]
    assert "'z'" in warning and "'y'" not in warning


@pytest.mark.parametrize("top", [["Answer"], ["Did you renew?", "QID4"]])
def test_a_second_header_in_the_label_names_the_rows_to_skip(lake, top):
    uri = lake.write("t.csv", csv_of([*top, *["stay"] * 20, *["leave"] * 3]))
    warning = lake.prepare(uri).warnings["doubtful_classes"]
    assert repr(top[-1]) in warning and f"skip_after_header by {len(top)}" in warning


def test_a_second_header_in_each_file_gets_a_warning(lake):
    uris = [lake.write(f"{at}.csv", csv_of(["Answer", *["a", "b"] * 10])) for at in range(3)]
    assert "skip_after_header by 1" in lake.prepare(uris).warnings["doubtful_classes"]


@pytest.mark.parametrize("stray", ["Y", "Total"])
def test_a_class_of_one_row_among_common_classes_gets_a_warning(lake, stray):
    labels = [*["stay", "leave"] * 10, stray, "stay"]
    assert f"{stray!r} in only 1 row" in warnings_for(lake, labels)["doubtful_classes"]
    refusal = lake.error_from(lake.uri("t.parquet"), params={"objective": "binary:logistic"})
    assert f"{stray!r} a mistake" in refusal


def test_classes_that_tail_off_get_no_warning(lake):
    assert warnings_for(lake, [*"a" * 40, *"b" * 12, *"c" * 3, "d"]) == {}


def test_two_numbers_stay_a_regression_with_a_warning(lake):
    prepared = lake.prepare(lake.write("t.csv", csv_of([2, 4] * 10)))
    assert prepared.plan.objective == "reg:squarederror"
    assert "2, 4" in prepared.warnings["two_valued_label"]
    for objective in ("reg:squarederror", "binary:logistic"):
        assert warnings_for(lake, [2, 4] * 10, {"objective": objective}) == {}
