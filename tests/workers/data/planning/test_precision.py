"""The warning for features and labels whose values merge in float32."""

import numpy as np
import pandas as pd
import pytest

ROWS = 20_000
RANDOM = np.random.default_rng(0)
STEPS = np.arange(ROWS)
Y = RANDOM.normal(size=ROWS)
START = pd.Timestamp("2024-03-01")
DAYS = (START + pd.to_timedelta(STEPS % 3000, "D")).strftime("%Y%m%d").astype(int)


def warning_for(lake, columns, **options):
    uri = lake.write("t", pd.DataFrame({"a": STEPS % 7, "y": Y} | columns))
    return lake.prepare(uri, **options).warnings.get("precision_lost")


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        (DAYS, "'%Y%m%d'"),
        (2024030100 + STEPS % 24, "'%Y%m%d%H'"),
        (4_000_000_001 + STEPS % 4, "4000000001 and 4000000002"),
        (np.where(STEPS % 5, 4_000_000_001 + STEPS % 4, np.nan), "data.categorical"),
        (np.where(STEPS % 5, 4_000_000_001 + STEPS % 4, 0), "data.categorical"),
        (2**60 + STEPS % 4, "data.categorical"),
        (30_000_000 + STEPS % 1000, "data.categorical"),
        (1_700_000_000 + STEPS // 10, "subtract"),
        (1e7 + RANDOM.random(ROWS), "subtract"),
        (START + pd.to_timedelta(STEPS % 600, "s"), "3 minutes"),
        ([[1, 1e9 + step % 4] for step in STEPS], "'a_1'"),
    ],
)
def test_values_that_merge_get_a_warning(lake, values, advice):
    assert advice in warning_for(lake, {"a": values})


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.lognormal(18, 2, ROWS).astype(int),
        RANDOM.integers(20_000_000, 30_000_000, ROWS),
        RANDOM.normal(250_000, 100, ROWS).round(2),
        np.where(STEPS % 2, 1000.1 + 0.2, 1000.3000000000001),
        1_700_000_000 + STEPS * 600,
        START + pd.to_timedelta(STEPS, "min"),
        RANDOM.normal(-122.4, 0.01, ROWS),
    ],
)
def test_ordinary_large_values_get_no_warning(lake, values):
    assert warning_for(lake, {"a": values}) is None


def test_the_advice_keeps_the_values_apart(lake):
    uri = lake.write("t", "a,y\n20240103,1.5\n20240104,2\n20240105,3\n")
    assert "precision_lost" in lake.prepare(uri).warnings
    for options in ({"csv": {"date_format": "%Y%m%d"}}, {"categorical": ["a"]}):
        prepared = lake.prepare(uri, **options)
        assert (len(set(prepared.columns()["a"])), prepared.warnings) == (3, {})


def test_a_label_on_a_large_offset_gets_a_warning(lake):
    assert "offset such as 1700000000" in warning_for(lake, {"y": 1_700_000_000 + STEPS % 40})
    assert warning_for(lake, {"y": RANDOM.lognormal(20, 1, ROWS)}) is None
    assert warning_for(lake, {"y": np.full(ROWS, 1_700_000_001)}) is None
