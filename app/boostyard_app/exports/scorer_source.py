"""The copy of the SDK's scorer that an MLflow model carries, so that it needs no Boostyard."""

import hashlib
from pathlib import Path

from boostyard import errors

_SDK = Path(errors.__file__).parent
_MODULES = [_SDK / "errors.py", _SDK / "spelling.py", *sorted(_SDK.glob("scoring/**/*.py"))]

FILES = {
    # The SDK's own `__init__.py` would import the client.
    "__init__.py": b'"""A copy of the scorer from Boostyard\'s SDK."""\n',
    **{path.relative_to(_SDK).as_posix(): path.read_bytes() for path in _MODULES},
}
"""The package's files by path. They are read at start-up, because an upgrade may replace them."""

PACKAGE = f"boostyard_scorer_{hashlib.sha256(repr(FILES).encode()).hexdigest()[:16]}"
"""The package's name, which changes with its source.

Python imports a name only once, so if two releases' exports shared a name, a process that loads
both would score the second with the code of the first.
"""
LOADER_MODULE = f"{PACKAGE}.scoring.mlflow_loader"
