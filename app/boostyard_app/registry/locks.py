"""The transaction in which a project's registry is changed."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard_app.access.callers import Caller
from boostyard_app.db.database import Database
from boostyard_app.db.tables import Project


@contextmanager
def changing_registry(db: Database, caller: Caller) -> Iterator[Session]:
    """Open a transaction that holds the lock on the row of the caller's project.

    Changes to one project's registry therefore happen one at a time. A lock on the model's row
    would not cover a model that does not exist yet, or an idempotency key used for two models.
    """
    with db.write(caller.key_id) as session:
        session.execute(select(Project.seq).filter_by(name=caller.project).with_for_update())
        yield session
