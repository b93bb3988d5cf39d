"""The response of the routes that download a job's model and a registered version's."""

import hashlib
import tempfile
from collections.abc import Generator, Mapping
from typing import Any, Literal

from boostyard_app.common.messages import ModelFormat, StoredObject
from boostyard_app.exports import mlflow_zip
from boostyard_app.storage.objects import read_chunks
from boostyard_app.web.dependencies import Service
from boostyard_app.web.transfers import Download

DownloadFormat = Literal["ubj", "json", "mlflow"]

MEDIA_TYPES = {
    "ubj": "application/octet-stream",
    "json": "application/json",
    "mlflow": "application/zip",
}
MODEL_RESPONSE: dict[int | str, dict[str, Any]] = {
    200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}
}


def stored_format(format: DownloadFormat) -> ModelFormat:
    """Return which of a model's stored files a download in `format` is made from."""
    return "ubj" if format == "mlflow" else format


def model_download(
    service: Service,
    stored: StoredObject,
    format: DownloadFormat,
    file_stem: str,
    origin: Mapping[str, str | int],
) -> Download:
    """Return the response that sends a model, whose file in `stored_format(format)` is `stored`.

    `origin` names the model's job or registered version in an MLflow model's metadata.
    """

    def stored_chunks() -> Generator[bytes, None, None]:
        set_headers(format, stored.bytes, stored.sha256)
        yield from service.storage.stream(stored)

    def zip_chunks() -> Generator[bytes, None, None]:
        # The zip's checksum goes in a header, so the whole zip must exist before any is sent. It is
        # kept in a file, because every transfer slot may be sending a large model at once.
        with tempfile.TemporaryFile() as file:
            mlflow_zip.write(file, service.storage, stored, origin)
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            set_headers("zip", file.tell(), sha256)
            file.seek(0)
            yield from read_chunks(file)

    def set_headers(extension: str, size: int, sha256: str) -> None:
        # A download sends its headers only once it has its first chunk.
        download.headers["Content-Disposition"] = f'attachment; filename="{file_stem}.{extension}"'
        download.headers["Content-Length"] = str(size)
        download.headers["Boostyard-Sha256"] = sha256

    chunks = zip_chunks() if format == "mlflow" else stored_chunks()
    download = Download(service.transfers, chunks, MEDIA_TYPES[format], {})
    return download
