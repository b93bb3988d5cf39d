"""A pyarrow file system that puts a deadline on each call to GCS or Azure.

pyarrow has no timeout setting for either store, and its Azure errors quote the SAS token. So each
call runs in a thread that the caller can abandon, and each error is rewritten before it is raised.
"""

import ctypes
import io
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.fs

CALL_TIMEOUT_SECONDS = 60
FOLDER_TIMEOUT_SECONDS = 900
"""The time allowed to list or delete a folder, which may take thousands of requests."""
PIECE_BYTES = 8 << 20
"""The most that one call reads or writes, so that one deadline suits objects of every size."""
SAS_SIGNATURE = re.compile(r"\bsig=[^&\s']+", re.IGNORECASE)

Result = TypeVar("Result")

_overdue_writes: list[str] = []
"""The path of each object that an abandoned call may still write or delete."""


def with_deadlines(connect: Callable[[], Any]) -> Any:
    """Return a file system that forwards each call to the one that `connect` builds."""
    return pyarrow.fs.PyFileSystem(_Handler(_call(connect)))


def _call(
    function: Callable[[], Result], *, on_folder: bool = False, writes_to: str | None = None
) -> Result:
    """Return `function()`, or raise `TimeoutError` and leave it running if it takes too long."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(_rewritten(error))

    threading.Thread(target=run, name="storage", daemon=True).start()
    seconds = FOLDER_TIMEOUT_SECONDS if on_folder else CALL_TIMEOUT_SECONDS
    if wait([outcome], seconds).done:
        return outcome.result()
    if writes_to:
        _overdue_writes.append(writes_to)
        outcome.add_done_callback(lambda _: _overdue_writes.remove(writes_to))
    raise TimeoutError(f"Storage did not answer within {seconds:g} s.")


def _rewritten(error: Exception) -> Exception:
    """Return `error` as an `OSError` whose text holds no secret."""
    if isinstance(error, MemoryError):
        return error
    text = SAS_SIGNATURE.sub("sig=HIDDEN", str(error))
    # The GCS client repeats its message in a list of details.
    text = re.sub(r" error_info=\{.*", ")", text, flags=re.DOTALL)
    if isinstance(error, ValueError) and "closed file" in text:
        # This is all that the GCS client says when it cannot start a download.
        return ConnectionError("Storage did not start the download.")
    # The GCS client reports a missing folder as a plain `OSError`.
    is_missing = isinstance(error, FileNotFoundError) or text.startswith("No such directory")
    return FileNotFoundError(text) if is_missing else OSError(text)


class _Stream(io.RawIOBase):
    """An object that is open for reading from start to end."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return b"".join(iter(lambda: self.read(PIECE_BYTES), b""))
        sizes = [min(PIECE_BYTES, size - start) for start in range(0, size, PIECE_BYTES)]
        return b"".join(_call(partial(self._stream.read, each)) for each in sizes)


class _Reader(io.RawIOBase):
    """An object that is open for reading. Each read asks for its own range of bytes."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._size: int = _call(file.size)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._size, self._position + size)
        starts = range(self._position, end, PIECE_BYTES)
        content = b"".join(self._piece(start, min(PIECE_BYTES, end - start)) for start in starts)
        self._position += len(content)
        return content

    def _piece(self, start: int, size: int) -> bytes:
        piece: bytes = _call(lambda: self._file.read_at(size, start))
        if len(piece) != size:  # The reader would take a short piece for the end of the file.
            raise OSError(f"Storage sent {len(piece):,} of the {size:,} bytes that were asked for.")
        return piece


class _Writer(io.RawIOBase):
    """An object that is open for writing. After a call has failed, closing commits nothing."""

    def __init__(self, stream: Any, path: str) -> None:
        self._stream = stream
        self._path = path
        self._unflushed_bytes = 0
        self._has_failed = False

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        view = memoryview(content)
        for start in range(0, len(view), PIECE_BYTES):
            self._write_piece(view[start : start + PIECE_BYTES])
        return len(view)

    def close(self) -> None:
        try:
            if not (self.closed or self._has_failed):
                self._call(self._stream.close)
                ctypes.pythonapi.Py_DecRef(ctypes.py_object(self._stream))
        finally:
            super().close()

    def _write_piece(self, piece: memoryview) -> None:
        self._call(lambda: self._stream.write(piece))
        self._unflushed_bytes += len(piece)
        # The Azure client uploads in the background, so closing would otherwise wait for it all.
        if self._unflushed_bytes >= PIECE_BYTES:
            self._call(self._stream.flush)
            self._unflushed_bytes = 0

    def _call(self, function: Callable[[], object]) -> None:
        try:
            _call(function, writes_to=self._path)
        except OSError:
            self._has_failed = True
            raise


class _Handler(pyarrow.fs.FileSystemHandler):  # type: ignore[misc]
    """The methods that pyarrow requires of a file system that is written in Python."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._has_answered = False

    def get_type_name(self) -> str:
        return str(self._client.type_name)

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: list[str]) -> Any:
        return [self._file_info(path) for path in paths]

    def get_file_info_selector(self, selector: Any) -> Any:
        return _call(lambda: self._client.get_file_info(selector), on_folder=True)

    def open_input_file(self, path: str) -> Any:
        """Open an object for random access. Prefer `open_input_stream` in an API replica.

        The GCS client starts the download while it holds the interpreter's lock. If the store goes
        silent just then, every thread waits for the client's own timeout of two minutes.
        """
        self._check_credentials(path)
        file = _call(lambda: self._client.open_input_file(path))
        reader = _Reader(file)
        # GCS decompresses such an object as it sends it, so reading as many bytes as the object's
        # recorded size would drop the rest of the rows.
        if self._client.type_name == "gcs" and file.metadata().get("Content-Encoding") == b"gzip":
            raise OSError(
                f"gs://{path} is stored with Content-Encoding: gzip, so GCS cannot send it in "
                "ranges. Upload it again without that header. A .gz file needs none."
            )
        return pa.PythonFile(reader, mode="r")

    def open_input_stream(self, path: str) -> Any:
        self._check_credentials(path)
        stream = _call(lambda: self._client.open_input_stream(path, compression=None))
        return pa.PythonFile(_Stream(stream), mode="r")

    def open_output_stream(self, path: str, metadata: Any) -> Any:
        if path in _overdue_writes:  # It could finish after this write, and replace the object.
            raise TimeoutError(f"Storage did not answer an earlier write of {path}.")

        def open_stream() -> Any:
            stream = self._client.open_output_stream(path, compression=None, metadata=metadata)
            # The destructor of an unclosed stream commits the partial object, with no deadline,
            # and prints any error with its SAS token. This reference keeps it from running, even
            # at exit. `_Writer` gives the reference up once it has closed the stream.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
            return stream

        try:
            stream = _call(open_stream, writes_to=path)
        except FileNotFoundError as error:
            raise OSError(f"There is no bucket {path.partition('/')[0]!r}. {error}") from None
        return pa.PythonFile(_Writer(stream, path), mode="w")

    def delete_file(self, path: str) -> None:
        _call(lambda: self._client.delete_file(path), writes_to=path)

    def delete_dir(self, path: str) -> None:
        self._file_info(path)  # A store that is silent then costs only the shorter deadline.
        _call(lambda: self._client.delete_dir(path), on_folder=True)

    def _file_info(self, path: str) -> Any:
        info = _call(lambda: self._client.get_file_info(path))
        self._has_answered = True
        return info

    def _check_credentials(self, path: str) -> None:
        """Make a lookup the client's first call, since that raises if it cannot sign a request.

        Opening a file aborts the process instead, in the Azure client.
        """
        if not self._has_answered:
            self._file_info(path)

    def _unsupported(self, *_: object, **__: object) -> None:
        raise NotImplementedError("Boostyard only lists, reads, writes and deletes objects.")

    create_dir = move = copy_file = open_append_stream = _unsupported
    delete_dir_contents = delete_root_dir_contents = _unsupported
