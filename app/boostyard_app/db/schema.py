"""Migrating the database with Alembic, and checking at start-up that this version can use it.

A version also runs on a newer schema, so that it can restart during an upgrade and a release can be
rolled back. A migration that older code cannot run on prevents that, by setting
`cluster.oldest_compatible_revision` to its own revision. One that only adds leaves it alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from psycopg.errors import InsufficientPrivilege
from sqlalchemy import Connection, exc, func, select
from sqlalchemy.orm import Session

from boostyard.errors import BoostyardError
from boostyard_app.db import postgres
from boostyard_app.db.database import TRANSIENT_ERRORS, Database, describe, lock_cluster
from boostyard_app.db.tables import Cluster, Worker

_MAY_WRITE = select(func.has_table_privilege(Worker.__tablename__, "UPDATE"))


def upgrade(db: Database) -> None:
    """Apply all outstanding migrations in one transaction. A newer schema is left as it is."""
    with _explaining_errors(db), db.write() as session:
        if not db.is_sqlite:
            postgres.allow_long_transaction(session)
        lock_cluster(session)  # Replicas may each run `migrate` at the same moment.
        if not db.is_sqlite:
            # A migration that waits for a table blocks every later reader of that table.
            postgres.set_limit(session, "lock_timeout", postgres.LOCK_SECONDS)
        if _needs_migration(session):
            command.upgrade(alembic_config(session.connection()), "head")


def check(db: Database) -> None:
    """Raise an error unless the database is writable, and this version can use its schema."""
    with _explaining_errors(db), db.read() as session:
        if _needs_migration(session):
            raise BoostyardError(
                "schema_outdated",
                f"The database at {db.public_url} does not have this version's tables. "
                "Run `boostyard migrate` first.",
            )
        if not db.is_sqlite and not session.scalar(_MAY_WRITE):
            raise _lacks_rights(db, "it may not write to the tables")


def _needs_migration(session: Session) -> bool:
    """Return whether the schema is older than this version's, or raise if it is too new to use."""
    scripts = _scripts()
    known_revisions = {script.revision for script in scripts.walk_revisions()}
    revision = MigrationContext.configure(session.connection()).get_current_revision()
    if revision is None or revision in known_revisions:
        return revision != scripts.get_current_head()
    if session.scalar(select(Cluster.oldest_compatible_revision)) not in known_revisions:
        raise BoostyardError(
            "schema_newer",
            f"A newer Boostyard migrated this database (to {revision}), in a way that this one "
            "cannot run on. Upgrade this one.",
        )
    return False


def _scripts() -> ScriptDirectory:
    return ScriptDirectory.from_config(alembic_config())


def alembic_config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "boostyard_migrations:")
    return config


@contextmanager
def _explaining_errors(db: Database) -> Iterator[None]:
    """Turn an error from the database or its driver into a message for the operator."""
    try:
        yield
    except TRANSIENT_ERRORS as error:
        raise _unreachable(db, error) from None
    except exc.ProgrammingError as error:
        if isinstance(error.orig, InsufficientPrivilege):
            raise _lacks_rights(db, describe(error)) from None
        if error.statement is None:  # The driver refused the URL's options before it connected.
            message = f"BOOSTYARD_DATABASE_URL: {describe(error)}. Use only libpq's options."
            raise BoostyardError("invalid_setting", message) from None
        raise


def _unreachable(db: Database, error: Exception) -> BoostyardError:
    # After trying several hosts, psycopg lists each one's failure on a line of its own.
    lines = str(getattr(error, "orig", "")).splitlines()
    failures = [line.partition("': ")[2] or line for line in lines if line.startswith("- host")]
    cause = "; ".join(failures) or describe(error)
    message = f"Cannot reach the database at {db.public_url}: {cause}"
    if "read-only" in cause:
        message += ". Set BOOSTYARD_DATABASE_URL to a primary that accepts writes."
    return BoostyardError("database_unavailable", message)


def _lacks_rights(db: Database, cause: str) -> BoostyardError:
    return BoostyardError(
        "database_unavailable",
        f"The role lacks rights in the database at {db.public_url}: {cause}. "
        "Connect as the database's owner, or grant this role the owner's rights.",
    )
