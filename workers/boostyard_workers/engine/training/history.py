"""The scores of every round so far, and the early stopping that is decided from them."""

from dataclasses import dataclass

from pydantic import BaseModel

from boostyard.views import Scores


@dataclass(frozen=True)
class EarlyStopping:
    """Which metric of which set early stopping watches, and when it stops training."""

    set_name: str
    metric: str
    patience: int
    """The number of rounds without improvement after which training stops."""
    maximize: bool

    def improves(self, scores: Scores, best: Scores | None) -> bool:
        """Return whether `scores` is better than `best`. An undefined (None) score never is."""
        value = scores[self.set_name][self.metric]
        best_value = best and best[self.set_name][self.metric]
        if value is None or not isinstance(best_value, float):
            return value is not None
        return value > best_value if self.maximize else value < best_value


class History(BaseModel):
    """A job's progress, which is stored in each checkpoint. Rounds are numbered from 1."""

    scores: list[Scores] = []
    """One entry for each round after the inherited ones."""
    inherited: int = 0
    """How many rounds came with `init_model`."""
    best_round: int | None = None
    """The best round so far. None without early stopping, or until a round has a defined score."""

    @property
    def rounds(self) -> int:
        """The number of rounds that the model has, including the inherited ones."""
        return self.inherited + len(self.scores)

    @property
    def kept_rounds(self) -> int:
        """The number of rounds in the final model, which ends at the best round if there is one."""
        return self.best_round or self.rounds

    def scores_at(self, round: int) -> Scores:
        return self.scores[round - self.inherited - 1]

    def add(self, scores: Scores, early_stopping: EarlyStopping | None) -> None:
        """Record the scores of the next round, and update `best_round`."""
        best = self.scores_at(self.best_round) if self.best_round else None
        self.scores.append(scores)
        if early_stopping and early_stopping.improves(scores, best):
            self.best_round = self.rounds

    def has_stalled(self, early_stopping: EarlyStopping | None) -> bool:
        """Return whether the watched metric has gone `patience` rounds without improving."""
        return (
            early_stopping is not None
            and self.rounds - (self.best_round or self.inherited) >= early_stopping.patience
        )
