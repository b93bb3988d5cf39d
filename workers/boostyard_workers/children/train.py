"""One rank of an attempt: joins the group, loads its rows, and boosts until it is told to stop.

Every rank takes the same steps, since each may wait for the others. Rank 0 alone keeps the
history, writes the checkpoints and reports.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from importlib.metadata import version

import numpy as np
import pyarrow
import xgboost
from xgboost.core import XGBoostError

from boostyard import views
from boostyard.errors import BoostyardError
from boostyard_app import messages
from boostyard_workers.children.errand import Errand
from boostyard_workers.children.failures import GroupError
from boostyard_workers.children.link import Link
from boostyard_workers.data.plan import Plan, load_plan
from boostyard_workers.data.sources import Sources
from boostyard_workers.data.store import Store
from boostyard_workers.engine import checkpoints, repeatability
from boostyard_workers.engine.boosting import Boosting
from boostyard_workers.engine.devices import device_of, try_gpu
from boostyard_workers.engine.errors import xgboost_text
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.history import History, Watch

OWN_VERSION = version("boostyard")


class Verdict(IntEnum):
    """What to do after a round. The group takes the highest that any rank comes to."""

    GO_ON = 0
    GIVE_WAY = 1
    STOPPED = 2
    COMPLETED = 3
    EARLY_STOPPING = 4


def run(errand: Errand, link: Link) -> None:
    pyarrow.set_cpu_count(errand.threads)
    started = time.monotonic()
    if errand.gpu:
        print(f"Pinned to {os.environ['CUDA_VISIBLE_DEVICES']}.")
    group = _join(errand, link)
    store = Store(errand.storage_url, errand.outage_seconds)
    assert errand.assignment.plan is not None
    training = _Training(errand, link, group, store, load_plan(store.get(errand.assignment.plan)))
    training.timings["join"] = time.monotonic() - started
    training.run()


def _join(errand: Errand, link: Link) -> Group:
    group = Group(errand.assignment.rank, errand.assignment.ranks)
    if group.size > 1:
        tracker = link.wait_for_tracker()
        try:
            group.join(tracker)
        except XGBoostError as error:
            print(xgboost_text(error))
            raise GroupError(
                "group_broken",
                f"The group did not form: {errand.title}, at {errand.host}, could not reach the "
                f"tracker on worker {tracker.worker!r}, at {tracker.host}, or a peer. Check each "
                "worker's --advertise-host, and that no firewall or NAT lies between them.",
            ) from error
    link.send(messages.Joined())
    return group


class _Training:
    def __init__(self, errand: Errand, link: Link, group: Group, store: Store, plan: Plan) -> None:
        self._errand = errand
        self._assignment = assignment = errand.assignment
        self._spec = spec = assignment.spec
        self._link = link
        self._group = group
        self._store = store
        self._plan = plan
        self._sources = Sources(store, assignment.inputs)
        self._conditions = repeatability.Conditions(
            ranks=group.size, xgboost_version=xgboost.__version__, on_gpu=assignment.gpu is not None
        )
        self._history = History()
        self._watch = None
        if spec.early_stopping and plan.watched_metric:
            watched = spec.early_stopping.eval_set or spec.data.eval_names()[0]
            self._watch = Watch(watched, plan.watched_metric, spec.early_stopping.rounds)
        self._archivist = checkpoints.Archivist(
            store,
            assignment.prefix,
            plan.data.columns,
            spec.metadata,
            on_saved=lambda saved: link.send(messages.Checkpointed(checkpoint=saved)),
        )
        self.timings = {"prepare": plan.seconds}

    def run(self) -> None:
        restored = checkpoints.restore(
            self._assignment.checkpoints, self._store, self._group, self._warn
        )
        if restored:
            self._history = restored.state.history
        self._report(messages.Restored(round=self._history.rounds))
        verdict = self._agree() if restored else Verdict.GO_ON
        if restored and verdict > Verdict.GIVE_WAY:
            booster = restored.booster
        else:
            with self._timed("load"):
                boosting, booster = self._load(restored)
            with self._timed("train"):
                verdict = self._boost(boosting, booster)

        if self._group.leads and verdict is Verdict.GIVE_WAY:
            self._archivist.settle()
            self._report(messages.GaveWay())
        elif self._group.leads:
            self._deliver(booster, verdict)
        self._link.wait_to_be_ended()  # Freeing the matrices would only cost time.

    def _load(self, restored: checkpoints.Restored | None) -> tuple[Boosting, xgboost.Booster]:
        assignment, conditions = self._assignment, self._conditions
        if assignment.is_restart and self._group.leads:
            for source in self._plan.data.sources.values():
                for file in source.files:
                    self._sources.check_unchanged(file)
        if restored and (
            cause := repeatability.why_not_exact(
                self._plan.params, restored.state.conditions, conditions
            )
        ):
            self._warn(
                "restart_not_exact", f"The model may differ from an unbroken run's: {cause}."
            )

        if conditions.on_gpu:
            self._require_gpu(self._group.outside(try_gpu).result())
        boosting = Boosting(self._plan, self._group, self._errand.threads, conditions.on_gpu)
        scored = self._spec.scored_sets()
        boosting.load(scored, self._sources, self._errand.scratch, assignment.external_memory)
        booster = boosting.begin(restored.booster if restored else None)
        self._announce(boosting.training_rows, device_of(booster))
        return boosting, booster

    def _require_gpu(self, device: str) -> None:
        if not device.startswith("cuda"):
            raise BoostyardError(
                "gpu_unavailable",
                f"XGBoost could not use the GPU of {self._errand.title}, and would have trained on "
                f"{device}. Check that worker's driver, and that it has the [server] extra.",
            )

    def _announce(self, rows: int, device: str) -> None:
        gpu = self._errand.gpu
        if gpu:
            self._require_gpu(device)
        # Each rank sees its one GPU as cuda:0, so the worker's number for it is reported instead.
        mine = np.array([[os.getpid(), rows, gpu.number if gpu else 0]], np.int64)
        everyone = self._group.stacked(mine, self._group.rank, self._group.size).tolist()
        ranks = [
            messages.LoadedRank(pid=pid, rows=rows, device=device.replace(":0", f":{gpu}"))
            for pid, rows, gpu in everyone
        ]
        self._report(messages.Loaded(ranks=ranks))

    def _boost(self, boosting: Boosting, booster: xgboost.Booster) -> Verdict:
        policy, history = self._spec.checkpoint, self._history
        saved_at = time.monotonic()
        verdict = Verdict.GO_ON
        while verdict is Verdict.GO_ON:
            scores = boosting.boost(booster, history.rounds)
            history.add(scores, self._watch)
            self._report(messages.Scored(round=history.rounds, scores=scores))
            verdict = self._agree()
            if not self._group.leads:
                continue
            self._archivist.settle(at_most=checkpoints.MOST_WRITES_PENDING)
            if (
                verdict is not Verdict.GO_ON
                or (policy.every_rounds and history.rounds % policy.every_rounds == 0)
                or (policy.every_seconds and time.monotonic() - saved_at > policy.every_seconds)
            ):
                state = checkpoints.TrainingState(history=history, conditions=self._conditions)
                self._archivist.checkpoint(booster, state)
                saved_at = time.monotonic()
        return verdict

    def _agree(self) -> Verdict:
        orders = self._link.orders
        reasons = {
            Verdict.GIVE_WAY: orders.give_way,
            Verdict.STOPPED: orders.stop or self._assignment.stop_requested,
            Verdict.COMPLETED: self._history.rounds >= self._spec.num_boost_round,
            Verdict.EARLY_STOPPING: self._group.leads and self._history.has_stalled(self._watch),
        }
        mine = max((verdict for verdict, holds in reasons.items() if holds), default=Verdict.GO_ON)
        return Verdict(self._group.highest(mine))

    def _deliver(self, booster: xgboost.Booster, verdict: Verdict) -> None:
        history, data = self._history, self._plan.data
        if self._watch and history.best_round is None:
            raise BoostyardError(
                "metric_undefined",
                f"{self._watch.metric} of {self._watch.set_name!r} was undefined in every round, "
                "so there is no best one. Watch another metric or set.",
            )
        rounds = history.best_round or history.rounds
        for name, scores in history.scores[rounds - 1].items():
            if undefined := [metric for metric, value in scores.items() if value is None]:
                self._warn(
                    "metric_undefined",
                    f"The model's {undefined[0]} on {name!r} is not a finite number. Either the "
                    "metric does not suit that set, or training diverged: try a lower eta.",
                )
        with self._timed("save"):
            stored, importance = self._archivist.deliver(booster, rounds, self._plan.params)
        model = stored["ubj"]
        features = zip(
            data.columns.feature_names(), data.columns.column_of_each_feature(), strict=True
        )
        result = views.TrainResult(
            rounds=rounds,
            best_round=history.best_round,
            stop_reason=verdict.name.lower(),
            metrics=history.scores[rounds - 1],
            rows={name: each.rows for name, each in data.sets.items()},
            files={name: len(data.sources[each.source].files) for name, each in data.sets.items()},
            features=[views.Feature(name=name, type=each.feature_type) for name, each in features],
            classes=data.columns.classes and list(data.columns.classes),
            importance=importance,
            model=views.StoredModel(
                uri=self._store.locate(model.key).uri, bytes=model.bytes, sha256=model.sha256
            ),
            timings={step: round(seconds, 3) for step, seconds in self.timings.items()},
            versions={"boostyard": OWN_VERSION, "xgboost": xgboost.__version__},
        )
        self._report(messages.Finished(booster=stored, result=result.model_dump(mode="json")))

    def _report(self, report: messages.Report) -> None:
        if self._group.leads:
            self._link.send(report)

    def _warn(self, code: str, message: str) -> None:
        if self._group.leads:
            self._link.warn(code, message)

    @contextmanager
    def _timed(self, step: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.timings[step] = time.monotonic() - started
