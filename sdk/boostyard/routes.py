"""One function for each API route, from which `Client` and `AsyncClient` build their methods.

A function here only describes its request. Its name, signature and docstring become those of the
client method, so the docstrings are written for the client's users.
"""

import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from boostyard import endings
from boostyard.calls import Call, Listing
from boostyard.errors import BoostyardError
from boostyard.registry import Alias, AliasMove, ModelVersion, RegisteredModel
from boostyard.reports import Report
from boostyard.specs import GateSpec
from boostyard.specs.base import REGISTRY_SCHEME, registry_reference
from boostyard.specs.python_values import plain
from boostyard.transfers import CHECKSUMMED_MEDIA_TYPE
from boostyard.views import (
    Checkpoint,
    Dataset,
    Event,
    Identity,
    Job,
    Key,
    LogLine,
    Metrics,
    NewKey,
    Page,
    Pool,
    Project,
    Trial,
    Worker,
)
from boostyard.webhook_views import Delivery, NewWebhook, Webhook

FOLLOW_SECONDS = 2


def upload(name: str, size: int, idempotency_key: str | None = None) -> Call[Dataset]:
    headers = {
        **_idempotency_header(idempotency_key),
        "Content-Length": str(size),
        "Content-Type": "application/octet-stream",
    }
    query = {"name": name}
    return Call("POST", _path("datasets"), Dataset.model_validate_json, query, headers=headers)


def uploaded_with(idempotency_key: str) -> Call[Page[Dataset]]:
    query = {"idempotency_key": idempotency_key}
    return Call("GET", _path("datasets"), Page[Dataset].model_validate_json, query)


def dataset(dataset_id: str) -> Call[Dataset]:
    """Return one uploaded dataset."""
    return Call("GET", _path("datasets", dataset_id), Dataset.model_validate_json)


def datasets() -> Listing[Dataset]:
    """Iterate over the uploaded datasets, newest first."""
    return Listing(_path("datasets"), Page[Dataset])


def delete_dataset(dataset_id: str) -> Call[None]:
    """Delete a dataset. The request fails while an unfinished job uses the dataset."""
    return Call("DELETE", _path("datasets", dataset_id), _ignore_body)


def submit(spec: dict[str, Any], idempotency_key: str | None) -> Call[Job]:
    headers = _idempotency_header(idempotency_key)
    return Call("POST", _path("jobs"), Job.model_validate_json, json=spec, headers=headers)


def job(job_id: str, *, wait: float = 0) -> Call[Job]:
    """Return a job. With `wait`, first wait up to that many seconds for the job to end."""
    return Call("GET", _path("jobs", job_id), Job.model_validate_json, {"wait": wait}, waits=wait)


def jobs(
    *,
    state: str | Sequence[str] | None = None,
    kind: str | None = None,
    parent_id: str | None = None,
    labels: Mapping[str, str] | None = None,
    top_level: bool = False,
    search: str | None = None,
) -> Listing[Job]:
    """Iterate over the jobs that match every given filter, newest first.

    `parent_id` selects the child jobs of one sweep, and `top_level` leaves out the child jobs of
    all sweeps. `search` is a part of the job's name or id, in upper or lower case.
    """
    label = [f"{key}:{value}" for key, value in (labels or {}).items()]
    query = {"state": state, "kind": kind, "parent_id": parent_id, "label": label}
    return Listing(_path("jobs"), Page[Job], {**query, "top_level": top_level, "search": search})


def cancel(job_id: str) -> Call[Job]:
    """Cancel a job immediately. Its checkpoints are kept."""
    return Call("POST", _path("jobs", job_id, "cancel"), Job.model_validate_json)


def stop(job_id: str) -> Call[Job]:
    """Ask a job to finish its current round, and then succeed with the model trained so far."""
    return Call("POST", _path("jobs", job_id, "stop"), Job.model_validate_json)


def resume(job_id: str, *, idempotency_key: str | None = None) -> Call[Job]:
    """Start a new job from the last checkpoint of a failed or cancelled job, and return it."""
    headers = _idempotency_header(idempotency_key)
    return Call("POST", _path("jobs", job_id, "resume"), Job.model_validate_json, headers=headers)


def delete(job_id: str) -> Call[None]:
    """Delete a job that has ended, together with its stored files."""
    return Call("DELETE", _path("jobs", job_id), _ignore_body)


def metrics(job_id: str, *, after: int = 0) -> Call[Metrics]:
    """Return a job's metrics for every round later than round `after`."""
    path = _path("jobs", job_id, "metrics")
    return Call("GET", path, Metrics.model_validate_json, {"after": after})


def events(job_id: str) -> Listing[Event]:
    """Iterate over a job's events, such as its state transitions, oldest first."""
    return Listing(_path("jobs", job_id, "events"), Page[Event])


def logs(job_id: str, *, rank: int | None = None, follow: bool = False) -> Listing[LogLine]:
    """Iterate over the log lines of a job's processes, or only those of one `rank`.

    With `follow`, keep yielding new lines until the job ends.
    """
    poll = job(job_id, wait=FOLLOW_SECONDS) if follow else None
    return Listing(_path("jobs", job_id, "logs"), Page[LogLine], {"rank": rank}, poll)


def checkpoints(job_id: str) -> Listing[Checkpoint]:
    """Iterate over a job's stored checkpoints."""
    return Listing(_path("jobs", job_id, "checkpoints"), Page[Checkpoint])


def trials(job_id: str) -> Listing[Trial]:
    """Iterate over the trials that a sweep has started so far."""
    return Listing(_path("jobs", job_id, "trials"), Page[Trial])


def model(job_id: str, target: Path, format: str | None, round: int | None) -> Call[None]:
    query = {"format": format or endings.model_format(target), "round": round}
    if not job_id.startswith(REGISTRY_SCHEME):
        return Call("GET", _path("jobs", job_id, "model"), _ignore_body, query)
    if round is not None:
        raise BoostyardError("invalid_parameter", "A registered model has no checkpoints.")
    return Call("GET", f"{_version_path(job_id, None)}/model", _ignore_body, query)


def predictions(job_id: str, target: Path, format: str | None) -> Call[None]:
    query = {"format": format or endings.predictions_format(target)}
    # The checksum is requested in a header, because an older service ignores an unknown header but
    # refuses an unknown query parameter.
    headers = {"Accept": f"{CHECKSUMMED_MEDIA_TYPE}, */*;q=0.5"}
    return Call("GET", _path("jobs", job_id, "predictions"), _ignore_body, query, headers=headers)


def report(job_id: str) -> Call[Report]:
    """Return the report of an evaluate job that has succeeded."""
    return Call("GET", _path("jobs", job_id, "report"), Report.model_validate_json)


def report_file(job_id: str, target: Path, format: str | None) -> Call[None]:
    query = {"format": format or endings.report_format(target)}
    return Call("GET", _path("jobs", job_id, "report"), _ignore_body, query)


def register_model(
    name: str, job_id: str, *, idempotency_key: str | None = None
) -> Call[ModelVersion]:
    """Register the model of a train job or a sweep as the next version of `name`."""
    path, headers = _path("models", name, "versions"), _idempotency_header(idempotency_key)
    body = {"job": job_id}
    return Call("POST", path, ModelVersion.model_validate_json, json=body, headers=headers)


def models() -> Listing[RegisteredModel]:
    """Iterate over the registered models that have a version, newest first."""
    return Listing(_path("models"), Page[RegisteredModel])


def registered_model(name: str) -> Call[RegisteredModel]:
    """Return a registered model's latest version and its aliases."""
    return Call("GET", _path("models", name), RegisteredModel.model_validate_json)


def model_versions(name: str) -> Listing[ModelVersion]:
    """Iterate over a registered model's versions, newest first."""
    return Listing(_path("models", name, "versions"), Page[ModelVersion])


def model_version(model: str, version: int | str | None = None) -> Call[ModelVersion]:
    """Return a version, given a model's name and a number or alias, or given a `model://` URI."""
    return Call("GET", _version_path(model, version), ModelVersion.model_validate_json)


def delete_model_version(name: str, version: int) -> Call[None]:
    """Delete a version that no alias names. Its number is never used again."""
    return Call("DELETE", _version_path(name, version), _ignore_body)


def set_alias(
    name: str,
    alias: str,
    version: int,
    *,
    expect: int | None = None,
    gate: GateSpec | Mapping[str, Any] | None = None,
    idempotency_key: str | None = None,
) -> Call[Alias]:
    """Point an alias of the model `name` at a version.

    With `expect`, raise `alias_conflict` unless the alias names that version now, or for 0 does
    not exist. With `gate`, which has an `evaluation`, a `metric` and a `max_loss`, raise
    `gate_failed` unless that evaluation shows the version to be good enough.
    """
    path, headers = _path("models", name, "aliases", alias), _idempotency_header(idempotency_key)
    fields = {"version": version, "expect": expect, "gate": None if gate is None else dict(gate)}
    body = plain({field: value for field, value in fields.items() if value is not None})
    return Call("PUT", path, Alias.model_validate_json, json=body, headers=headers)


def delete_alias(name: str, alias: str) -> Call[None]:
    """Delete an alias of the model `name`. Its history is kept."""
    return Call("DELETE", _path("models", name, "aliases", alias), _ignore_body)


def alias_history(name: str, alias: str | None = None) -> Listing[AliasMove]:
    """Iterate over the moves of a model's aliases, or only those of `alias`, newest first."""
    return Listing(_path("models", name, "history"), Page[AliasMove], {"alias": alias})


def workers() -> Listing[Worker]:
    """Iterate over the workers, with the total and free resources of each."""
    return Listing(_path("workers"), Page[Worker])


def pools() -> Listing[Pool]:
    """Iterate over the worker pools, in order of name."""
    return Listing(_path("pools"), Page[Pool])


def pool(name: str) -> Call[Pool]:
    """Return a pool's worker size, and how many workers it has and should have."""
    return Call("GET", _path("pools", name), Pool.model_validate_json)


def drain(worker: str) -> Call[Worker]:
    """Stop placing new ranks on a worker, and move its running ranks to other workers."""
    return Call("POST", _path("workers", worker, "drain"), Worker.model_validate_json)


def undrain(worker: str) -> Call[Worker]:
    """Let a drained worker accept ranks again."""
    return Call("POST", _path("workers", worker, "undrain"), Worker.model_validate_json)


def me() -> Call[Identity]:
    """Return the project and the role of this client's API key."""
    return Call("GET", _path("me"), Identity.model_validate_json)


def project(name: str) -> Call[Project]:
    """Return a project's quotas, data roots and usage."""
    return Call("GET", _path("projects", name), Project.model_validate_json)


def projects() -> Listing[Project]:
    """Iterate over projects. An operator's key sees all projects, and other keys see their own."""
    return Listing(_path("projects"), Page[Project])


def put_project(
    name: str,
    *,
    quotas: Mapping[str, int | None] | None = None,
    data_roots: list[str] | None = None,
) -> Call[Project]:
    """Create a project, or replace all of its settings. Omitted settings are reset."""
    body = plain({"quotas": dict(quotas or {}), "data_roots": data_roots})
    return Call("PUT", _path("projects", name), Project.model_validate_json, json=body)


def create_key(role: str, *, project: str | None = None, name: str | None = None) -> Call[NewKey]:
    """Create an API key. The result holds the key's `secret`, which is never shown again."""
    body = {"role": role, "project": project, "name": name}
    return Call("POST", _path("keys"), NewKey.model_validate_json, json=body, repeatable=False)


def keys() -> Listing[Key]:
    """Iterate over API keys, newest first."""
    return Listing(_path("keys"), Page[Key])


def revoke_key(key_id: str) -> Call[None]:
    """Revoke an API key, immediately and permanently."""
    return Call("DELETE", _path("keys", key_id), _ignore_body)


def create_webhook(url: str, events: str | Sequence[str]) -> Call[NewWebhook]:
    """Have events such as `job.failed` posted to `url`.

    The result holds the webhook's `secret`, which is never shown again.
    """
    body = {"url": url, "events": [events] if isinstance(events, str) else list(events)}
    parse = NewWebhook.model_validate_json
    return Call("POST", _path("webhooks"), parse, json=body, repeatable=False)


def webhook(webhook_id: str) -> Call[Webhook]:
    """Return one webhook."""
    return Call("GET", _path("webhooks", webhook_id), Webhook.model_validate_json)


def webhooks() -> Listing[Webhook]:
    """Iterate over the project's webhooks, newest first."""
    return Listing(_path("webhooks"), Page[Webhook])


def enable_webhook(webhook_id: str) -> Call[Webhook]:
    """Enable a webhook that a 410 disabled. The deliveries that waited meanwhile are then sent."""
    return Call("POST", _path("webhooks", webhook_id, "enable"), Webhook.model_validate_json)


def delete_webhook(webhook_id: str) -> Call[None]:
    """Delete a webhook and all of its deliveries, including those that are pending."""
    return Call("DELETE", _path("webhooks", webhook_id), _ignore_body)


def deliveries(webhook_id: str, *, state: str | None = None) -> Listing[Delivery]:
    """Iterate over a webhook's deliveries, or only those in one `state`, newest first."""
    return Listing(_path("webhooks", webhook_id, "deliveries"), Page[Delivery], {"state": state})


def resend_delivery(webhook_id: str, delivery_id: str) -> Call[Delivery]:
    """Send a delivery again now, with the same body and `webhook-id`."""
    path = _path("webhooks", webhook_id, "deliveries", delivery_id, "resend")
    return Call("POST", path, Delivery.model_validate_json)


def _path(*segments: str) -> str:
    """Join escaped segments into a URL path, so that an id such as `..` stays one segment."""
    return "/v1/" + "/".join(quote(segment, safe="").replace(".", "%2E") for segment in segments)


def _version_path(model: str, version: int | str | None) -> str:
    """Return the path of a model's `version`, or with no `version` that of a `model://` URI."""
    if version is None:
        try:
            model, version = registry_reference(model)
        except ValueError as error:
            raise BoostyardError("invalid_uri", f"{error}, and not as {model!r}.") from None
    return _path("models", model, "versions", str(version))


def _idempotency_header(idempotency_key: str | None = None) -> dict[str, str]:
    """Return the header that makes a POST safe to retry, with a random key if none is given."""
    return {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}


def _ignore_body(_: bytes) -> None:
    return None
