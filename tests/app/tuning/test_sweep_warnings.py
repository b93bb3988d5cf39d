"""Which of its children's warnings a sweep shows, and the one that it gives itself."""

from boostyard.views import Notice


def warnings_after(stepped, scores, **options):
    """Run a sweep of one job for each score, each of which warns in words of its own."""
    data = {"train": "file:///d/x", "label": "y", "validation_fraction": 0.2}
    train = {"data": data, "num_boost_round": 64, **options}
    sweep_id = stepped.add(train=train, folds=None, trials=len(scores))
    for number, score in enumerate(scores):
        stepped.step()
        (job_id,) = stepped.trials(sweep_id)[number].job_ids
        codes = ("overfitting", "weighted_f1", "unused_params")
        notices = [Notice(code=code, message=f"{code} {number}") for code in codes]
        stepped.change(job_id, warnings=notices)
        stepped.finish(job_id, score=score)
    stepped.step()
    sweep = stepped.job(sweep_id)
    assert sweep.state == "succeeded"
    return sweep.warnings


def test_repeats_and_the_overfitting_of_losers_are_left_out(stepped):
    *inherited, own = warnings_after(stepped, [3.0, 1.0, 2.0], early_stopping={"rounds": 3})
    assert [warning.message for warning in inherited] == [
        "weighted_f1 0",
        *(f"unused_params {number}" for number in range(3)),
        "overfitting 1",
    ]
    assert own.code == "optimistic_score"
    assert "of 3 trials" in own.message
    assert "the parameters and the stopping round" in own.message


def test_a_single_trial_chose_nothing(stepped):
    assert "optimistic_score" not in [warning.code for warning in warnings_after(stepped, [1.0])]
