"""One rank of a train job: joins the group, loads its rows, and boosts until the ranks stop.

Every rank must take the same steps in the same order, because many steps are collective operations
that wait for the other ranks. Only rank 0 has the complete scores, and only rank 0 writes
checkpoints and reports progress.
"""

import functools
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager

import numpy as np
import pyarrow
import xgboost
from xgboost.core import XGBoostError

from boostyard import views
from boostyard.errors import BoostyardError
from boostyard.specs import TRAIN_SET
from boostyard_app.common import messages
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine.devices import device_of
from boostyard_workers.engine.diagnostics import drift, training_warnings
from boostyard_workers.engine.errors import xgboost_text
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.metrics.pooling import ChunkVote
from boostyard_workers.engine.metrics.scoring import rounded
from boostyard_workers.engine.models import input_models
from boostyard_workers.engine.plugins import Context, Plugins
from boostyard_workers.engine.training import checkpoints, decision_checks, reproducibility
from boostyard_workers.engine.training.boosting import (
    Boosting,
    ReferenceMatrix,
    reference_matrix_of,
)
from boostyard_workers.engine.training.decisions import Decider, FinalModel
from boostyard_workers.engine.training.history import EarlyStopping, History
from boostyard_workers.engine.training.round_decisions import RoundDecision, TrainingEnded
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.ipc.failures import GroupError
from boostyard_workers.ipc.worker_channel import WorkerChannel
from boostyard_workers.kinds import common, rank_plans
from boostyard_workers.kinds.rank_plans import RankPlan
from boostyard_workers.kinds.train_result import train_result


def run(config: ChildConfig, channel: WorkerChannel, store: Store) -> None:
    pyarrow.set_cpu_count(config.threads)
    started = time.monotonic()
    assignment = config.assignment
    group = Group(assignment.rank, assignment.ranks)
    load_plan = functools.partial(rank_plans.load, assignment, store, channel.warn)
    if group.size == 1:
        _join(group, config, channel)
        # A deferred plan needs the main thread, because XGBoost reports its warnings only there.
        plan = load_plan()
        edges = group.run_outside_group(lambda: _reference_matrix(plan, config.threads))
    else:
        # Joining is mostly waiting for other ranks, so load the plan and bin edges in the meantime.
        loading = group.run_outside_group(load_plan)
        edges = group.run_outside_group(lambda: _reference_matrix(loading.result(), config.threads))
        _join(group, config, channel)
        plan = loading.result()
    training = _Training(config, channel, group, store, plan)
    training.timings["join"] = time.monotonic() - started
    training.run(edges)


def _reference_matrix(plan: RankPlan, threads: int) -> ReferenceMatrix:
    if plan.edge_rows is None or TRAIN_SET in plan.shards:
        return None
    return reference_matrix_of(plan.plan, plan.edge_rows(), threads)


def _join(group: Group, config: ChildConfig, channel: WorkerChannel) -> None:
    """Join the rabit group if there are several ranks, and report that this rank has joined."""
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
    """The state of one rank during one attempt of a train job."""

    def __init__(
        self,
        config: ChildConfig,
        channel: WorkerChannel,
        group: Group,
        store: Store,
        rank_plan: RankPlan,
    ) -> None:
        self._config = config
        self._assignment = assignment = config.assignment
        assert assignment.spec.kind == "train"
        self._spec = spec = assignment.spec
        self._plugins = Plugins(spec.plugins)
        self._plugin_requested_stop = False
        self._saved_at, self._saved_round = time.monotonic(), 0
        self._channel = channel
        self._group = group
        self._store = store
        self._rank_plan = rank_plan
        self._plan = plan = rank_plan.plan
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
            group,
            assignment.prefix,
            plan.data.columns,
            spec.metadata,
            on_saved=lambda saved: channel.send(messages.Checkpointed(checkpoint=saved)),
        )
        self.timings = {"prepare": plan.seconds}
        """The seconds that each step took, for the job's result."""

    def run(self, edges: Future[ReferenceMatrix]) -> None:
        """Restore the last checkpoint, load the data, train, and report the outcome."""
        init_model = None
        if self._plan.init_model:
            init_model = input_models.read(
                self._store.get(self._plan.init_model), "init_model"
            ).booster
            self._history.inherited = init_model.num_boosted_rounds()
        restored = checkpoints.restore(
            self._assignment.checkpoints, self._store, self._group, self._warn
        )
        if restored:
            self._history = restored.state.history
        self._report(messages.Restored(round=self._history.rounds))
        if not restored and not self._assignment.cpus:
            # This rank was placed only to turn a stopped job's checkpoint into a model, so it has
            # reserved no CPUs or memory with which to train.
            message = "The job was stopped, but all its checkpoints are damaged. Submit it again."
            raise BoostyardError("checkpoint_damaged", message)
        decision = self._agree_on_decision() if restored else RoundDecision.CONTINUE
        # If the job is already finished at its checkpoint, the model is written without loading
        # data.
        if restored and decision > RoundDecision.EVICT:
            booster = restored.booster
        else:
            with self._timed("load"):
                boosting = self._load(restored, edges)
                booster = boosting.begin(init_model, restored.booster if restored else None)
                self._report_loaded(boosting.training_rows, device_of(booster))
            with self._timed("train"):
                booster, decision = self._train(boosting, booster)

        if self._group.is_leader and decision is RoundDecision.EVICT:
            self._writer.flush()
            self._report(messages.Evicted())
        elif decision is not RoundDecision.EVICT:
            final = self._final_model(booster)
            if self._group.is_leader:
                self._finish_job(final, decision)
        if not self._assignment.is_single_rank_of_sweep:
            # Wait here instead of returning, which would spend time on freeing the matrices.
            self._channel.wait_until_killed()

    def _load(
        self, restored: checkpoints.Restored | None, edges: Future[ReferenceMatrix]
    ) -> Boosting:
        """Load this rank's matrices, after checking the input files and the GPU.

        After a restart, this also warns if the model may differ from an uninterrupted run's.
        """
        assignment, conditions = self._assignment, self._conditions
        if assignment.is_restart and self._group.is_leader:
            for source in self._plan.data.sources.values():
                for file in source.files:
                    self._sources.check_unchanged(file)
        if restored:
            shares_bins = self._rank_plan.edge_rows is not None
            cause = reproducibility.why_not_exact(
                self._plan.params, shares_bins, restored.state.conditions, conditions
            )
            if self._plugins.may_keep_state:
                cause = "a plugin may keep state that is not in the model"
            if cause:
                message = f"The model may differ from an unbroken run's: {cause}."
                self._warn("restart_not_exact", message)

        boosting = Boosting(
            self._plan, self._group, self._plugins, self._config.threads, conditions.on_gpu
        )
        scored = self._spec.scored_sets()
        vote = ChunkVote(self._spec, self._plan, self._group, self._store, assignment.prefix)
        scratch, shards = self._config.scratch, self._rank_plan.shards
        wait_for_gpu = functools.partial(common.wait_for_gpu, self._config)
        boosting.load(
            scored,
            edges,
            self._sources,
            scratch,
            assignment.external_memory,
            vote,
            shards,
            wait_for_gpu,
        )
        decision_checks.check_held_out_rows(self._spec, boosting.matrices, self._group)
        return boosting

    def _report_loaded(self, rows: int, device: str) -> None:
        """Gather every rank's process id, row count and device, for rank 0 to report."""
        gpu = self._config.gpu
        if gpu:
            common.require_gpu(device, self._config)
        # Each rank sees its only GPU as cuda:0, so the GPU's number on its worker is reported.
        this_rank = np.array([[os.getpid(), rows, gpu.number if gpu else 0]], np.int64)
        all_ranks = self._group.allgather(this_rank, self._group.rank, self._group.size).tolist()
        ranks = [
            messages.LoadedRank(
                number=number,
                pid=pid,
                rows=rank_rows,
                device=device.replace(":0", f":{gpu_number}"),
            )
            for number, (pid, rank_rows, gpu_number) in enumerate(all_ranks)
        ]
        self._report(messages.Loaded(ranks=ranks))

    def _train(
        self, boosting: Boosting, booster: xgboost.Booster
    ) -> tuple[xgboost.Booster, RoundDecision]:
        """Run the built-in loop or the plugin's loop, and return the booster and why it ended.

        `_end_round` ends either loop by raising `TrainingEnded` on every rank in the same round. A
        plugin's loop may also return by itself.
        """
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
                return self._finish_plugin_loop(train_loop(context)), RoundDecision.COMPLETED
            self._plugins.start_callbacks(context, booster)
            while True:
                self._plugin_requested_stop = self._plugins.before_round(
                    booster, self._history.rounds
                )
                boosting.update(booster, self._history.rounds)
                self._end_round(boosting, booster)
        except TrainingEnded as ended:
            if ended.decision is not RoundDecision.EVICT:
                self._plugins.finish_callbacks(ended.booster)
            return ended.booster, ended.decision

    def _finish_plugin_loop(self, booster: object) -> xgboost.Booster:
        """Check and checkpoint the booster that a plugin's loop returned."""
        rounds = self._history.rounds
        if (
            not isinstance(booster, xgboost.Booster)
            or not self._history.scores
            or booster.num_boosted_rounds() != rounds
        ):
            message = "A train_loop must report every round, and return its last booster."
            raise BoostyardError("plugin_failed", message)
        if self._group.is_leader:
            self._checkpoint(booster, is_last=True)
        return booster

    def _end_round(
        self,
        boosting: Boosting,
        booster: xgboost.Booster,
        metrics: Mapping[str, Mapping[str, float]] | None = None,
        checkpoint: bool = False,
    ) -> None:
        """Score and report a round, checkpoint if due, and raise `TrainingEnded` to stop.

        A plugin's loop calls this as `context.report`.
        """
        policy, history = self._spec.checkpoint, self._history
        if self._plugins.train_loop:
            if booster.num_boosted_rounds() != history.rounds + 1:
                raise ValueError(f"report() expected a booster of {history.rounds + 1} rounds")
            if self._config.gpu:
                common.require_gpu(device_of(booster), self._config)
        scores = boosting.score(booster)
        for name, values in (metrics or {}).items():
            scores.setdefault(name, {}).update({key: rounded(values[key]) for key in values})
        self._plugin_requested_stop |= self._plugins.after_round(booster, history.rounds, scores)
        history.add(scores, self._early_stopping)
        self._report(messages.Scored(round=history.rounds, scores=scores))
        decision = self._agree_on_decision()
        is_last = decision is not RoundDecision.CONTINUE

        is_due = (policy.every_rounds and history.rounds % policy.every_rounds == 0) or (
            policy.every_seconds and time.monotonic() - self._saved_at > policy.every_seconds
        )
        if self._group.is_leader:
            # This does not wait. It raises the error of any background write that has failed.
            self._writer.flush(at_most=checkpoints.MAX_WRITES_PENDING)
            if checkpoint or is_due or is_last:
                self._checkpoint(booster, is_last)
        if is_last:
            raise TrainingEnded(booster, decision)

    def _checkpoint(self, booster: xgboost.Booster, is_last: bool) -> None:
        """Queue a checkpoint, unless this attempt has already queued one for the current round."""
        if self._saved_round < self._history.rounds:
            state = checkpoints.TrainingState(history=self._history, conditions=self._conditions)
            self._writer.checkpoint(booster, state, is_last)
            self._saved_at, self._saved_round = time.monotonic(), self._history.rounds

    def _agree_on_decision(self) -> RoundDecision:
        """Decide with the other ranks whether to continue, so that all stop in the same round."""
        control = self._channel.control
        reasons = {
            RoundDecision.EVICT: control.evict,
            RoundDecision.STOPPED: control.stop
            or self._assignment.stop_requested
            or self._plugin_requested_stop,
            RoundDecision.COMPLETED: self._history.rounds >= self._spec.num_boost_round,
            RoundDecision.EARLY_STOPPING: self._group.is_leader
            and self._history.has_stalled(self._early_stopping),
        }
        proposal = max(
            (decision for decision, applies in reasons.items() if applies),
            default=RoundDecision.CONTINUE,
        )
        return RoundDecision(self._group.allreduce_max(proposal))

    def _final_model(self, booster: xgboost.Booster) -> FinalModel:
        """Do any averaging, calibration and choice of threshold. Every rank must call this."""
        if not (self._spec.makes_decisions() or self._plan.averaged):
            return FinalModel(booster, self._history.kept_rounds)
        # The last checkpoint is stored first, so that a fault in this step loses no round.
        self._writer.flush()
        # Only rank 0 has the scores that show the best round.
        rounds = self._group.allreduce_max(self._history.kept_rounds * self._group.is_leader)
        decider = Decider(
            self._spec,
            self._plan,
            self._group,
            self._sources,
            self._plugins,
            self._config.threads,
            self._warn,
            self._report_progress,
        )
        with self._timed("decide"):
            return decider.decide(booster, rounds)

    def _report_progress(self) -> None:
        """Keep a long step after training on GPUs from being taken for a round that has hung."""
        if self._conditions.on_gpu and "train" in self.timings:
            self._report(messages.Loaded(ranks=[]))

    def _finish_job(self, final: FinalModel, decision: RoundDecision) -> None:
        """Store the final model, cut at the best round if any, and report the job's result."""
        history = self._history
        if self._early_stopping and history.best_round is None:
            raise BoostyardError(
                "metric_undefined",
                f"{self._early_stopping.metric} of {self._early_stopping.set_name!r} was "
                "undefined in every round, so there is no best one. Watch another metric or set.",
            )
        metrics = final.scores or history.scores_at(history.kept_rounds)
        for name, scores in metrics.items():
            if undefined := [metric for metric, value in scores.items() if value is None]:
                self._warn(
                    "metric_undefined",
                    f"The model's {undefined[0]} on {name!r} is not a finite number. Either the "
                    "metric does not suit that set, or training diverged: try a lower eta.",
                )
        with self._timed("save"):
            profile = self._rank_plan.profile
            attributes = {drift.ATTRIBUTE: profile()} if profile else {}
            stored, importance = self._writer.write_final_model(
                final, self._plan.params, attributes
            )
        is_in_sweep = self._assignment.inputs.sweep_plan is not None
        training_warnings.warn_of_result(
            self._spec, self._plan, history, importance, is_in_sweep, self._warn
        )
        model = views.StoredModel(
            uri=self._store.locate(stored["ubj"].key).uri,
            bytes=stored["ubj"].bytes,
            sha256=stored["ubj"].sha256,
        )
        result = train_result(
            self._plan, history, final, decision.name.lower(), model, importance, self.timings
        )
        result.metrics, result.chosen_on = metrics, self._spec.chosen_on()
        self._report(messages.Finished(booster=stored, result=result.model_dump(mode="json")))

    def _report(self, report: messages.Report) -> None:
        """Send `report` to the worker if this is rank 0, which reports for the whole group."""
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
