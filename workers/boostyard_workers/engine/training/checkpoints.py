"""Writing and restoring checkpoints, and writing the final model.

A checkpoint is a stock XGBoost model file with one extra attribute, which holds the state that
training needs in order to resume.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import xgboost
from pydantic import BaseModel

from boostyard_app.common.messages import ModelFormat, SavedCheckpoint, StoredBooster
from boostyard_app.storage.objects import DamagedObject
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import Schema, check_format
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.models import model_files
from boostyard_workers.engine.training.decisions import FinalModel
from boostyard_workers.engine.training.history import History
from boostyard_workers.engine.training.reproducibility import RunConditions

CHECKPOINT_FORMAT = 1
ATTRIBUTE = "boostyard_checkpoint"
"""The name of the booster attribute that holds a checkpoint's `TrainingState` as JSON."""
MAX_WRITES_PENDING = 2
"""Training waits for storage rather than queue more checkpoints than this."""


class TrainingState(BaseModel):
    """What a checkpoint stores besides the model."""

    format: int = CHECKPOINT_FORMAT
    history: History
    conditions: RunConditions


@dataclass(frozen=True)
class Restored:
    """The contents of a checkpoint that has been read back."""

    booster: xgboost.Booster
    state: TrainingState


def restore(
    newest_first: Sequence[SavedCheckpoint], store: Store, group: Group, warn: Warn
) -> Restored | None:
    """Load the newest checkpoint that every rank can read undamaged, or return None.

    Every rank must call this, because the ranks agree on the checkpoint through an allreduce.
    """
    for checkpoint in newest_first:
        try:
            files = {format: store.get(stored) for format, stored in checkpoint.booster.items()}
        except DamagedObject as damage:
            files = {}
            print(damage.message)
        if not group.allreduce_max(int(not files)):
            booster = model_files.from_exported(files["json"])
            state = booster.attr(ATTRIBUTE) or ""
            check_format(state, CHECKPOINT_FORMAT, "checkpoint")
            booster.set_attr(**{ATTRIBUTE: None, model_files.ATTRIBUTE: None})
            return Restored(booster, TrainingState.model_validate_json(state))
        warn(
            "checkpoint_damaged",
            f"The checkpoint of round {checkpoint.round} was damaged or missing, so training went "
            "on from an earlier round.",
        )
    return None


class CheckpointWriter:
    """Writes checkpoints and the final model in order, on a background thread.

    `on_saved` is called on that thread, after each checkpoint has been stored.
    """

    def __init__(
        self,
        store: Store,
        prefix: str,
        schema: Schema,
        metadata: Any,
        on_saved: Callable[[SavedCheckpoint], None],
    ) -> None:
        self._store = store
        self._prefix = prefix
        self._schema = schema
        self._metadata = metadata
        self._on_saved = on_saved
        self._writer = ThreadPoolExecutor(1, "checkpoint-writer")
        self._pending: deque[Future[None]] = deque()

    def checkpoint(self, booster: xgboost.Booster, state: TrainingState) -> None:
        """Snapshot `booster` and `state`, and queue the write. Blocks while the queue is full."""
        self.flush(at_most=MAX_WRITES_PENDING - 1)
        raw, round, state_json = booster.save_raw(), state.history.rounds, state.model_dump_json()

        def write() -> None:
            files = model_files.to_exported(
                model_files.load(raw), self._schema, self._metadata, {ATTRIBUTE: state_json}
            )
            stored = self._put(files, f"round-{round}")
            self._on_saved(SavedCheckpoint(round=round, booster=stored))

        self._pending.append(self._writer.submit(write))

    def write_final_model(
        self,
        final: FinalModel,
        params: Mapping[str, Any],
        attributes: Mapping[str, str],
    ) -> tuple[StoredBooster, dict[str, float]]:
        """Store the final model, and wait for all writes to finish.

        Returns the stored files and the importance of each feature.
        """
        raw = final.booster.save_raw()

        def write() -> tuple[StoredBooster, dict[str, float]]:
            model = model_files.load(raw)
            if final.rounds < model.num_boosted_rounds():
                model = model[: final.rounds]
            importance = model_files.importance(model, self._schema, params)
            files = model_files.to_exported(
                model, self._schema, self._metadata, attributes, final.calibration, final.threshold
            )
            return self._put(files, "final"), importance

        final_write = self._writer.submit(write)
        self.flush()
        return final_write.result()

    def flush(self, at_most: int = 0) -> None:
        """Wait until at most `at_most` writes are pending, and raise if a write has failed."""
        while self._pending and (len(self._pending) > at_most or self._pending[0].done()):
            self._pending.popleft().result()

    def _put(self, files: Mapping[ModelFormat, bytes], folder: str) -> StoredBooster:
        return {
            format: self._store.put(f"{self._prefix}/{folder}/model.{format}", content)
            for format, content in files.items()
        }
