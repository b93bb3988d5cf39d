"""Helpers that the runners of several job kinds share."""

from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import xgboost

from boostyard.errors import BoostyardError
from boostyard.spelling import listing
from boostyard_app.common.gpu_shares import GPU_UNITS
from boostyard_app.common.messages import Assignment, DataSize, Goal, StoredObject
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import StoredPlan
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.sources.source_files import InputFiles, naming_file_in_errors
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine import devices
from boostyard_workers.engine.models import input_models
from boostyard_workers.engine.models.input_models import InputModel
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.ipc.failures import NO_GPU_MEMORY

Preparation = tuple[StoredPlan, DataSize, Goal | None]
"""The result of preparing: the plan, the data's size, and for a sweep the metric to optimise."""

VERSIONS = {"boostyard": version("boostyard"), "xgboost": xgboost.__version__}
"""The library versions that are recorded in a job's result."""


def sources_for(config: ChildConfig, store: Store) -> InputFiles:
    """Return the reader of the input files that the child's job is allowed to read."""
    return InputFiles(store, config.assignment.inputs, config.scratch / "sources")


def require_gpu(device: str, config: ChildConfig) -> None:
    """Raise `gpu_unavailable` unless `device`, which XGBoost really used, is a GPU."""
    # Other ranks may have left too little memory to start CUDA, which is not the worker's fault.
    if config.assignment.gpu_share and NO_GPU_MEMORY.search(device):
        message = f"XGBoost could not start on the GPU of {config.display_name}: {device}."
        raise BoostyardError("gpu_out_of_memory", message)
    if not device.startswith("cuda"):
        raise BoostyardError(
            "gpu_unavailable",
            f"XGBoost could not use the GPU of {config.display_name}, and would have run on "
            f"{device}. Check that worker's driver, and that it has the [server] extra.",
        )


def wait_for_gpu(config: ChildConfig) -> int:
    """Wait until the rank's GPU has passed its check, and return the memory reserved on it."""
    assert config.gpu is not None
    require_gpu(devices.start_gpu().result(), config)
    return config.gpu.memory_bytes * config.units_on(config.gpu) // GPU_UNITS


def load_input_model(
    assignment: Assignment, context: PrepareContext
) -> tuple[InputModel | None, StoredObject | None]:
    """Load the model that the spec refers to, and return it with the job's stored copy.

    A model from another job was copied when this job was submitted. A model file is checked and
    copied here, so that every rank and attempt reads the same bytes. Returns (None, None) if the
    spec refers to no model.
    """
    if (reference := assignment.spec.model_reference) is None:
        return None, None
    return load_model(reference, assignment.inputs.model, assignment, context)


def load_model(
    reference: str, copy: StoredObject | None, assignment: Assignment, context: PrepareContext
) -> tuple[InputModel, StoredObject]:
    """Load a model from `copy`, if submitting made one, and otherwise from the file `reference`."""
    store = context.sources.store
    if copy:
        model = input_models.read(store.get(copy), reference)
        _check_use(model, reference, assignment, context.warn)
        return model, copy
    file, *others = context.sources.list_files([reference])
    if others:
        raise BoostyardError("bad_model", f"{reference} is several files. Name the model's own.")
    with naming_file_in_errors(file.name):
        content = context.sources.read_start(file, file.bytes)
    # Reading forks, and the fork of a thread that has already used OpenMP hangs. That is the case
    # once a job has read its first model, so each file is read in a new thread.
    with ThreadPoolExecutor(1) as thread:
        model = thread.submit(input_models.read_untrusted, content, file.name).result()
    _check_use(model, file.name, assignment, context.warn)
    return model, store.put(f"{context.prefix}/given-model", content)


def _check_use(model: InputModel, name: str, assignment: Assignment, warn: Warn) -> None:
    """Warn of what the job ignores in the model's file, and raise if it cannot continue it."""
    spec = assignment.spec
    is_predicting = spec.kind in ("predict", "evaluate")
    for problem in model.problems:
        warn("model_attribute_ignored", problem)
    if model.best_round and model.is_estimator and is_predicting:
        print(f"{name} predicts with its best {model.best_round} rounds, as its estimator does")
    elif model.best_round:
        rounds = model.booster.num_boosted_rounds()
        stock = "Booster.predict" if is_predicting else "stock XGBoost when it continues"
        warn(
            "past_best_round",
            f"{name} was best at round {model.best_round}, but all its {rounds} rounds are "
            f"used, as by {stock}. To stop there, save booster[:{model.best_round}].",
        )
    if is_predicting or spec.data_spec is None:
        return
    if model.classes and not model.known.classes:
        raise BoostyardError(
            "model_mismatch",
            f"The classes of {name} are {listing(model.classes)}, but training needs text or whole "
            "numbers. Save it after booster.set_attr(scikit_learn=None), and give each label as "
            "its place in that list, counting from 0.",
        )
    for role, columns in spec.data_spec.roles().items():
        trained_on = model.roles.get(role, columns)
        if columns != trained_on and set(columns) == set(trained_on):
            message = f"List data.{role} in the order of init_model: {listing(trained_on)}."
            raise BoostyardError("model_mismatch", message)
