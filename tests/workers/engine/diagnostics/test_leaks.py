"""Which features are reported as leaking the label."""

import numpy as np
import pandas as pd
import pytest

from tests.support.tables import numbers

ROWS = 3000
CLASS_LEAKS = {
    "a copy": lambda y, random: y,
    "a copy with 1% wrong": lambda y, random: y ^ (random.random(len(y)) < 0.01),
    "an amount": lambda y, random: y * random.lognormal(size=len(y)),
    "a blurred score": lambda y, random: y + random.normal(0, 0.1, len(y)),
    "a missing value": lambda y, random: np.where(y, random.random(len(y)), np.nan),
    "a reason code": lambda y, random: [f"{random.integers(9)}-{each}" for each in y],
    "a missing date": lambda y, random: pd.to_datetime(
        np.where(y, random.integers(19_000, 20_000, len(y)), np.nan), unit="D"
    ),
}
NUMBER_LEAKS = {
    "with tax": lambda y, random: y * 1.2,
    "a noisy logarithm": lambda y, random: np.log(y) + random.normal(0, 0.05, len(y)),
    "a band": lambda y, random: [f"band {each}" for each in pd.qcut(y, 10, labels=False)],
}


def features():
    return numbers(ROWS).drop(columns=["y", "label"])


@pytest.mark.parametrize("positive_share", [0.5, 0.01])
@pytest.mark.parametrize("kind", CLASS_LEAKS)
def test_a_leak_of_a_class_is_found(files, kind, positive_share):
    random = np.random.default_rng(1)
    y = (random.random(ROWS) < positive_share).astype(int)
    frame = features().assign(leak=CLASS_LEAKS[kind](y, random), y=y)
    assert files.training(frame).leaks() == ["leak"]


@pytest.mark.parametrize("kind", NUMBER_LEAKS)
def test_a_leak_of_a_skewed_number_is_found(files, kind):
    random = np.random.default_rng(1)
    y = random.lognormal(0, 2, ROWS)
    frame = features().assign(leak=NUMBER_LEAKS[kind](y, random), y=y)
    assert files.training(frame).leaks() == ["leak"]


def test_a_leak_of_many_classes_or_of_a_second_label_is_found(files):
    codes = np.random.default_rng(0).integers(0, 40, ROWS)
    frame = features().assign(leak=codes * 7 % 40)
    assert files.training(frame.assign(y=[f"c{code}" for code in codes])).leaks() == ["leak"]
    assert files.training(frame.assign(y=codes / 2), label=["x0", "y"]).leaks() == ["leak"]


def test_a_leak_is_found_among_a_hundred_thousand_sparse_features(files):
    lines = [f"{row % 2} {row}:1 {'99999:2' * (row % 2)}" for row in range(500)]
    assert files.training("\n".join(lines), label=None).leaks() == ["f99999"]


@pytest.mark.parametrize("label", ["label", "y"])
def test_ids_and_honest_features_are_not_leaks_even_in_a_file_sorted_by_label(files, label):
    frame = numbers(ROWS).sort_values("y")
    random = np.random.default_rng(0)
    frame = frame.assign(
        number=random.permutation(ROWS),
        name=[f"row {row:05}" for row in range(ROWS)],
        pair=[f"pair {each}" for each in random.permutation(ROWS) // 2],
        constant=1,
        empty=np.nan,
        strong=frame.y + random.normal(0, 0.3 * frame.y.std(), ROWS),
    )
    other = "y" if label == "label" else "label"
    assert files.training(frame, label=label, exclude=[other]).leaks() == []


def test_too_few_rows_or_positives_prove_nothing(files):
    assert files.training(pd.DataFrame({"x": [0, 1] * 10, "y": [0, 1] * 10})).leaks() == []
    rare = [1] * 3 + [0] * 500
    assert files.training(pd.DataFrame({"x": rare, "y": rare})).leaks() == []
    assert files.training(features().assign(y=1.5)).leaks() == []


def test_rows_of_weight_zero_do_not_hide_a_leak(files):
    row = np.arange(ROWS)
    frame = features().assign(y=row % 2, leak=row % 2 * (row < 1000), w=(row < 1000) * 1.0)
    assert files.training(frame, weight="w").leaks() == ["leak"]
    assert files.training(frame, exclude=["w"]).leaks() == []
