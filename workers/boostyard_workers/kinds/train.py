"""One rank of an attempt: joins the group, loads its rows, and boosts until it is told to stop.

Every rank takes the same steps, since each may wait for the others. Rank 0 alone keeps the
history, writes the checkpoints and reports.
"""

import functools
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import pyarrow
import xgboost
from xgboost.core import XGBoostError

from boostyard import views
from boostyard.errors import BoostyardError
from boostyard.specs import TRAIN_SET
from boostyard_app.common import messages
from boostyard_workers.data.plan import Plan, load_plan
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine.devices import device_of, try_gpu
from boostyard_workers.engine.errors import xgboost_text
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.metrics.scoring import rounded
from boostyard_workers.engine.models import input_models
from boostyard_workers.engine.plugins import Context, Plugins
from boostyard_workers.engine.training import checkpoints, reproducibility
from boostyard_workers.engine.training.boosting import BinEdges, Boosting, bin_edges_of
from boostyard_workers.engine.training.history import EarlyStopping, History
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.ipc.failures import GroupError
from boostyard_workers.ipc.worker_channel import WorkerChannel
from boostyard_workers.kinds import common


class RoundDecision(IntEnum):
    """What to do after a round. The group takes the highest that any rank comes to."""

    GO_ON = 0
    EVICT = 1
    STOPPED = 2
    COMPLETED = 3
    EARLY_STOPPING = 4


class _Ended(BaseException):
    """Leaves the training loop. Not an `Exception`, so that a plugin's loop does not swallow it."""

    def __init__(self, booster: xgboost.Booster, decision: RoundDecision) -> None:
        self.booster = booster
        self.decision = decision


def run(config: ChildConfig, channel: WorkerChannel, store: Store) -> None:
    pyarrow.set_cpu_count(config.threads)
    started = time.monotonic()
    if config.gpu:
        print(f"Pinned to {os.environ['CUDA_VISIBLE_DEVICES']}.")
    assignment = config.assignment
    group, stored_plan = Group(assignment.rank, assignment.ranks), assignment.plan
    assert stored_plan is not None
    # Joining is mostly waiting, so these go on meanwhile.
    plan = group.run_outside_group(lambda: load_plan(Plan, store.get(stored_plan)))
    edges = group.run_outside_group(lambda: bin_edges_of(plan.result(), store, config.threads))
    _join(group, config, channel)
    training = _Training(config, channel, group, store, plan.result())
    training.timings["join"] = time.monotonic() - started
    training.run(edges)


def _join(group: Group, config: ChildConfig, channel: WorkerChannel) -> None:
    if group.size > 1:
        tracker = channel.wait_for(lambda control: control.tracker)
        try:
            group.join(tracker)
        except XGBoostError as error:
            print(xgboost_text(error))
            raise GroupError(
                "group_broken",
                f"The group did not form: {config.display_name}, at {config.host}, could not "
                f"reach the tracker on worker {tracker.worker!r}, at {tracker.host}, or a peer. "
                "Check each worker's --advertise-host, and that no firewall or NAT lies between "
                "them.",
            ) from error
    channel.send(messages.Joined())


class _Training:
    def __init__(
        self, config: ChildConfig, channel: WorkerChannel, group: Group, store: Store, plan: Plan
    ) -> None:
        self._config = config
        self._assignment = assignment = config.assignment
        assert assignment.spec.kind == "train"
        self._spec = spec = assignment.spec
        self._plugins = Plugins(spec.plugins)
        self._plugin_stops = False
        self._saved_at, self._saved_round = time.monotonic(), 0
        self._channel = channel
        self._group = group
        self._store = store
        self._plan = plan
        self._sources = common.sources_for(config, store)
        self._conditions = reproducibility.RunConditions(
            ranks=group.size, xgboost_version=xgboost.__version__, on_gpu=assignment.gpu is not None
        )
        self._history = History()
        self._early_stopping = None
        if spec.early_stopping and plan.watched_metric:
            watched = spec.early_stopping.eval_set or spec.data.eval_names()[0]
            maximize = self._plugins.maximizes(plan.watched_metric)
            self._early_stopping = EarlyStopping(
                watched, plan.watched_metric, spec.early_stopping.rounds, maximize
            )
        self._writer = checkpoints.CheckpointWriter(
            store,
            assignment.prefix,
            plan.data.columns,
            spec.metadata,
            on_saved=lambda saved: channel.send(messages.Checkpointed(checkpoint=saved)),
        )
        self.timings = {"prepare": plan.seconds}

    def run(self, edges: Future[BinEdges]) -> None:
        first = None
        if self._plan.init_model:
            first = input_models.read(self._store.get(self._plan.init_model), "init_model").booster
            self._history.inherited = first.num_boosted_rounds()
        restored = checkpoints.restore(
            self._assignment.checkpoints, self._store, self._group, self._warn
        )
        if restored:
            self._history = restored.state.history
        self._report(messages.Restored(round=self._history.rounds))
        decision = self._agree() if restored else RoundDecision.GO_ON
        if restored and decision > RoundDecision.EVICT:
            booster = restored.booster
        else:
            with self._timed("load"):
                boosting = self._load(restored, edges)
                booster = boosting.begin(first, restored.booster if restored else None)
                self._announce(boosting.training_rows, device_of(booster))
            with self._timed("train"):
                booster, decision = self._train(boosting, booster)

        if self._group.is_leader and decision is RoundDecision.EVICT:
            self._writer.flush()
            self._report(messages.Evicted())
        elif self._group.is_leader:
            self._deliver(booster, decision)
        self._channel.wait_until_killed()  # Freeing the matrices would only cost time.

    def _load(self, restored: checkpoints.Restored | None, edges: Future[BinEdges]) -> Boosting:
        assignment, conditions = self._assignment, self._conditions
        if assignment.is_restart and self._group.is_leader:
            for source in self._plan.data.sources.values():
                for file in source.files:
                    self._sources.check_unchanged(file)
        if restored:
            cause = reproducibility.why_not_exact(self._plan, restored.state.conditions, conditions)
            if self._plugins.may_keep_state:
                cause = "a plugin may keep state that is not in the model"
            if cause:
                message = f"The model may differ from an unbroken run's: {cause}."
                self._warn("restart_not_exact", message)

        if conditions.on_gpu:
            common.require_gpu(self._group.run_outside_group(try_gpu).result(), self._config)
        boosting = Boosting(
            self._plan, self._group, self._plugins, self._config.threads, conditions.on_gpu
        )
        scored = self._spec.scored_sets()
        boosting.load(
            scored, edges, self._sources, self._config.scratch, assignment.external_memory
        )
        return boosting

    def _announce(self, rows: int, device: str) -> None:
        gpu = self._config.gpu
        if gpu:
            common.require_gpu(device, self._config)
        # Each rank sees its one GPU as cuda:0, so the worker's number for it is reported instead.
        mine = np.array([[os.getpid(), rows, gpu.number if gpu else 0]], np.int64)
        everyone = self._group.allgather(mine, self._group.rank, self._group.size).tolist()
        ranks = [
            messages.LoadedRank(
                number=at, pid=pid, rows=rows, device=device.replace(":0", f":{gpu}")
            )
            for at, (pid, rows, gpu) in enumerate(everyone)
        ]
        self._report(messages.Loaded(ranks=ranks))

    def _train(
        self, boosting: Boosting, booster: xgboost.Booster
    ) -> tuple[xgboost.Booster, RoundDecision]:
        """Both loops end in `_Ended`, which `_end_round` raises on every rank alike."""
        evals = boosting.matrices
        context = Context(
            config=self._plugins.config,
            metadata=self._spec.metadata,
            rank=self._group.rank,
            ranks=self._group.size,
            params=boosting.params,
            num_boost_round=self._spec.num_boost_round,
            train=evals.pop(TRAIN_SET),
            evals=evals,
            checkpoint=booster if self._history.rounds else None,
            report=functools.partial(self._end_round, boosting),
        )
        self._saved_at = time.monotonic()
        try:
            if train_loop := self._plugins.train_loop:
                return self._loop_returned(train_loop(context)), RoundDecision.COMPLETED
            self._plugins.start_callbacks(context, booster)
            while True:
                self._plugin_stops = self._plugins.before_round(booster, self._history.rounds)
                boosting.update(booster, self._history.rounds)
                self._end_round(boosting, booster)
        except _Ended as ended:
            if ended.decision is not RoundDecision.EVICT:
                self._plugins.finish_callbacks(ended.booster)
            return ended.booster, ended.decision

    def _loop_returned(self, booster: object) -> xgboost.Booster:
        rounds = self._history.rounds
        if (
            not isinstance(booster, xgboost.Booster)
            or not self._history.scores
            or booster.num_boosted_rounds() != rounds
        ):
            message = "A train_loop must report every round, and return its last booster."
            raise BoostyardError("plugin_failed", message)
        if self._group.is_leader:
            self._checkpoint(booster)
        return booster

    def _end_round(
        self,
        boosting: Boosting,
        booster: xgboost.Booster,
        metrics: Mapping[str, Mapping[str, float]] | None = None,
        checkpoint: bool = False,
    ) -> None:
        policy, history = self._spec.checkpoint, self._history
        if self._plugins.train_loop:
            if booster.num_boosted_rounds() != history.rounds + 1:
                raise ValueError(f"report() expected a booster of {history.rounds + 1} rounds")
            if self._config.gpu:
                common.require_gpu(device_of(booster), self._config)
        scores = boosting.score(booster)
        for name, values in (metrics or {}).items():
            scores.setdefault(name, {}).update({key: rounded(values[key]) for key in values})
        self._plugin_stops |= self._plugins.after_round(booster, history.rounds, scores)
        history.add(scores, self._early_stopping)
        self._report(messages.Scored(round=history.rounds, scores=scores))
        decision = self._agree()

        is_due = (policy.every_rounds and history.rounds % policy.every_rounds == 0) or (
            policy.every_seconds and time.monotonic() - self._saved_at > policy.every_seconds
        )
        if self._group.is_leader:
            self._writer.flush(at_most=checkpoints.MAX_WRITES_PENDING)
            if checkpoint or is_due or decision is not RoundDecision.GO_ON:
                self._checkpoint(booster)
        if decision is not RoundDecision.GO_ON:
            raise _Ended(booster, decision)

    def _checkpoint(self, booster: xgboost.Booster) -> None:
        if self._saved_round < self._history.rounds:
            state = checkpoints.TrainingState(history=self._history, conditions=self._conditions)
            self._writer.checkpoint(booster, state)
            self._saved_at, self._saved_round = time.monotonic(), self._history.rounds

    def _agree(self) -> RoundDecision:
        control = self._channel.control
        reasons = {
            RoundDecision.EVICT: control.evict,
            RoundDecision.STOPPED: control.stop
            or self._assignment.stop_requested
            or self._plugin_stops,
            RoundDecision.COMPLETED: self._history.rounds >= self._spec.num_boost_round,
            RoundDecision.EARLY_STOPPING: self._group.is_leader
            and self._history.has_stalled(self._early_stopping),
        }
        mine = max(
            (decision for decision, holds in reasons.items() if holds), default=RoundDecision.GO_ON
        )
        return RoundDecision(self._group.allreduce_max(mine))

    def _deliver(self, booster: xgboost.Booster, decision: RoundDecision) -> None:
        history, data = self._history, self._plan.data
        if self._early_stopping and history.best_round is None:
            raise BoostyardError(
                "metric_undefined",
                f"{self._early_stopping.metric} of {self._early_stopping.set_name!r} was "
                "undefined in every round, so there is no best one. Watch another metric or set.",
            )
        rounds = history.best_round or history.rounds
        for name, scores in history.scores_at(rounds).items():
            if undefined := [metric for metric, value in scores.items() if value is None]:
                self._warn(
                    "metric_undefined",
                    f"The model's {undefined[0]} on {name!r} is not a finite number. Either the "
                    "metric does not suit that set, or training diverged: try a lower eta.",
                )
        with self._timed("save"):
            stored, importance = self._writer.write_final_model(booster, rounds, self._plan.params)
        model = stored["ubj"]
        features = zip(
            data.columns.feature_names(), data.columns.column_of_each_feature(), strict=True
        )
        result = views.TrainResult(
            rounds=rounds,
            best_round=history.best_round,
            stop_reason=decision.name.lower(),
            metrics=history.scores_at(rounds),
            rows={name: each.rows for name, each in data.sets.items()},
            files={name: len(data.sources[each.source].files) for name, each in data.sets.items()},
            features=[views.Feature(name=name, type=each.feature_type) for name, each in features],
            classes=data.columns.classes and list(data.columns.classes),
            importance=importance,
            model=views.StoredModel(
                uri=self._store.locate(model.key).uri, bytes=model.bytes, sha256=model.sha256
            ),
            timings={step: round(seconds, 3) for step, seconds in self.timings.items()},
            versions=common.VERSIONS,
        )
        self._report(messages.Finished(booster=stored, result=result.model_dump(mode="json")))

    def _report(self, report: messages.Report) -> None:
        if self._group.is_leader:
            self._channel.send(report)

    def _warn(self, code: str, message: str) -> None:
        if self._group.is_leader:
            self._channel.warn(code, message)

    @contextmanager
    def _timed(self, step: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.timings[step] = time.monotonic() - started
