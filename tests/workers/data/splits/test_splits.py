"""How rows are assigned to cross-validation folds."""

import numpy as np
import pandas as pd
import pytest

from boostyard_workers.data.formats import tables

ROWS = 3001
FRAME = pd.DataFrame(
    {"row": np.arange(ROWS, dtype=float), "y": ["a"] * 2900 + ["b"] * 94 + ["c"] * 7}
)


def folds(lake, frame, count, by=None, **options):
    """Return each fold's held-out rows, after asserting that the folds partition `frame`."""
    uri, held = lake.write("f.parquet", frame), []
    for number in range(1, count + 1):
        prepared = lake.prepare(uri, fold={"number": number, "of": count, "by": by}, **options)
        train, valid = (prepared.columns(name)["row"] for name in ("train", "valid"))
        assert sorted(train + valid) == list(frame.row)
        held.append(frame[frame.row.isin(valid)])
    assert sum(map(len, held)) == len(pd.concat(held).drop_duplicates()) == len(frame)
    return held


def test_folds_are_even_and_stratified(lake):
    held = folds(lake, FRAME, 5)
    assert np.ptp([len(fold) for fold in held]) == 1
    assert np.ptp([fold.y.value_counts() for fold in held], axis=0).max() == 1
    assert (held[0].row % 5).nunique() == 5


def test_folds_depend_on_the_seed_and_not_on_batches(lake, monkeypatch):
    def first(seed):
        return list(folds(lake, FRAME, 3, seed=seed)[0].row)

    usual = first(0)
    monkeypatch.setattr(tables, "MAX_BATCH_ROWS", 1024)
    assert first(0) == usual != first(1)


@pytest.mark.parametrize("options", [{"qid": "group"}, {"by": "group"}])
def test_groups_stay_whole(lake, options):
    group = np.minimum(np.random.default_rng(0).integers(0, 100, ROWS), 80)
    held = folds(lake, FRAME.assign(y=1.0 * (FRAME.index % 3), group=group), 4, **options)
    assert sum(fold.group.nunique() for fold in held) == 81
    assert np.ptp([len(fold) for fold in held]) < 60


def test_a_fold_never_splits_a_query_or_guesses_a_group(lake):
    frame = FRAME.assign(y=FRAME.index % 3, query=FRAME.index % 50, user=FRAME.index % 7)
    options = {"fold": {"number": 1, "of": 2, "by": "user"}}
    assert "would split it" in lake.error_from(lake.write("a", frame), qid="query", **options)
    gap = frame.assign(user=frame.user.where(frame.index != 4))
    assert "data row 5, column 'user'" in lake.error_from(lake.write("b", gap), **options)
