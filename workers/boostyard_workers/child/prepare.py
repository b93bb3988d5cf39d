"""Prepares a job: reads its data, tries its parameters or its model, and stores the plan."""

import time

import pyarrow

from boostyard.errors import BoostyardError
from boostyard_app.common.messages import Assignment, DataSize, Goal, Joined, Prepared, StoredObject
from boostyard_workers.data.plan import StoredPlan, SweepPlan, load_plan
from boostyard_workers.data.planning.planner import Workplace
from boostyard_workers.data.sources.source_files import reading
from boostyard_workers.engine.models import input_models
from boostyard_workers.engine.models.input_models import GivenModel
from boostyard_workers.ipc.child_config import Errand
from boostyard_workers.ipc.worker_channel import Link
from boostyard_workers.kinds import common, prepare_predicting, prepare_training


def run(errand: Errand, link: Link) -> None:
    started = time.monotonic()
    link.send(Joined())
    pyarrow.set_cpu_count(1)  # Preparing reserves no CPUs, so it takes as few as it can.
    assignment, store = errand.assignment, common.store_for(errand)
    at = Workplace(common.sources_for(errand, store), assignment.prefix, errand.scratch, link.warn)

    plan, size, goal = _plan(assignment, at)
    plan.seconds = time.monotonic() - started
    stored = store.put(f"{at.prefix}/plan.json", plan.model_dump_json().encode())
    link.send(Prepared(plan=stored, size=size, goal=goal))


def _plan(assignment: Assignment, at: Workplace) -> tuple[StoredPlan, DataSize, Goal | None]:
    spec, store = assignment.spec, at.sources.store
    if spec.kind == "train" and assignment.inputs.sweep_plan:
        shared = load_plan(SweepPlan, store.get(assignment.inputs.sweep_plan))
        material = prepare_training.material_of_sweep(spec, shared, store)
        return *prepare_training.plan_training(spec, material, at), None

    model, stored_model = _given_model(assignment, at)
    if spec.kind == "tune":
        return prepare_training.plan_sweep(spec, model, stored_model, at)
    if spec.kind == "train":
        material = prepare_training.read_material(spec, model, stored_model, at)
        return *prepare_training.plan_training(spec, material, at), None
    assert model is not None and stored_model is not None
    return *prepare_predicting.plan_predicting(spec, model, stored_model, at), None


def _given_model(
    assignment: Assignment, at: Workplace
) -> tuple[GivenModel | None, StoredObject | None]:
    reference, store = assignment.spec.model_reference, at.sources.store
    if reference is None:
        return None, None
    if copy := assignment.inputs.model:
        return input_models.read(store.get(copy), reference), copy
    file, *others = at.sources.list_files([reference])
    if others:
        raise BoostyardError("bad_model", f"{reference} is several files. Name the model's own.")
    with reading(file.name), at.sources.open(file) as stream:
        content = store.patiently(lambda: stream.read_at(file.bytes, 0))
    model = input_models.read_foreign(content, file.name)
    rounds = model.booster.num_boosted_rounds()
    if model.best_round and model.best_round < rounds:
        at.warn(
            "past_best_round",
            f"{file.name} was best at round {model.best_round}, but all its {rounds} rounds are "
            f"used, as by Booster.predict. To stop there, save booster[:{model.best_round}].",
        )
    return model, store.put(f"{at.prefix}/given-model", content)
