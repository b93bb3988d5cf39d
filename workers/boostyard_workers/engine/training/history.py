"""The scores so far, and what early stopping makes of them."""

from dataclasses import dataclass

from pydantic import BaseModel

from boostyard.views import Scores


@dataclass(frozen=True)
class EarlyStopping:
    set_name: str
    metric: str
    patience: int
    maximize: bool

    def improves(self, scores: Scores, best: Scores | None) -> bool:
        value = scores[self.set_name][self.metric]
        record = best and best[self.set_name][self.metric]
        if value is None or not isinstance(record, float):
            return value is not None
        return value > record if self.maximize else value < record


class History(BaseModel):
    scores: list[Scores] = []
    """One entry for each round after the inherited ones."""
    inherited: int = 0
    """How many rounds came with `init_model`."""
    best_round: int | None = None

    @property
    def rounds(self) -> int:
        return self.inherited + len(self.scores)

    def scores_at(self, round: int) -> Scores:
        return self.scores[round - self.inherited - 1]

    def add(self, scores: Scores, watch: EarlyStopping | None) -> None:
        best = self.scores_at(self.best_round) if self.best_round else None
        self.scores.append(scores)
        if watch and watch.improves(scores, best):
            self.best_round = self.rounds

    def has_stalled(self, watch: EarlyStopping | None) -> bool:
        return (
            watch is not None
            and self.rounds - (self.best_round or self.inherited) >= watch.patience
        )
