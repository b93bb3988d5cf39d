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

from boostyard_app.common.messages import SavedCheckpoint, StoredBooster
from boostyard_app.storage.objects import DamagedObject
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import Schema, check_format
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.models import model_files
from boostyard_workers.engine.models.model_files import ModelFiles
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
    """Writes checkpoints in order, on a background thread, and the final model beside them.

    `on_saved` is called on that thread, after each checkpoint has been stored.
    """

    def __init__(
        self,
        store: Store,
        group: Group,
        prefix: str,
        schema: Schema,
        metadata: Any,
        on_saved: Callable[[SavedCheckpoint], None],
    ) -> None:
        self._store = store
        self._group = group
        self._prefix = prefix
        self._schema = schema
        self._metadata = metadata
        self._on_saved = on_saved
        self._writer = ThreadPoolExecutor(1, "checkpoint-writer")
        self._uploader = ThreadPoolExecutor(2 * len(model_files.FORMATS), "model-uploader")
        """Has a thread for each file of a checkpoint and of the final model."""
        self._pending: deque[Future[None]] = deque()
        self._last_files: ModelFiles | None = None
        """The files of the last round's checkpoint, whose trees the final model often has."""

    def checkpoint(self, booster: xgboost.Booster, state: TrainingState, is_last: bool) -> None:
        """Snapshot `booster` and `state`, and queue the write. Blocks while the queue is full.

        So that training can go on, a copy of `booster` is exported in the background. After the
        last round, it is quicker to export `booster` itself at once.
        """
        self.flush(at_most=MAX_WRITES_PENDING - 1)
        round, attributes = state.history.rounds, {ATTRIBUTE: state.model_dump_json()}

        def export(model: xgboost.Booster) -> ModelFiles:
            return model_files.to_exported(model, self._schema, self._metadata, attributes)

        def write(files: ModelFiles) -> None:
            stored = self._put(files, f"round-{round}")
            self._on_saved(SavedCheckpoint(round=round, booster=stored))

        if is_last:
            self._last_files = self._group.run_outside_group(lambda: export(booster)).result()
            queued = self._writer.submit(write, self._last_files)
        else:
            raw = booster.save_raw()
            queued = self._writer.submit(lambda: write(export(model_files.load(raw))))
        self._pending.append(queued)

    def write_final_model(
        self,
        final: FinalModel,
        params: Mapping[str, Any],
        attributes: Mapping[str, str],
    ) -> tuple[StoredBooster, dict[str, float]]:
        """Store the final model, and wait for all writes to finish.

        Returns the stored files and the importance of each feature.
        """

        def export() -> tuple[ModelFiles, dict[str, float]]:
            model = final.booster
            if final.rounds < model.num_boosted_rounds():
                model = model[: final.rounds]
            files = model_files.to_exported(
                model,
                self._schema,
                self._metadata,
                attributes,
                final.calibration,
                final.threshold,
                self._last_files,
            )
            return files, model_files.importance(model, self._schema, params)

        files, importance = self._group.run_outside_group(export).result()
        self._last_files = None
        try:
            return self._put(files, "final"), importance
        finally:
            # Even if the final model cannot be stored, the checkpoint may be, and saves its rounds.
            self.flush()

    def flush(self, at_most: int = 0) -> None:
        """Wait until at most `at_most` writes are pending, and raise if a write has failed."""
        while self._pending and (len(self._pending) > at_most or self._pending[0].done()):
            self._pending.popleft().result()

    def _put(self, files: ModelFiles, folder: str) -> StoredBooster:
        keys = [f"{self._prefix}/{folder}/model.{format}" for format in files]
        stored = self._uploader.map(self._store.put, keys, files.values())
        return dict(zip(files, stored, strict=True))
