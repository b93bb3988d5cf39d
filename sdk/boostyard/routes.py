"""Every route, once. `Client` and `AsyncClient` make their methods from these."""

import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

from boostyard import endings
from boostyard.calls import Call, Listing
from boostyard.specs import AnySpec
from boostyard.views import (
    Checkpoint,
    Dataset,
    Event,
    Job,
    Key,
    LogLine,
    Metrics,
    NewKey,
    Page,
    Project,
    Trial,
    Worker,
)


def upload(name: str, size: int) -> Call[Dataset]:
    headers = {**_once(), "Content-Length": str(size), "Content-Type": "application/octet-stream"}
    query = {"name": name}
    return Call("POST", _path("datasets"), Dataset.model_validate_json, query, headers=headers)


def dataset(dataset_id: str) -> Call[Dataset]:
    """Describe one dataset."""
    return Call("GET", _path("datasets", dataset_id), Dataset.model_validate_json)


def datasets() -> Listing[Dataset]:
    """Iterate over datasets, newest first."""
    return Listing(_path("datasets"), Page[Dataset])


def delete_dataset(dataset_id: str) -> Call[None]:
    """Remove a dataset that no unfinished job needs."""
    return Call("DELETE", _path("datasets", dataset_id), _nothing)


def submit(spec: AnySpec | Mapping[str, Any], *, idempotency_key: str | None = None) -> Call[Job]:
    """Submit a job. Sent again with the same key, it returns the original job."""
    if isinstance(spec, BaseModel):
        spec = spec.model_dump(mode="json", exclude_unset=True) | {"kind": spec.kind}
    headers = _once(idempotency_key)
    return Call("POST", _path("jobs"), Job.model_validate_json, json=dict(spec), headers=headers)


def job(job_id: str, *, wait: float = 0) -> Call[Job]:
    """Get a job. With `wait`, as soon as it ends or that many seconds are up."""
    return Call("GET", _path("jobs", job_id), Job.model_validate_json, {"wait": wait}, waits=wait)


def jobs(
    *,
    state: str | Sequence[str] | None = None,
    kind: str | None = None,
    parent_id: str | None = None,
    labels: Mapping[str, str] | None = None,
    top_level: bool = False,
) -> Listing[Job]:
    """Iterate over jobs, newest first. `top_level` leaves out the jobs of sweeps."""
    label = [f"{key}:{value}" for key, value in (labels or {}).items()]
    query = {"state": state, "kind": kind, "parent_id": parent_id, "label": label}
    return Listing(_path("jobs"), Page[Job], {**query, "top_level": top_level})


def cancel(job_id: str) -> Call[Job]:
    """End a job now."""
    return Call("POST", _path("jobs", job_id, "cancel"), Job.model_validate_json)


def stop(job_id: str) -> Call[Job]:
    """Let a job finish its current round, and succeed with the model so far."""
    return Call("POST", _path("jobs", job_id, "stop"), Job.model_validate_json)


def resume(job_id: str, *, idempotency_key: str | None = None) -> Call[Job]:
    """Start a new job from the last checkpoint of a failed or cancelled one."""
    headers = _once(idempotency_key)
    return Call("POST", _path("jobs", job_id, "resume"), Job.model_validate_json, headers=headers)


def delete(job_id: str) -> Call[None]:
    """Remove an ended job and its stored objects."""
    return Call("DELETE", _path("jobs", job_id), _nothing)


def metrics(job_id: str, *, after: int = 0) -> Call[Metrics]:
    """The scores of every round after that one."""
    path = _path("jobs", job_id, "metrics")
    return Call("GET", path, Metrics.model_validate_json, {"after": after})


def events(job_id: str) -> Listing[Event]:
    """Iterate over a job's moves, oldest first."""
    return Listing(_path("jobs", job_id, "events"), Page[Event])


def logs(job_id: str, *, rank: int | None = None) -> Listing[LogLine]:
    """Iterate over what a job's processes printed."""
    return Listing(_path("jobs", job_id, "logs"), Page[LogLine], {"rank": rank})


def checkpoints(job_id: str) -> Listing[Checkpoint]:
    """Iterate over the checkpoints that are kept."""
    return Listing(_path("jobs", job_id, "checkpoints"), Page[Checkpoint])


def trials(job_id: str) -> Listing[Trial]:
    """Iterate over a sweep's trials so far."""
    return Listing(_path("jobs", job_id, "trials"), Page[Trial])


def model(job_id: str, target: Path, format: str | None, round: int | None) -> Call[None]:
    query = {"format": format or endings.model_format(target), "round": round}
    return Call("GET", _path("jobs", job_id, "model"), _nothing, query)


def predictions(job_id: str, target: Path, format: str | None) -> Call[None]:
    query = {"format": format or endings.predictions_format(target)}
    return Call("GET", _path("jobs", job_id, "predictions"), _nothing, query)


def workers() -> Listing[Worker]:
    """Iterate over workers, with what each has free."""
    return Listing(_path("workers"), Page[Worker])


def drain(worker: str) -> Call[Worker]:
    """Give a worker no new ranks, and move its running ones away."""
    return Call("POST", _path("workers", worker, "drain"), Worker.model_validate_json)


def undrain(worker: str) -> Call[Worker]:
    """Let a drained worker take ranks again."""
    return Call("POST", _path("workers", worker, "undrain"), Worker.model_validate_json)


def project(name: str) -> Call[Project]:
    """A project's quotas, data roots and usage."""
    return Call("GET", _path("projects", name), Project.model_validate_json)


def projects() -> Listing[Project]:
    """Iterate over every project for an operator, and their own for anyone else."""
    return Listing(_path("projects"), Page[Project])


def put_project(
    name: str,
    *,
    quotas: Mapping[str, int | None] | None = None,
    data_roots: list[str] | None = None,
) -> Call[Project]:
    """Make a project, or replace all of its settings."""
    body = {"quotas": dict(quotas or {}), "data_roots": data_roots}
    return Call("PUT", _path("projects", name), Project.model_validate_json, json=body)


def create_key(role: str, *, project: str | None = None, name: str | None = None) -> Call[NewKey]:
    """Make a key. Only this answer has its secret."""
    body = {"role": role, "project": project, "name": name}
    return Call("POST", _path("keys"), NewKey.model_validate_json, json=body, repeatable=False)


def keys() -> Listing[Key]:
    """Iterate over keys, newest first."""
    return Listing(_path("keys"), Page[Key])


def revoke_key(key_id: str) -> Call[None]:
    """Revoke a key, at once and for good."""
    return Call("DELETE", _path("keys", key_id), _nothing)


def _path(*segments: str) -> str:
    return "/v1/" + "/".join(quote(each, safe="").replace(".", "%2E") for each in segments)


def _once(idempotency_key: str | None = None) -> dict[str, str]:
    return {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}


def _nothing(_: bytes) -> None:
    return None
