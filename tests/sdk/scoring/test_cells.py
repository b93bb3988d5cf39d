"""Python and Arrow apply the shared rules alike, to any text that Hypothesis can think of."""

import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boostyard.scoring import dates, features
from boostyard.scoring.columns import Column, ColumnType, CsvConventions
from boostyard_workers.data.cells import arrays
from boostyard_workers.data.cells.categories import Categories

PIECES = [
    "0",
    "7",
    "501",
    "00",
    ".",
    ".0",
    "-",
    "+",
    "e1",
    " ",
    "\n",
    "\u2003",
    "\u0667",
    "a",
    "\0",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
CATEGORIES = [["00501", "7.0", "-7", "0"], ["7", "07", "a"], ["", " ", " 7", "7"], ["70", "501"]]


def test_python_and_arrow_trim_the_same_characters():
    texts = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    is_blank = arrays.trimmed(pa.array(texts)).is_null().to_numpy(zero_copy_only=False)
    assert (is_blank == np.array([not text.strip() for text in texts])).all()


@settings(max_examples=150)
@given(
    st.lists(TEXTS, min_size=5, max_size=20),
    st.sampled_from(CATEGORIES),
    st.sampled_from([(), (0.0,), (70.0, -7.0)]),
    st.booleans(),
)
def test_text_finds_the_same_category(texts, categories, missing, normalizes):
    # Only a model that matches text as written can have padded categories.
    normalizes = normalizes and "" not in categories
    column = Column(name="code", kind=ColumnType.TEXT, categories=categories)
    rules = features.Rules(CsvConventions(normalizes_text=normalizes), missing, False, False)
    codes, values = Categories(column, missing, normalizes).codes(pa.array(texts), by_number=True)
    ours = [features.for_column(column, rules).one(text) for text in texts]
    np.testing.assert_array_equal(ours, arrays.as_numbers(codes))
    unseen = sum(code is features.UNSEEN for code in ours)
    assert unseen == codes.null_count - values.null_count


@pytest.mark.parametrize("scale", [1, 2, 3, 5, 9, 18])
def test_a_decimal_halfway_between_two_floats_rounds_the_same_way(scale):
    odd = pa.array(range(2**24 + 1, 2**24 + 2001, 2)).cast(pa.decimal128(38, scale))
    ours = np.array([float(value) for value in odd.to_pylist()], np.float32)
    np.testing.assert_array_equal(ours, arrays.as_numbers(odd).astype(np.float32))


@given(st.datetimes(), st.sampled_from(["seconds", "milliseconds", "microseconds"]))
def test_the_shortcuts_for_iso_8601_change_no_bit(moment, precision):
    text = moment.isoformat(timespec=precision)
    # Slashes and a decimal comma take the general path.
    general = text.replace("-", "/").replace(".", ",") + (",0" if precision == "seconds" else "")
    assert dates.parse_date(text, None, None) == dates.parse_date(general, None, None)
