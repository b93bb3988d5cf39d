"""Writing a stored model as the zip of an MLflow model folder.

The same model and release always give the same bytes. So the zip holds no time, and is not
compressed, because zlib's output differs between builds.
"""

import mmap
import stat
from collections.abc import Mapping
from typing import BinaryIO
from zipfile import ZipFile, ZipInfo

from boostyard_app.common.messages import StoredObject
from boostyard_app.exports import mlflow_folder, model_facts
from boostyard_app.storage.objects import Storage


def write(
    file: BinaryIO, storage: Storage, stored: StoredObject, origin: Mapping[str, str | int]
) -> None:
    """Write the zip to the empty `file`, holding only one chunk of the model in memory.

    Raise `DamagedObject` if the stored UBJSON model does not match its checksum.
    """
    with ZipFile(file, "w") as archive:
        with archive.open(_entry(mlflow_folder.MODEL_PATH, stored.bytes), "w") as model:
            model.writelines(storage.stream_verified(stored))
        file.flush()
        # So far the file is only a short header and the model's own bytes.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            facts = model_facts.read(content)
        for path, text in mlflow_folder.other_files(facts, stored, origin).items():
            archive.writestr(_entry(path, len(text)), text)


def _entry(path: str, size: int) -> ZipInfo:
    entry = ZipInfo(path)
    entry.file_size = size  # zipfile decides from the size whether the entry needs ZIP64.
    # A serving container often runs as another user than the one that unpacked the model.
    entry.external_attr = (stat.S_IFREG | 0o644) << 16
    return entry
