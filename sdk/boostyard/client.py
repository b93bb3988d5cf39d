"""The synchronous client."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Self, Unpack

import httpx

import boostyard  # It imports `Model`, and so XGBoost, only on first use.
from boostyard import calls, endings, routes, submitting, transfers, waiting
from boostyard.calls import Answer, Call, Endpoint, Listing
from boostyard.errors import ApiError, BoostyardError
from boostyard.specs import AnySpec
from boostyard.specs.base import split_checkpoint
from boostyard.views import Dataset, Job

if TYPE_CHECKING:
    from boostyard.scoring.model import Model, ModelOptions

Given = ParamSpec("Given")


def _call_method(
    route: Callable[Given, Call[Answer]],
) -> Callable[Concatenate["Client", Given], Answer]:
    """Build a client method that sends a route's request and returns the parsed response."""

    def method(self: "Client", /, *args: Given.args, **kwargs: Given.kwargs) -> Answer:
        return self._send(route(*args, **kwargs))

    return calls.described_as(route, method)


def _listing_method(
    route: Callable[Given, Listing[Answer]],
) -> Callable[Concatenate["Client", Given], Iterator[Answer]]:
    """Build a client method that iterates over a paginated route, fetching pages as needed."""

    def method(self: "Client", /, *args: Given.args, **kwargs: Given.kwargs) -> Iterator[Answer]:
        return self._iterate_items(route(*args, **kwargs))

    return calls.described_as(route, method)


class Client:
    """A client for one Boostyard service.

    `url` and `api_key` default to the environment variables `BOOSTYARD_URL` and
    `BOOSTYARD_API_KEY`. `timeout` is the HTTP timeout in seconds. A request that gets no response,
    or a 502, 503 or 504, is retried up to `retries` times if repeating it is safe.
    """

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
        with endpoint.translating_errors():
            self._http = httpx.Client(
                base_url=self.url, headers=endpoint.headers, transport=transport
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the client's HTTP connections."""
        self._http.close()

    dataset = _call_method(routes.dataset)
    delete_dataset = _call_method(routes.delete_dataset)
    job = _call_method(routes.job)
    cancel = _call_method(routes.cancel)
    stop = _call_method(routes.stop)
    resume = _call_method(routes.resume)
    delete = _call_method(routes.delete)
    metrics = _call_method(routes.metrics)
    report = _call_method(routes.report)
    register_model = _call_method(routes.register_model)
    registered_model = _call_method(routes.registered_model)
    model_version = _call_method(routes.model_version)
    delete_model_version = _call_method(routes.delete_model_version)
    set_alias = _call_method(routes.set_alias)
    delete_alias = _call_method(routes.delete_alias)
    pool = _call_method(routes.pool)
    drain = _call_method(routes.drain)
    undrain = _call_method(routes.undrain)
    me = _call_method(routes.me)
    project = _call_method(routes.project)
    put_project = _call_method(routes.put_project)
    create_key = _call_method(routes.create_key)
    revoke_key = _call_method(routes.revoke_key)
    create_webhook = _call_method(routes.create_webhook)
    webhook = _call_method(routes.webhook)
    enable_webhook = _call_method(routes.enable_webhook)
    delete_webhook = _call_method(routes.delete_webhook)
    resend_delivery = _call_method(routes.resend_delivery)

    datasets = _listing_method(routes.datasets)
    jobs = _listing_method(routes.jobs)
    events = _listing_method(routes.events)
    logs = _listing_method(routes.logs)
    checkpoints = _listing_method(routes.checkpoints)
    trials = _listing_method(routes.trials)
    models = _listing_method(routes.models)
    model_versions = _listing_method(routes.model_versions)
    alias_history = _listing_method(routes.alias_history)
    workers = _listing_method(routes.workers)
    pools = _listing_method(routes.pools)
    projects = _listing_method(routes.projects)
    keys = _listing_method(routes.keys)
    webhooks = _listing_method(routes.webhooks)
    deliveries = _listing_method(routes.deliveries)

    def upload(self, source: Any, *, name: str | None = None, reuse: bool = False) -> Dataset:
        """Upload a file or a table, and return the dataset.

        `source` is a path, or a pandas, Polars or Arrow table, which is sent as Parquet. Use the
        dataset's `uri` in a job's `data`. The dataset is new unless `reuse` is true, in which case
        the project's uploads with `reuse` share one dataset for the same name and content.
        """
        with closing(transfers.Upload(source)) as upload:
            send = self._upload_or_reuse if reuse else self._upload_new
            return send(upload, name or upload.path.name)

    def submit(
        self, spec: AnySpec | Mapping[str, Any], *, idempotency_key: str | None = None
    ) -> Job:
        """Submit a job, and return it without waiting for it to run.

        `spec` is a dict, or a model such as `TrainSpec`. A `Path` or a table that it gives as a
        source is uploaded with `reuse`. Submitting the same spec again with the same
        `idempotency_key` returns the original job instead of creating another.
        """
        with closing(submitting.Submission(spec)) as submission:
            try:
                return self._upload_and_submit(submission, idempotency_key)
            except ApiError as error:
                if not submission.may_have_lost_upload(error):
                    raise
            return self._upload_and_submit(submission, idempotency_key)

    def wait(
        self,
        job_id: str,
        *,
        timeout: float | None = None,
        on_progress: waiting.OnProgress | None = None,
        progress: bool | None = None,
    ) -> Job:
        """Wait for a job to succeed, and return the finished job.

        Raises `JobFailed` if the job fails or is cancelled, and `WaitTimeout` after `timeout`
        seconds, which leaves the job running. Once the first request has succeeded, the wait
        survives an outage of the service of up to five minutes.

        `on_progress` is called with the job after every poll. `progress` turns the progress bar on
        or off. By default the bar is shown if standard error is a terminal and there is no
        `on_progress`.
        """
        with waiting.watchers(on_progress, progress) as watchers:
            wait = waiting.Wait(self.job(job_id), timeout, watchers)
            while not wait.is_over:
                poll = wait.next_poll()
                try:
                    wait.record(self._send_once(poll))
                except BoostyardError as error:
                    time.sleep(wait.pause_after(error))
        return wait.outcome()

    def download_model(
        self,
        job_id: str,
        path: str | os.PathLike[str],
        *,
        format: Literal["ubj", "json", "mlflow"] | None = None,
        round: int | None = None,
    ) -> Path:
        """Save a job's model, or its checkpoint at `round`, and return the path.

        In place of a job's id, `model://churn/3` or `model://churn@production` names a registered
        model.

        By default the path's extension decides the `format`, and `.zip` gives an MLflow model. The
        file appears only after its checksum has been verified.
        """
        target = Path(path)
        self._send(routes.model(job_id, target, format, round), target=target)
        return target

    def load_model(self, model: str, **options: "Unpack[ModelOptions]") -> "Model":
        """Download a model, verify its checksum, and return it for scoring in this process.

        `model` is a job's id, `job_…@<round>` for a checkpoint, or a `model://` URI. `options` are
        those of `Model`, which needs the extra `score`.
        """
        job_id, round = split_checkpoint(model)
        with tempfile.TemporaryDirectory() as folder:
            path = self.download_model(job_id, Path(folder, "model.ubj"), round=round)
            return boostyard.Model(path.read_bytes(), model, **options)

    def download_predictions(
        self,
        job_id: str,
        path: str | os.PathLike[str],
        *,
        format: Literal["parquet", "csv"] | None = None,
    ) -> Path:
        """Save a predict job's output as one file, and return the path.

        By default the path's extension decides the `format`. The file appears only after its
        checksum has been verified.
        """
        target = Path(path)
        self._send(routes.predictions(job_id, target, format), target=target)
        return target

    def download_report(
        self,
        job_id: str,
        path: str | os.PathLike[str],
        *,
        format: Literal["json", "html"] | None = None,
    ) -> Path:
        """Save an evaluate job's report, and return the path.

        By default the `format` is one self-contained HTML page if the path ends in `.html`, and
        otherwise JSON. The file appears only after its checksum has been verified.
        """
        target = Path(path)
        self._send(routes.report_file(job_id, target, format), target=target)
        return target

    def predict(
        self,
        model: str | os.PathLike[str],
        source: Any,
        path: str | os.PathLike[str],
        *,
        output: str = "prediction",
        eval_metric: list[str] | None = None,
        resources: Mapping[str, Any] | None = None,
        **data: Any,
    ) -> Job:
        """Run a predict job, save its output to `path`, and return the finished job.

        `model` is a job's id, `job_…@<round>` for a checkpoint, a `model://` URI, or a model file's
        path or URI. `source` is a URI, a file or table to upload, a source object, or a list of
        them. Other keyword arguments become fields of the spec's `data`, such as `keep` or `label`.
        """
        endings.predictions_format(Path(path))  # Reject a bad extension before the job runs.
        data["input"] = submitting.path_or_source(source)
        options = {"output": output, "eval_metric": eval_metric, "resources": dict(resources or {})}
        spec = {"kind": "predict", "model": model, "data": data, **options}
        job = self.submit(submitting.with_text_as_paths(spec))
        job = self.wait(job.id)
        self.download_predictions(job.id, path)
        return job

    def _upload_and_submit(
        self, submission: submitting.Submission, idempotency_key: str | None
    ) -> Job:
        uris = {
            upload: self._upload_or_reuse(upload, upload.path.name).uri
            for upload in submission.uploads
        }
        return self._send(routes.submit(submission.spec_with(uris), idempotency_key))

    def _upload_new(self, upload: transfers.Upload, name: str) -> Dataset:
        return upload.checked(self._send(routes.upload(name, upload.size), upload=upload))

    def _upload_or_reuse(self, upload: transfers.Upload, name: str) -> Dataset:
        """Return the dataset that has the upload's reuse key, and create it if there is none."""
        key, stored = upload.reuse_key(name), None
        # Version 0.1.0 of the service refuses this query. It is then sent the file again, and
        # answers with the first dataset because of the key.
        with calls.ignoring("invalid_parameter"):
            stored = next(iter(self._send(routes.uploaded_with(key)).items), None)
        if stored is None:
            with calls.ignoring("idempotency_conflict"):
                stored = self._send(routes.upload(name, upload.size, key), upload=upload)
        if stored and stored.sha256 == upload.sha256:
            return stored
        if stored:  # It was damaged on its way, or the file changed. Deleting it frees the key.
            with suppress(ApiError):
                self.delete_dataset(stored.id)
        return self._upload_new(upload, name)

    def _iterate_items(self, listing: Listing[Answer]) -> Iterator[Answer]:
        cursor, seen, poll = None, 0, listing.poll
        while True:
            page = self._send(listing.page(cursor))
            yield from page.items[seen:]
            if page.next_cursor is not None:
                cursor, seen = page.next_cursor, 0
            elif poll is None:
                return
            else:
                # The last page has no cursor after it, so fetch it again and skip what it held.
                seen = len(page.items)
                if self._send(poll).state.is_final:
                    poll = None

    def _send(self, call: Call[Answer], **files: Any) -> Answer:
        """Send a request, and retry it after a temporary failure if repeating it is safe."""
        tries = 0
        while True:
            tries += 1
            try:
                return self._send_once(call, **files)
            except BoostyardError as error:
                if calls.was_done_before(call, error, tries):
                    return call.parse(b"")
                time.sleep(self._endpoint.pause_before_retry(call, error, tries))

    def _send_once(
        self, call: Call[Answer], upload: transfers.Upload | None = None, target: Path | None = None
    ) -> Answer:
        """Send a request once, streaming its body from `upload` or its response to `target`."""
        request = self._endpoint.request_for(call)
        content = upload.chunks() if upload else None
        with (
            self._endpoint.translating_errors(),
            self._http.stream(**request, content=content) as response,
        ):
            if target is None or not response.is_success:
                response.read()
                return calls.parse_response(response, call)
            with transfers.saving(target, response.headers) as write:
                for chunk in response.iter_bytes():
                    write(chunk)
        return call.parse(b"")
