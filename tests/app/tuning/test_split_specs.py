"""The settings of a split that are refused before any data is read."""

import pytest
from pydantic import ValidationError

from boostyard import DataSpec, TuneSpec

DATA = {"train": "file:///d/x", "label": "y"}


@pytest.mark.parametrize(
    ("data", "sweep", "field"),
    [
        ({"gap": "7d"}, {}, "gap"),
        ({"validation_from": 3}, {}, "validation_from"),
        ({"time": "y"}, {}, "time"),
        ({"time": "t", "validation_by": "t"}, {}, "time"),
        ({"time": "t", "validation_from": 3, "validation_fraction": 0.1}, {}, "validation_from"),
        ({"time": "t", "validation_from": "01/02/2024"}, {}, "validation_from"),
        ({"time": "t", "validation_from": 0}, {}, "folds"),
        *(({"time": "t", "gap": gap}, {}, "gap") for gap in ("7", "1mo", "0d", -1, True)),
        ({}, {"window": "7d"}, "window"),
        ({"time": "t", "window": "1d"}, {"window": "7d"}, "window"),
        ({"validation_by": "a"}, {"fold_by": "b"}, "fold_by"),
    ],
    ids=str,
)
def test_a_contradictory_split_is_refused_by_field(data, sweep, field):
    with pytest.raises(ValidationError) as refused:
        TuneSpec(train={"data": DATA | data}, folds=2, **sweep)
    assert refused.value.errors()[0]["loc"][-1] == field


def test_a_spec_that_does_not_split_by_time_or_group_has_no_new_fields():
    new_fields = {"time", "validation_from", "validation_by", "gap", "window"}
    assert not DataSpec(**DATA).model_dump().keys() & new_fields
    assert "window" not in TuneSpec(train={"data": DATA}, folds=2).model_dump()
