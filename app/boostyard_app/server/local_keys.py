"""Running `boostyard keys` directly against the database.

This needs no API key, so it is how an operator creates the first key.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from boostyard.specs import KeySpec
from boostyard.views import Key, NewKey
from boostyard_app.access import keys
from boostyard_app.access.callers import OWNER
from boostyard_app.common.logs import configure_logging
from boostyard_app.common.settings import load_settings
from boostyard_app.db import schema
from boostyard_app.db.database import Database
from boostyard_app.db.paging import PageRequest

ALL_KEYS = PageRequest(limit=1_000_000, cursor=None)


class LocalKeys:
    """The SDK client's three methods for keys, implemented on the database and not over HTTP."""

    def __init__(self, state_dir: Path | None) -> None:
        self._db = Database(load_settings(state_dir=state_dir).database_url)
        configure_logging("warning")
        if self._db.is_sqlite and not Path(self._db.url.database or "").exists():
            print(f"Making a new database at {self._db.url.database}.", file=sys.stderr)
            schema.upgrade(self._db)
        schema.check(self._db)

    def create_key(self, role: str, *, project: str | None, name: str | None) -> NewKey:
        spec = KeySpec.model_validate({"role": role, "project": project, "name": name})
        return keys.create(self._db, OWNER, spec)

    def keys(self) -> Iterator[Key]:
        return iter(keys.list_keys(self._db, OWNER, ALL_KEYS).items)

    def revoke_key(self, key_id: str) -> None:
        keys.revoke(self._db, OWNER, key_id)
