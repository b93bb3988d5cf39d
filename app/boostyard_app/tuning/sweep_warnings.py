"""A sweep's warnings: its own, and those of its child jobs that say something about the sweep."""

from collections.abc import Iterable, Sequence

from boostyard.spelling import counted
from boostyard.views import Notice, TrainResult
from boostyard_app.tuning import refits, sweeps
from boostyard_app.tuning.steps import Snapshot

MAX_WARNINGS = 100
ONCE_PER_SWEEP = frozenset(["no_validation", "random_split_on_time", "weighted_f1"])
"""The codes that every child would repeat, each with numbers of its own.

`possible_leak` has no numbers, so its repeats merge by their text and each column is named once.
"""
OF_THE_BEST_TRIAL = frozenset(["overfitting", "optimistic_score"])
"""The codes that describe one trial, and so concern the sweep only if that trial wins."""


def merged(own: Sequence[Notice], of_children: Iterable[Notice]) -> list[Notice]:
    """Return a running sweep's warnings and its children's, without repeats and up to a limit."""
    shared = (warning for warning in of_children if warning.code not in OF_THE_BEST_TRIAL)
    distinct: dict[str, Notice] = {}
    for warning in (*own, *shared):
        key = warning.code if warning.code in ONCE_PER_SWEEP else warning.message
        distinct.setdefault(key, warning)
    return list(distinct.values())[: max(MAX_WARNINGS, len(own))]


def on_success(sweep: Snapshot, of_best_trial: Iterable[Notice]) -> list[Notice]:
    """Return the warnings to add once the sweep has a winner, given those of the winner's jobs."""
    by_code: dict[str, Notice] = {}
    for warning in of_best_trial:
        if warning.code in OF_THE_BEST_TRIAL:
            by_code.setdefault(warning.code, warning)
    compared = sum(trial.state in ("succeeded", "pruned") for trial in sweep.trials)
    if compared > 1:
        also = sweep.spec.trial({}).chosen_on().get(sweep.spec.eval_set or "", [])
        names = ("stopping round" if choice == "rounds" else choice for choice in also)
        chosen = " and the ".join(["parameters", *names])
        by_code["optimistic_score"] = Notice(
            code="optimistic_score",
            message=(
                f"The best {sweep.goal.metric} of {counted(compared, 'trial')} was taken on the "
                f"rows that chose the {chosen}, so new data will probably score a little worse. "
                "For a score to report, evaluate the model on rows that the sweep never read."
            ),
        )
    if failures := sweeps.failures_in(sweep.trials):
        by_code["trials_failed"] = Notice(code="trials_failed", message=failures)
    return list(by_code.values())


def of_budget(sweep: Snapshot, winner_id: str, winner: TrainResult) -> list[Notice]:
    """Return a warning that says what `budget_seconds` left out, if it left out anything."""
    budget, (best, *runners_up) = sweep.spec.budget_seconds, sweep.finalists
    if budget is None:
        return []
    cuts, total = [], sweep.spec.trials or 0
    ended = {trial.number for trial in sweep.trials if not trial.is_out_of_time}
    if (missed := [str(number) for number in range(total) if number not in ended]) and (
        not sweep.stop_requested
    ):
        cuts.append(f"Of its {total} trials, these did not finish: {', '.join(missed)}.")
    if best.is_partial:
        cuts.append(f"Trial {best.number} was scored before it had run all its folds or rounds.")
    if winner_id != sweep.refit_id:
        cuts.append("There was no time to refit, so the model has not learnt from every row.")
    else:
        if len(refits.refitted_runners_up(sweep)) < len(runners_up):
            cuts.append("Not all of the leading trials were refitted and averaged.")
        if winner.stop_reason == "stopped":
            cuts.append("The last refit was stopped before its last round.")
    message = f"The budget of {budget:g} s ran out. {' '.join(cuts)} Raise budget_seconds."
    return [Notice(code="budget_reached", message=message)] if cuts else []
