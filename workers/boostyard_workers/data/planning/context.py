"""What every step of preparing a job is given."""

from dataclasses import dataclass
from pathlib import Path

from boostyard_workers.data.errors import Warn
from boostyard_workers.data.sources.source_files import InputFiles


@dataclass(frozen=True)
class PrepareContext:
    """What preparing a job needs in order to read its files and store its results."""

    sources: InputFiles
    prefix: str
    """The key prefix in object storage for the objects that the plan refers to."""
    scratch: Path
    """A local folder for temporary files."""
    warn: Warn
    threads: int = 1
    """How many threads preparing may use. No result may depend on this number."""
