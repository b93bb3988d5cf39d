"""How typed columns become features, and the errors for values that cannot be used."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

Y = [0.5, 1.5]
NOON = dt.datetime(2024, 1, 25, 12, tzinfo=dt.UTC)


@pytest.mark.parametrize(
    ("value", "arrow_type", "number"),
    [
        (True, pa.bool_(), 1),
        (2**63, pa.uint64(), 9.223372e18),
        (Decimal("-12.25"), pa.decimal128(25, 2), -12.25),
        (np.float16(0.5), pa.float16(), 0.5),
        (NOON.date(), pa.date32(), 19747),
        (NOON, pa.timestamp("ns", "Asia/Tokyo"), 19747.5),
        (NOON.replace(tzinfo=None), pa.timestamp("ms"), 19747.5),
        (dt.time(1, 0, 30), pa.time32("ms"), 3630),
        (dt.time(1, 0, 30), pa.time64("us"), 3630),
        (dt.timedelta(minutes=-2), pa.duration("us"), -120),
        ("a", pa.large_string(), "a"),
        ("é".encode(), pa.binary(), "é"),
    ],
)
def test_each_arrow_type_is_converted_to_a_feature_value(lake, value, arrow_type, number):
    assert lake.read({"a": pa.array([value, None], arrow_type), "y": Y})["a"] == [number, None]


def test_compatible_types_unify(lake):
    uris = [
        lake.write("1", {"n": pa.nulls(2), "t": [np.nan, None], "y": Y}),
        lake.write("2", {"n": [1, 2], "t": pa.array(["b", "a"]).dictionary_encode(), "y": Y}),
        lake.write("3", {"t": ["c", "b"], "n": [0.5, None], "y": [1, 2]}),
    ]
    columns = lake.prepare(uris).columns()
    assert columns["n"] == [None, None, 1, 2, 0.5, None]
    assert columns["t"] == [None, None, "b", "a", "c", "b"]


@pytest.mark.parametrize(
    ("other", "advice"),
    [
        (
            {"a": ["1", "2"], "y": Y},
            "type_conflict: Column 'a' holds text in other, but whole numbers",
        ),
        ({"a": [NOON, NOON], "y": Y}, "holds dates in other"),
        ({"A": [1, 2], "y": Y}, "column_not_found"),
        ("a,y\n1,2\nx,3\n", "In other, data row 2, column 'a' has 'x'"),
    ],
)
def test_incompatible_columns_are_refused_in_a_training_file_or_an_eval_set(lake, other, advice):
    first, second = lake.write("first", {"a": [1, 2], "y": Y}), lake.write("other", other)
    assert advice in lake.error_from([first, second])
    assert advice in lake.error_from(first, evals={"e": second})


def spark_vector(kind, size, indices, values):
    """Return a vector as Spark ML stores it in Parquet. `kind` is 0 for sparse and 1 for dense."""
    return {"type": kind, "size": size, "indices": indices, "values": values}


@pytest.mark.parametrize(
    "vectors",
    [
        [None, [1, 0, 3], [0, 5, 0]],
        pa.array([None, [1, 0, 3], [0, 5, 0]], pa.large_list(pa.float32())),
        [None, spark_vector(1, None, None, [1.0, 0, 3]), spark_vector(0, 3, [1], [5.0])],
        [None, spark_vector(0, 3, [0, 2], [1.0, 3]), spark_vector(0, 3, [1], [5.0])],
    ],
)
def test_a_vector_becomes_features(lake, vectors):
    columns = lake.read({"v": vectors, "y": [0.5, 1, 2]})
    assert [columns[f"v_{at}"] for at in range(3)] == [[None, 1, 0], [None, 0, 5], [None, 3, 0]]


def test_integers_are_categories_if_the_spec_or_pandas_says_so(lake):
    frame = pd.DataFrame({"named": [70.0, np.nan], "marked": pd.Categorical([5, -1]), "y": Y})
    evals = {"e": lake.write("e", "named,marked,y\n70,6,1\n3,5,2\n")}
    prepared = lake.prepare(lake.write("t", frame), categorical=["named"], evals=evals)

    assert [each.categories for each in prepared.plan.columns.features] == [[70], [-1, 5]]
    assert prepared.columns("e") == {"named": [70, None], "marked": [None, 5], "y": [1, 2]}
    assert "In 'e', 2 values that the model has not seen" in prepared.warnings["unseen_category"]


def test_a_feature_that_is_empty_in_an_eval_set_gets_a_warning(lake):
    evals = {"e": [lake.write("e1", "a,b,y\n,,1\n"), lake.write("e2", "a,b,y\n,7,2\n")]}
    prepared = lake.prepare(lake.write("t", {"a": [1.5, 2], "b": [3, 9], "y": Y}), evals=evals)
    assert prepared.warnings == {"empty_column": "In 'e', every value is missing in 'a'."}


@pytest.mark.parametrize(
    ("columns", "options", "advice"),
    [
        ({"a": [1, np.inf]}, {}, "infinite_value: In t, data row 2, column 'a' is infinite."),
        ({"a": [1e39, 1]}, {"infinite_as_missing": True}, "value_too_large: In t, data row 1"),
        ({"a": [[1, 2], [3]]}, {}, "data row 2, column 'a' has a vector of length 1"),
        ({"a": [spark_vector(0, 2, [1], [1.0]), spark_vector(0, 2, [2], [1.0])]}, {}, "data row 2"),
        ({"a": [b"x", b"\xff"]}, {}, "data row 2, column 'a' has bytes that are not UTF-8"),
        ({"a": [{"b": 1}] * 2}, {}, "unusable_column: In t, column 'a' is of type struct"),
        ({"a": [1, 1.5]}, {"categorical": ["a"]}, "data row 2, column 'a' has 1.5"),
        ({"y": [1, None]}, {}, "one_class"),
        ({"y": [1.5, np.nan]}, {}, "missing_label: In t, data row 2"),
        ({"y": [1.5, np.inf]}, {}, "bad_label: In t, data row 2"),
        ({"y": [None, None]}, {"drop_missing_labels": True}, "empty_set"),
        ({"y": ["a", "a"]}, {}, "one_class: The label 'y' has one value only, 'a'"),
        ({"y": ["a", "b"]}, {"params": {"objective": "reg:gamma"}}, "label_mismatch"),
        ({"y": ["No", "Yes"]}, {"positive_class": "yes"}, "Did you mean 'Yes'?"),
        ({"y": [1, -1]}, {"params": {"objective": "count:poisson"}}, "row 2, column 'y' has -1.0"),
        ({}, {"params": {"objective": "multi:softprob"}}, "has the value 0.5"),
        ({}, {"params": {"objective": "binary:logistic"}}, "needs labels from 0 to 1"),
        ({}, {"params": {"objective": "rank:ndcg"}}, "qid_needed"),
        ({"w": [1, -1]}, {"weight": "w"}, "bad_weight: In t, data row 2"),
        ({"w": [0, 0]}, {"weight": "w"}, "The set 'train' has weight 0 in every row"),
        ({"w": [1, 2], "q": [7, 7], "y": [0, 1]}, {"weight": "w", "qid": "q"}, "whole query"),
        ({"q": [7, None]}, {"qid": "q"}, "missing_qid: In t, data row 2"),
        (
            {"lo": [2, 2], "hi": [3, 1]},
            {"label": None, "label_lower_bound": "lo", "label_upper_bound": "hi"},
            "row 2, column 'hi'",
        ),
        ({}, {"validation_fraction": 0.01}, "empty_set: The set 'valid' is empty"),
        ({}, {"exclude": ["a"]}, "no_features"),
        ({"b": Y}, {"features": ["a", "b"], "exclude": ["b"]}, "'b' is in both"),
        ({"y": [1e30, 0]}, {"params": {"objective": "multi:softprob"}}, "has the value 1e+30"),
        ({"a\0b": Y}, {}, "cannot store the NUL"),
        ({}, {"exclude": ["A"]}, "Did you mean 'a'?"),
    ],
)
def test_unusable_data_is_refused_with_a_specific_message(lake, columns, options, advice):
    assert advice in lake.error_from(lake.write("t", {"a": [1, 2], "y": Y} | columns), **options)


def test_an_eval_set_with_a_new_class_or_no_rows_is_refused(lake):
    train = lake.write("t", {"a": [1, 2], "y": ["No", "Yes"]})
    assert "In e, data row 1, column 'y' has 'yes'" in lake.error_from(
        train, evals={"e": lake.write("e", "a,y\n1,yes\n")}
    )
    assert "empty_set: e has no rows" in lake.error_from(
        train, evals={"e": lake.write("e", "a,y\n")}
    )


def test_dropped_labels_and_infinite_values_are_counted_in_warnings(lake):
    uri = lake.write("t", {"a": [1, -np.inf, 3, 4], "y": ["b", "a", None, "a"]})
    prepared = lake.prepare(uri, drop_missing_labels=True, infinite_as_missing=True)

    assert prepared.columns() == {"a": [1, None, 4], "y": ["b", "a", "a"]}
    assert prepared.warnings["labels_dropped"] == "Left 1 row with no label out of 'train'."
    assert "1 value of infinite size" in prepared.warnings["infinite_as_missing"]


def test_a_holdout_takes_whole_queries_from_unsorted_rows(lake):
    queries = np.random.default_rng(0).integers(0, 50, 2000)
    uri = lake.write("t", {"a": queries, "q": queries.astype(str), "y": queries % 3})
    prepared = lake.prepare(uri, qid="q", validation_fraction=0.2)

    found = {}
    for name in ("train", "valid"):
        for shard in prepared.shards(name):
            ids = np.concatenate([rows.features[:, 0] for rows in shard])
            for query in np.split(ids, np.cumsum(shard.query_sizes)[:-1]):
                assert (query == query[0]).sum() == (queries == query[0]).sum() == len(query)
                found[query[0]] = name
    assert (len(found), list(found.values()).count("valid")) == (50, 10)


def test_spark_timestamps_beyond_the_nanosecond_range_are_read_unless_overflowed(lake, real_data):
    end_of_time = pa.table({"a": [dt.datetime(9999, 12, 31, tzinfo=dt.UTC)], "y": [0.5]})
    pq.write_table(end_of_time, lake.root / "9999", use_deprecated_int96_timestamps=True)
    assert lake.prepare(lake.uri("9999")).columns()["a"] == [2_932_896]

    # This file's last row is in the year 290000, a value that overflowed when Spark wrote it.
    content = (real_data / "parquet-writers/int96_from_spark.parquet").read_bytes()
    lake.write("t/y=0.5/part", content)
    assert "data row 6, column 'a' has a date outside" in lake.error_from(lake.uri("t"))


UNUSABLE = {
    "byte_stream_split_extended.gzip": ["flba5_plain", "flba5_byte_stream_split"],
    "nullable.impala": [
        "int_array_Array",
        "int_map",
        "int_Map_Array",
        "nested_struct",
        "int_array",
    ],
    "list_columns": ["utf8_list", "int64_list"],
    "datapage_v2.snappy": ["e"],
}
WRITERS = [
    *UNUSABLE,
    "alltypes_plain",
    "alltypes_tiny_pages",
    "int32_decimal",
    "fixed_length_decimal",
    "float16_nonzeros_and_nans",
    "byte_stream_split.zstd",
    "delta_encoding_optional_column",
    "lz4_raw_compressed",
    "hadoop_lz4_compressed",
]


def expected_value(value):
    """Return what a value that pyarrow read should equal after Boostyard has prepared it."""
    if isinstance(value, dt.datetime):
        return pytest.approx(value.replace(tzinfo=dt.UTC).timestamp() / 86_400, rel=1e-7)
    if isinstance(value, bytes | str) or value is None:
        return value.decode() if isinstance(value, bytes) else value
    return None if np.isnan(float(value)) else pytest.approx(float(value), rel=2e-7)


@pytest.mark.parametrize("name", WRITERS)
def test_parquet_from_other_writers_is_read_or_its_column_named(lake, real_data, name):
    path = real_data / f"parquet-writers/{name}.parquet"
    # The file has no label column, so a partition folder supplies the label.
    lake.write("t/y=0.5/part", path.read_bytes())

    unusable = UNUSABLE.get(name, [])
    for at, column in enumerate(unusable):
        assert f"column {column!r}" in lake.error_from(lake.uri("t"), exclude=unusable[:at])
    expected = pq.read_table(path).drop_columns(unusable).to_pydict()
    if expected:
        columns = lake.prepare(lake.uri("t"), exclude=unusable).columns()
        assert columns.pop("y")
        assert columns == {
            key: list(map(expected_value, values)) for key, values in expected.items()
        }
