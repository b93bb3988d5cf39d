"""Files on their way to and from the service, with their checksums."""

import hashlib
import importlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boostyard.errors import BoostyardError
from boostyard.views import Dataset

CHUNK_BYTES = 1 << 20


class Upload:
    """A file, or a table that is written as Parquet first. Close it after use."""

    def __init__(self, source: Any) -> None:
        self._folder = None
        if isinstance(source, str | os.PathLike):
            self.path = Path(source)
        else:
            self._folder = tempfile.TemporaryDirectory()
            self.path = Path(self._folder.name, "table.parquet")
            _write_table(source, self.path)
        self.size = self.path.stat().st_size
        if not self.path.is_file():
            raise BoostyardError("not_a_file", f"{self.path} is not a file. Upload one at a time.")

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()

    def chunks(self) -> Iterator[bytes]:
        self._digest = hashlib.sha256()
        with self.path.open("rb") as file:
            while chunk := file.read(min(CHUNK_BYTES, self.size - file.tell())):
                self._digest.update(chunk)
                yield chunk
        if self.path.stat().st_size != self.size:
            raise BoostyardError("damaged_upload", f"{self.path} changed while it was being sent.")

    def checked(self, dataset: Dataset) -> Dataset:
        if dataset.sha256 != self._digest.hexdigest():
            raise BoostyardError("damaged_upload", f"{dataset.id} arrived damaged. Try again.")
        return dataset


@contextmanager
def saving(target: Path, headers: Mapping[str, str]) -> Iterator[Callable[[bytes], None]]:
    """Yield what writes a chunk. The file appears only once it is whole."""
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        partial = Path(folder, target.name)
        with partial.open("wb") as file:

            def write(chunk: bytes) -> None:
                digest.update(chunk)
                file.write(chunk)

            yield write
        # Predictions are made into one file as they are sent. The service checks their parts.
        if headers.get("Boostyard-Sha256") not in (None, digest.hexdigest()):
            raise BoostyardError("damaged_download", "The model arrived damaged. Try again.")
        partial.replace(target)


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
