"""A label column that holds no value at all."""

import pyarrow as pa
import pytest


@pytest.mark.parametrize("params", [{}, {"objective": "reg:squarederror"}])
def test_a_text_label_with_no_values_is_refused_by_name(lake, params):
    uri = lake.write("a.parquet", {"x": [1.0, 2.0], "y": pa.array([None, None], pa.string())})
    assert lake.error_from(uri, params=params).startswith("missing_label: The label 'y' has no")
