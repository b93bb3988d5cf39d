"""What the ranks of a train job can decide after a round, and how they leave the training loop."""

from enum import IntEnum

import xgboost


class RoundDecision(IntEnum):
    """What to do after a round. The group follows the highest value that any rank proposes.

    The last three finish the job, and their names in lower case are its `stop_reason`.
    """

    CONTINUE = 0
    EVICT = 1
    """Write a checkpoint and end the attempt, so that the job can resume later."""
    STOPPED = 2
    """The user or a callback plugin asked to stop."""
    COMPLETED = 3
    EARLY_STOPPING = 4


class TrainingEnded(BaseException):
    """Raised on every rank to leave the training loop.

    This is not an `Exception`, so that `except Exception` in a plugin's loop does not catch it.
    """

    def __init__(self, booster: xgboost.Booster, decision: RoundDecision) -> None:
        self.booster = booster
        self.decision = decision
