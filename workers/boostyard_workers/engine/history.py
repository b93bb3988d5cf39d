"""The scores so far, and what early stopping makes of them."""

from dataclasses import dataclass

from pydantic import BaseModel

from boostyard.params import is_maximized
from boostyard.views import Scores


@dataclass(frozen=True)
class Watch:
    set_name: str
    metric: str
    patience: int

    def improves(self, scores: Scores, best: Scores | None) -> bool:
        value = scores[self.set_name][self.metric]
        record = best and best[self.set_name][self.metric]
        if value is None or not isinstance(record, float):
            return value is not None
        return value > record if is_maximized(self.metric) else value < record


class History(BaseModel):
    scores: list[Scores] = []
    """One entry for each round."""
    best_round: int | None = None

    @property
    def rounds(self) -> int:
        return len(self.scores)

    def add(self, scores: Scores, watch: Watch | None) -> None:
        best = self.scores[self.best_round - 1] if self.best_round else None
        self.scores.append(scores)
        if watch and watch.improves(scores, best):
            self.best_round = self.rounds

    def has_stalled(self, watch: Watch | None) -> bool:
        return watch is not None and self.rounds - (self.best_round or 0) >= watch.patience
