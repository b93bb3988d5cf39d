"""The profile of the training data, and the drift that is measured against it."""

import json

import numpy as np
import pandas as pd
import pytest

from boostyard_workers.data.splits import sampling
from boostyard_workers.engine.diagnostics import drift, profiles, table_samples
from tests.support.tables import mixed


def table(rows=2000, seed=0):
    return mixed(rows, seed).drop(columns="label")


def named_in(warnings):
    return set(warnings.get("drift", "").split(", so the model")[0].split("'")[2::2])


def test_psi_is_the_textbook_figure_less_its_sampling_noise(files):
    old = pd.DataFrame({"x": list("aaaaabbbcc") * 500, "y": 1.5})
    new = pd.DataFrame({"x": list("aabbbccccc") * 20})
    textbook = (0.2 - 0.5) * np.log(0.2 / 0.5) + (0.5 - 0.2) * np.log(0.5 / 0.2)
    psi, warnings = files.drift(files.training(old), new)
    assert psi["x"] == pytest.approx(textbook - 2 * (1 / 5000 + 1 / 200), abs=3e-3)
    assert "'x' (PSI 0.54)" in warnings["drift"]


@pytest.mark.parametrize("as_file", [lambda frame: frame, lambda frame: frame.to_csv(index=False)])
def test_moved_missing_and_unseen_values_are_named_and_no_others(files, as_file):
    new = table(seed=5)
    new["x1"] += 1
    new.loc[::2, "x2"] = np.nan
    new["region"] = new.region.replace({"north": "North"})
    psi, warnings = files.drift(files.training(table()), as_file(new))
    assert named_in(warnings) == set(list(psi)[:3]) == {"x1", "x2", "region"}
    assert max(list(psi.values())[3:]) < 0.02


def test_unseen_categories_are_not_mistaken_for_missing_values(files):
    old = pd.DataFrame({"x": ["a", None] * 500, "y": 1.5})
    new = pd.DataFrame({"x": ["a", "b"] * 500})
    assert named_in(files.drift(files.training(old), new)[1]) == {"x"}


@pytest.mark.parametrize(("old", "new"), [([1] * 19 + [0], [1, 0]), ([5], [4]), ([5], [6])])
def test_a_change_in_a_nearly_constant_number_is_seen(files, old, new):
    training = files.training(pd.DataFrame({"x": old * 100, "y": 1.5}))
    assert named_in(files.drift(training, pd.DataFrame({"x": new * 200}))[1]) == {"x"}


@pytest.mark.parametrize("rows", [1, 10, 30, 100, 300])
def test_a_small_input_raises_no_false_alarm(files, rows):
    def with_ids(frame, prefix):
        return frame.assign(name=[f"{prefix}{row}" for row in range(len(frame))])

    training = files.training(with_ids(table(), "old"))
    for seed in range(10, 20):
        assert files.drift(training, with_ids(table(rows, seed), "new"))[1] == {}


def test_a_change_of_unit_is_seen_in_fifty_rows(files):
    new = table(50, seed=3).assign(x3=lambda frame: frame.x3 * 100 + 500)
    assert named_in(files.drift(files.training(table()), new)[1]) == {"x3"}


def test_later_times_are_measured_but_only_missing_ones_warn(files):
    def timed(start, **more):
        hours = start + np.arange(2000)
        return table().assign(**{"day": pd.to_datetime(hours, unit="h"), "hour": hours} | more)

    training = files.training(timed(0))
    psi, warnings = files.drift(training, timed(5000), training.profile("hour"))
    assert min(psi["day"], psi["hour"]) > 1
    assert warnings == {}
    lost = timed(5000)
    lost.loc[::2, "day"] = None
    assert named_in(files.drift(training, lost)[1]) == {"day", "hour"}


def test_drift_at_the_end_of_a_long_row_group_or_in_the_last_file_is_seen(files):
    training, new = files.training(table()), table(60_000, seed=2)
    new.loc[30_000:, "x1"] += 5
    assert named_in(files.drift(training, new)[1]) == {"x1"}
    uris = [uri for part in (new[:30_000], new[30_000:]) for uri in files.write(part)]
    assert named_in(files.drift(training, uris)[1]) == {"x1"}


def test_a_large_input_is_read_in_part_and_its_order_is_not_drift(files, monkeypatch):
    monkeypatch.setattr(drift, "FIRST_LOOK_CELLS", 1000)
    read, groups_read = table_samples.read, []

    def counting(sample, columns):
        groups_read.append([column.name for column in columns])
        return read(sample, columns)

    monkeypatch.setattr(table_samples, "read", counting)
    new = files.write(table(150_000, seed=2).sort_values("x1"), row_group_size=1000)
    psi, warnings = files.drift(files.training(table()), new)
    assert warnings == {}
    assert psi["x1"] < 0.02
    assert [len(names) for names in groups_read[:4]] == [9] * 4
    assert 4 < len(groups_read) <= 104
    assert all(names == ["x1"] for names in groups_read[4:])


def test_vectors_and_sparse_rows_are_compared_element_by_element(files):
    matrix = np.random.default_rng(0).normal(size=(1000, 3))
    training = files.training(pd.DataFrame({"a": 1, "v": list(matrix), "y": 1.5}))
    moved = pd.DataFrame({"a": 1, "v": list(matrix + np.array([0, 2, 0]))})
    assert named_in(files.drift(training, moved)[1]) == {"v_1"}

    training = files.training("0 0:1 2:5\n1 0:2 1:3\n" * 200, label=None)
    assert named_in(files.drift(training, "0 0:1\n1 0:2 1:3 7:1\n" * 200)[1]) == {"f2"}


def test_the_profile_is_bounded_and_keeps_the_fullest_features(files):
    lines = [f"{row % 2} {row * 9}:1 99999:{row}" for row in range(5000)]
    profile = files.training("\n".join(lines), label=None).profile()
    histograms = json.loads(profile)["histograms"]
    assert (len(histograms), histograms[-1]["feature"]) == (profiles.MAX_FEATURES, 99_999)
    assert len(profile) < 100_000

    names = pd.DataFrame({"x": [f"c{row % 20_000}" for row in range(40_000)], "y": 1.5})
    assert len(files.training(names).profile()) < 1000


def test_held_out_rows_do_not_reach_the_profile(files, monkeypatch):
    # A sample that is smaller than its source ends with the extremes of all the source's rows.
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 500)
    monkeypatch.setattr(sampling, "MIN_ROWS", 500)
    frame = table()
    before = files.training(frame, validation_fraction=0.5)
    monkeypatch.undo()
    trained_on = files.training(frame, validation_fraction=0.5).sample.features[:, 1]
    frame.loc[~frame.x1.isin(trained_on), "x2"] = 1e6
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 500)
    monkeypatch.setattr(sampling, "MIN_ROWS", 500)
    assert files.training(frame, validation_fraction=0.5).profile() == before.profile()


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda text: text[:-20], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"width":9', '"width":10'), "another model"),
        (lambda text: text.replace('"feature":8', '"feature":9'), "damaged"),
        (lambda text: text.replace('"counts":[', '"counts":[1,'), "damaged"),
        (lambda text: text.replace('"edges":[-1.', '"edges":[9.'), "damaged"),
        (lambda text: '{"format": 2, "other": 1}', "Upgrade the workers"),
    ],
)
def test_a_profile_that_cannot_be_used_is_reported(files, change, advice):
    training = files.training(table())
    psi, warnings = files.drift(training, table(), change(training.profile()))
    assert (psi, list(warnings)) == (None, ["drift_not_measured"])
    assert advice in warnings["drift_not_measured"]
