"""The synchronous client."""

import hashlib
import importlib
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from boostyard.errors import ApiError, BoostyardError, JobFailed, Unreachable, WaitTimeout
from boostyard.specs import AnySpec
from boostyard.views import (
    Checkpoint,
    Dataset,
    Event,
    Job,
    JobState,
    LogLine,
    Metrics,
    Page,
    Problem,
    Trial,
    Worker,
)

DEFAULT_URL = "http://127.0.0.1:8000"
LONG_POLL_SECONDS = 30.0
PROGRESS_POLL_SECONDS = 0.25
OUTAGE_PATIENCE_SECONDS = 300.0

Answer = TypeVar("Answer", bound=BaseModel)


class Client:
    """A connection to one Boostyard service. `url` defaults to `BOOSTYARD_URL`."""

    def __init__(
        self,
        url: str | None = None,
        *,
        timeout: float = 60.0,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self.url = url or os.environ.get("BOOSTYARD_URL") or DEFAULT_URL
        self._timeout = timeout
        self._http = httpx.Client(base_url=self.url, timeout=timeout, transport=transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def upload(self, source: Any, *, name: str | None = None) -> Dataset:
        """Upload a file by its path, or a pandas, Polars or Arrow table as Parquet."""
        if isinstance(source, str | os.PathLike):
            path = Path(source)
            with path.open("rb") as file:
                query = {"name": name or path.name}
                return self._call(Dataset, "POST", "/v1/datasets", params=query, content=file)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.parquet")
            _write_table(source, path)
            return self.upload(path, name=name)

    def datasets(self) -> Iterator[Dataset]:
        return self._items(Page[Dataset], "/v1/datasets")

    def delete_dataset(self, dataset_id: str) -> None:
        self._send("DELETE", f"/v1/datasets/{quote(dataset_id, safe='')}")

    def submit(
        self, spec: AnySpec | Mapping[str, Any], *, idempotency_key: str | None = None
    ) -> Job:
        """Submit a job. Sent again with the same key, it returns the original job."""
        if isinstance(spec, BaseModel):
            spec = spec.model_dump(mode="json", exclude_unset=True) | {"kind": spec.kind}
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return self._call(Job, "POST", "/v1/jobs", json=dict(spec), headers=headers)

    def job(self, job_id: str, *, wait: float = 0) -> Job:
        """Get a job. With `wait`, as soon as it ends or that many seconds are up."""
        timeout = self._timeout + wait
        return self._call(Job, "GET", _job_path(job_id), params={"wait": wait}, timeout=timeout)

    def jobs(
        self,
        *,
        state: str | None = None,
        kind: str | None = None,
        parent_id: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Iterator[Job]:
        """Iterate over jobs, newest first."""
        label = [f"{key}:{value}" for key, value in (labels or {}).items()]
        return self._items(
            Page[Job], "/v1/jobs", state=state, kind=kind, parent_id=parent_id, label=label
        )

    def wait(
        self,
        job_id: str,
        *,
        timeout: float | None = None,
        on_progress: Callable[[Job], None] | None = None,
    ) -> Job:
        """Wait for a job to succeed, or raise `JobFailed`.

        Once the job has been seen, an outage of the service of up to five minutes is waited out.
        """
        deadline = time.monotonic() + (timeout if timeout is not None else float("inf"))
        poll = PROGRESS_POLL_SECONDS if on_progress else LONG_POLL_SECONDS
        job = self.job(job_id)
        answered_at = time.monotonic()
        while not job.state.is_final:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                raise WaitTimeout(job)
            try:
                job = self.job(job_id, wait=min(poll, remaining))
                answered_at = time.monotonic()
                if on_progress:
                    on_progress(job)
            except (Unreachable, ApiError) as error:
                is_outage = isinstance(error, Unreachable) or error.status in (502, 503, 504)
                if not is_outage or time.monotonic() - answered_at > OUTAGE_PATIENCE_SECONDS:
                    raise
                time.sleep(min(1.0, remaining))
        if job.state is not JobState.SUCCEEDED:
            raise JobFailed(job)
        return job

    def cancel(self, job_id: str) -> Job:
        """End a job now."""
        return self._call(Job, "POST", _job_path(job_id, "cancel"))

    def stop(self, job_id: str) -> Job:
        """Let a job finish its current round, and succeed with the model so far."""
        return self._call(Job, "POST", _job_path(job_id, "stop"))

    def resume(self, job_id: str) -> Job:
        """Start a new job from the last checkpoint of a failed or cancelled one."""
        return self._call(Job, "POST", _job_path(job_id, "resume"))

    def delete(self, job_id: str) -> None:
        """Remove an ended job and its stored objects."""
        self._send("DELETE", _job_path(job_id))

    def metrics(self, job_id: str, *, after: int = 0) -> Metrics:
        return self._call(Metrics, "GET", _job_path(job_id, "metrics"), params={"after": after})

    def events(self, job_id: str) -> Iterator[Event]:
        return self._items(Page[Event], _job_path(job_id, "events"))

    def logs(self, job_id: str, *, rank: int | None = None) -> Iterator[LogLine]:
        return self._items(Page[LogLine], _job_path(job_id, "logs"), rank=rank)

    def checkpoints(self, job_id: str) -> Iterator[Checkpoint]:
        return self._items(Page[Checkpoint], _job_path(job_id, "checkpoints"))

    def trials(self, job_id: str) -> Iterator[Trial]:
        """A sweep's trials so far."""
        return self._items(Page[Trial], _job_path(job_id, "trials"))

    def workers(self) -> Iterator[Worker]:
        return self._items(Page[Worker], "/v1/workers")

    def drain(self, worker: str) -> Worker:
        """Give a worker no new ranks, and move its running ones away."""
        return self._call(Worker, "POST", f"/v1/workers/{quote(worker, safe='')}/drain")

    def undrain(self, worker: str) -> Worker:
        return self._call(Worker, "POST", f"/v1/workers/{quote(worker, safe='')}/undrain")

    def download_model(
        self,
        job_id: str,
        path: str | os.PathLike[str],
        *,
        format: Literal["ubj", "json"] | None = None,
        round: int | None = None,
    ) -> Path:
        """Save a job's model, or its checkpoint at `round`. The file appears only when whole.

        XGBoost picks its parser by the file's ending, so `format` follows that by default.
        """
        target = Path(path)
        format = format or ("json" if target.suffix == ".json" else "ubj")
        query = _without_none(format=format, round=round)
        return self._download(_job_path(job_id, "model"), query, target)

    def download_predictions(
        self,
        job_id: str,
        path: str | os.PathLike[str],
        *,
        format: Literal["parquet", "csv"] | None = None,
    ) -> Path:
        """Save a predict job's output as one file. By default `format` follows its ending."""
        target = Path(path)
        format = format or ("csv" if target.suffix.lower() == ".csv" else "parquet")
        return self._download(_job_path(job_id, "predictions"), {"format": format}, target)

    def predict(
        self,
        model: str,
        source: Any,
        path: str | os.PathLike[str],
        *,
        output: str = "prediction",
        **data: Any,
    ) -> Job:
        """Score a URI, file or table with a model, and save the output. `data` are its fields."""
        uri = source if isinstance(source, str) and "://" in source else self.upload(source).uri
        spec = {"kind": "predict", "model": model, "data": {"input": uri, **data}, "output": output}
        job = self.wait(self.submit(spec).id)
        self.download_predictions(job.id, path)
        return job

    def _download(self, route: str, query: Mapping[str, Any], target: Path) -> Path:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            partial = Path(folder, target.name)
            digest = hashlib.sha256()
            with self._open("GET", route, params=query) as response, partial.open("wb") as file:
                for chunk in response.iter_bytes():
                    digest.update(chunk)
                    file.write(chunk)
            # Predictions are made into one file as they are sent, so they have no checksum.
            if response.headers.get("Boostyard-Sha256") not in (None, digest.hexdigest()):
                raise BoostyardError("damaged_download", "The model arrived damaged. Try again.")
            partial.replace(target)
        return target

    def _items(self, page_type: type[Page[Answer]], path: str, **query: Any) -> Iterator[Answer]:
        cursor = None
        while True:
            page = self._call(page_type, "GET", path, params=_without_none(**query, cursor=cursor))
            yield from page.items
            cursor = page.next_cursor
            if cursor is None:
                return

    def _call(self, answer: type[Answer], method: str, path: str, **options: Any) -> Answer:
        return answer.model_validate_json(self._send(method, path, **options))

    def _send(self, method: str, path: str, **options: Any) -> bytes:
        with self._open(method, path, **options) as response:
            return response.read()

    @contextmanager
    def _open(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise ApiError(_problem_in(response))
                yield response
        except httpx.TransportError as error:
            raise Unreachable(self.url, error) from error


def _job_path(job_id: str, *rest: str) -> str:
    return "/".join(["/v1/jobs", quote(job_id, safe=""), *rest])


def _without_none(**query: Any) -> dict[str, Any]:
    return {name: value for name, value in query.items() if value is not None}


def _problem_in(response: httpx.Response) -> Problem:
    try:
        return Problem.model_validate_json(response.read())
    except ValidationError:  # A proxy answered, or another program did.
        status, title = response.status_code, response.reason_phrase
        detail = f"{response.url} answered {status} {title}, and not as Boostyard does."
        return Problem(title=title, status=status, code="unexpected_answer", detail=detail)


def _write_table(table: Any, path: Path) -> None:
    if hasattr(table, "write_parquet"):  # Polars
        table.write_parquet(path)
    elif hasattr(table, "to_parquet"):  # pandas, where an index with no name is not data
        table.to_parquet(path, index=any(name is not None for name in table.index.names))
    elif hasattr(table, "__arrow_c_stream__"):
        arrow_table = importlib.import_module("pyarrow").table(table)
        importlib.import_module("pyarrow.parquet").write_table(arrow_table, path)
    else:
        kind = type(table).__name__
        raise TypeError(f"Upload a path or a pandas, Polars or Arrow table, not a {kind}.")
