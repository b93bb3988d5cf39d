"""The synchronous client."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, Self

import httpx

from boostyard import calls, endings, routes, transfers, waiting
from boostyard.calls import Answer, Call, Endpoint, Listing
from boostyard.errors import BoostyardError
from boostyard.views import Dataset, Job

Given = ParamSpec("Given")


def _calling(
    route: Callable[Given, Call[Answer]],
) -> Callable[Concatenate["Client", Given], Answer]:
    def method(self: "Client", /, *args: Given.args, **kwargs: Given.kwargs) -> Answer:
        return self._send(route(*args, **kwargs))

    return calls.described_as(route, method)


def _listing(
    route: Callable[Given, Listing[Answer]],
) -> Callable[Concatenate["Client", Given], Iterator[Answer]]:
    def method(self: "Client", /, *args: Given.args, **kwargs: Given.kwargs) -> Iterator[Answer]:
        return self._items(route(*args, **kwargs))

    return calls.described_as(route, method)


class Client:
    """A connection to one service. The defaults are `BOOSTYARD_URL` and `BOOSTYARD_API_KEY`."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 60.0,
        retries: int = 3,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._endpoint = endpoint = Endpoint(url, api_key, timeout, retries)
        self.url = endpoint.url
        with endpoint.reached():
            self._http = httpx.Client(
                base_url=self.url, headers=endpoint.headers, transport=transport
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    dataset = _calling(routes.dataset)
    delete_dataset = _calling(routes.delete_dataset)
    submit = _calling(routes.submit)
    job = _calling(routes.job)
    cancel = _calling(routes.cancel)
    stop = _calling(routes.stop)
    resume = _calling(routes.resume)
    delete = _calling(routes.delete)
    metrics = _calling(routes.metrics)
    drain = _calling(routes.drain)
    undrain = _calling(routes.undrain)
    project = _calling(routes.project)
    put_project = _calling(routes.put_project)
    create_key = _calling(routes.create_key)
    revoke_key = _calling(routes.revoke_key)

    datasets = _listing(routes.datasets)
    jobs = _listing(routes.jobs)
    events = _listing(routes.events)
    logs = _listing(routes.logs)
    checkpoints = _listing(routes.checkpoints)
    trials = _listing(routes.trials)
    workers = _listing(routes.workers)
    projects = _listing(routes.projects)
    keys = _listing(routes.keys)

    def upload(self, source: Any, *, name: str | None = None) -> Dataset:
        """Upload a file by its path, or a pandas, Polars or Arrow table as Parquet."""
        with closing(transfers.Upload(source)) as upload:
            call = routes.upload(name or upload.path.name, upload.size)
            return upload.checked(self._send(call, upload=upload))

    def wait(
        self,
        job_id: str,
        *,
        timeout: float | None = None,
        on_progress: waiting.OnProgress | None = None,
        progress: bool | None = None,
    ) -> Job:
        """Wait for a job to succeed, or raise `JobFailed`. In a terminal, a bar shows `progress`.

        Once the job has been seen, an outage of the service of up to five minutes is waited out.
        """
        with waiting.watchers(on_progress, progress) as watchers:
            wait = waiting.Wait(self.job(job_id), timeout, watchers)
            while not wait.is_over:
                poll = wait.next_poll()
                try:
                    wait.saw(self._exchange(poll))
                except BoostyardError as error:
                    time.sleep(wait.pause_after(error))
        return wait.outcome()

    def download_model(
        self,
        job_id: str,
        path: str | os.PathLike[str],
        *,
        format: Literal["ubj", "json"] | None = None,
        round: int | None = None,
    ) -> Path:
        """Save a job's model, or its checkpoint at `round`. `format` follows the path's ending."""
        target = Path(path)
        self._send(routes.model(job_id, target, format, round), target=target)
        return target

    def download_predictions(
        self,
        job_id: str,
        path: str | os.PathLike[str],
        *,
        format: Literal["parquet", "csv"] | None = None,
    ) -> Path:
        """Save a predict job's output as one file. `format` follows the path's ending."""
        target = Path(path)
        self._send(routes.predictions(job_id, target, format), target=target)
        return target

    def predict(
        self,
        model: str,
        source: Any,
        path: str | os.PathLike[str],
        *,
        output: str = "prediction",
        eval_metric: list[str] | None = None,
        resources: Mapping[str, Any] | None = None,
        **data: Any,
    ) -> Job:
        """Score a URI, file or table with a model, and save the output. `data` are its fields."""
        endings.predictions_format(Path(path))  # Refuses before the work, not after it.
        is_uri = isinstance(source, str) and "://" in source
        data["input"] = source if is_uri else self.upload(source).uri
        how = {"output": output, "eval_metric": eval_metric, "resources": dict(resources or {})}
        job = self.submit({"kind": "predict", "model": model, "data": data, **how})
        job = self.wait(job.id)
        self.download_predictions(job.id, path)
        return job

    def _items(self, listing: Listing[Answer]) -> Iterator[Answer]:
        cursor = None
        while True:
            page = self._send(listing.page(cursor))
            yield from page.items
            if (cursor := page.next_cursor) is None:
                return

    def _send(self, call: Call[Answer], **files: Any) -> Answer:
        tries = 0
        while True:
            tries += 1
            try:
                return self._exchange(call, **files)
            except BoostyardError as error:
                if calls.was_done_before(call, error, tries):
                    return call.parse(b"")
                time.sleep(self._endpoint.pause_before_retry(call, error, tries))

    def _exchange(
        self, call: Call[Answer], upload: transfers.Upload | None = None, target: Path | None = None
    ) -> Answer:
        request = self._endpoint.request_for(call)
        content = upload.chunks() if upload else None
        with self._endpoint.reached(), self._http.stream(**request, content=content) as response:
            if target is None or not response.is_success:
                response.read()
                return calls.answer_in(response, call)
            with transfers.saving(target, response.headers) as write:
                for chunk in response.iter_bytes():
                    write(chunk)
        return call.parse(b"")
