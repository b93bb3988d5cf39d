"""Finding and parsing the metadata file that describes an Iceberg table.

A catalog normally says which metadata file is current. Boostyard has no catalog, so for a folder it
goes by `version-hint.text`, or else by the numbers that start the files' names.
"""

import gzip
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil

from boostyard.spelling import listing
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.lakehouse.snapshots import blaming_metadata, unsupported_feature
from boostyard_workers.data.lakehouse.table_files import TableFiles
from boostyard_workers.data.sources.table_formats import ICEBERG_FOLDER, ICEBERG_METADATA_SUFFIXES

VERSION_HINT = "version-hint.text"
NUMBERED = re.compile(r"v?(\d+)(\.|-(?![0-9a-f]{4}-))")
"""How the name of a metadata file starts: `v3.` without a catalog, and `00003-UUID` with one.

A name that is only a UUID has no number, even if it starts with digits.
"""
NEWEST_FORMAT_VERSION = 3
VARIANT_TYPE = re.compile(r'"(type|element|value)": "variant"')
GZIP_MAGIC = b"\x1f\x8b"


def current_file(files: TableFiles) -> str:
    """Return the URI of the table's current metadata file, or raise if that is ambiguous."""
    all_names = files.names_in(ICEBERG_FOLDER)
    names = sorted(name for name in all_names if name.endswith(ICEBERG_METADATA_SUFFIXES))
    numbered: dict[int | None, list[str]] = defaultdict(list)
    for name in names:
        match = NUMBERED.match(name)
        numbered[int(match[1]) if match else None].append(name)
    if VERSION_HINT in all_names:
        candidates = _hinted(files, names, numbered)
    elif None in numbered:
        candidates = names
    else:
        candidates = _highest(files, numbered)
    if len(candidates) > 1:
        raise DataError(
            "table_format",
            f"Only its catalog knows which metadata file of the Iceberg table {files.uri} is "
            f"current: it could be any of {listing(candidates)}. Give that file's URI as the "
            "source. PyIceberg shows it as table.metadata_location.",
        )
    return _uri(files, candidates[0])


def _hinted(
    files: TableFiles, names: Sequence[str], numbered: dict[int | None, list[str]]
) -> list[str]:
    """Return the files that `version-hint.text` may mean. It holds a number or a file's name."""
    hint = files.read(_uri(files, VERSION_HINT), size=1024).decode(errors="replace").strip()
    if hint.isdecimal() and (number := int(hint)) in numbered:
        # A writer updates the hint only after it has committed, so the hint can lag behind.
        while number + 1 in numbered:
            number += 1
        return numbered[number]
    if named := [name for name in names if name in (hint, f"{hint}.metadata.json")]:
        return named
    raise DataError(
        "file_not_found",
        f"The {VERSION_HINT} of the Iceberg table {files.uri} names no metadata file that exists. "
        "Give the URI of the current .metadata.json file as the source.",
    )


def _highest(files: TableFiles, numbered: dict[int | None, list[str]]) -> list[str]:
    """Return the files with the highest number, and any that shows a second table in the folder.

    A table that is dropped and created again leaves its old files, which may have higher numbers.
    The new table's numbers then start again from the lowest.
    """
    groups = [numbered[number] for number in sorted(numbered, key=lambda number: number or 0)]
    if len(groups[-1]) > 1 or len(groups) == 1:
        return groups[-1]
    ids = {
        _load(files, _uri(files, name)).get("table-uuid"): name
        for name in [*groups[0], *groups[-1]]
    }
    return list(ids.values())


def parse(files: TableFiles, uri: str) -> TableMetadata:
    """Return the content of a metadata file.

    No property of the table is acted on except its name mapping. In particular, pyiceberg would
    import the module that `py-io-impl` names.
    """
    content = _load(files, uri)
    with blaming_metadata(uri):
        if (version := content["format-version"]) > NEWEST_FORMAT_VERSION:
            raise unsupported_feature(files.uri, f"Iceberg's format version {version}")
        if content.get("encryption-keys") or "encryption.key-id" in content.get("properties", {}):
            raise unsupported_feature(files.uri, "encryption")
        try:
            return TableMetadataUtil.parse_obj(content)
        except Exception:
            if VARIANT_TYPE.search(json.dumps(content.get("schemas"))):
                raise unsupported_feature(files.uri, "a column of type variant") from None
            raise


def _load(files: TableFiles, uri: str) -> dict[str, Any]:
    content = files.read(uri)
    with blaming_metadata(uri):
        text = gzip.decompress(content) if content.startswith(GZIP_MAGIC) else content
        return dict(json.loads(text))


def _uri(files: TableFiles, name: str) -> str:
    return files.uri_of(f"{ICEBERG_FOLDER}/{name}")
