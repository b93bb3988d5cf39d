"""Opening files as a predict job does, for tests that look at the staged columns."""

import secrets

from boostyard import DataSpec
from boostyard_app.common.messages import Inputs
from boostyard_workers.data.formats.staging import Stager
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store


def opened(lake, uri, keep=(), sheet=None):
    """Return the tables at `uri`, whose label is "y", and the warning messages by code."""
    own, warnings = lake.root.parent / secrets.token_hex(4), {}
    inputs = Inputs(data_roots=[lake.root.as_uri()], uploads={})
    sources = InputFiles(Store(own.as_uri(), outage_seconds=0), inputs, own / "sources")
    stager = Stager(sources, DataSpec(train=uri, label="y"), [], own, warnings.__setitem__, keep)
    files = [file.model_copy(update={"sheet": sheet}) for file in sources.list_files([uri])]
    return stager.open_all(files), warnings


def stored(table, name):
    return [value for batch in table.raw([name]) for value in batch.arrays[name].to_pylist()]
