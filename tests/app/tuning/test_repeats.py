"""A search repeats no point of a finite space while other points are untried."""

from collections import Counter

import pytest

from boostyard import TuneSpec
from boostyard_app.tuning.search import OptunaSearch
from tests.app.tuning.test_search import GRID, TRAIN, params_of, run_sweep

FOUR_CHOICES = {"eta": {"choice": [0.1, 0.2, 0.3, 0.4]}, "max_depth": {"choice": [3]}}


@pytest.mark.parametrize("search", ["random", "tpe"])
def test_four_trials_try_all_four_choices(search):
    for seed in range(5):
        trials = run_sweep(space=FOUR_CHOICES, search=search, trials=4, seed=seed)
        assert sorted(trial.params["eta"] for trial in trials) == [0.1, 0.2, 0.3, 0.4]


def test_more_trials_than_points_go_through_the_space_evenly_and_reproducibly():
    usual = params_of(run_sweep(space=GRID, trials=17))
    assert sorted(Counter(map(str, usual)).values()) == [2] * 7 + [3]
    assert len(set(map(str, usual[:8]))) == 8
    assert params_of(run_sweep(space=GRID, trials=17, slots=5)) == usual


def test_a_sweep_whose_stored_trials_repeat_goes_on_with_untried_points():
    spec = TuneSpec(train=TRAIN, space=FOUR_CHOICES, trials=6)
    first = OptunaSearch(spec, False, []).ask()
    stored = [first.model_copy(update={"number": number}) for number in range(3)]
    search = OptunaSearch(spec, False, stored)
    assert len({trial.params["eta"] for trial in (first, *(search.ask() for _ in range(3)))}) == 4
