"""Migrating the database with Alembic, and checking at start-up that its schema is current."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from boostyard.errors import BoostyardError
from boostyard_app.db.database import TRANSIENT_ERRORS, Database, describe, lock_cluster


def upgrade(db: Database) -> None:
    """Apply all outstanding migrations in one transaction."""
    try:
        with db.write() as session:
            lock_cluster(session)  # Replicas may each run `migrate` at the same moment.
            if not db.is_sqlite:
                # A migration may pause between statements for longer than the usual limit.
                session.connection().exec_driver_sql(
                    "SET LOCAL idle_in_transaction_session_timeout = 0"
                )
            _refuse_newer(MigrationContext.configure(session.connection()).get_current_revision())
            command.upgrade(alembic_config(session.connection()), "head")
    except TRANSIENT_ERRORS as error:
        raise _unreachable(db, error) from None


def check(db: Database) -> None:
    """Raise an error unless the database is reachable and has exactly this version's schema."""
    try:
        with db.read() as session:
            revision = MigrationContext.configure(session.connection()).get_current_revision()
    except TRANSIENT_ERRORS as error:
        raise _unreachable(db, error) from None
    _refuse_newer(revision)
    if revision != _scripts().get_current_head():
        raise BoostyardError(
            "schema_outdated",
            f"The database at {db.url} does not have this version's tables. "
            "Run `boostyard migrate` first.",
        )


def _refuse_newer(revision: str | None) -> None:
    """Raise an error if the database is at a revision that this version does not know."""
    known_revisions = {script.revision for script in _scripts().walk_revisions()}
    if revision is not None and revision not in known_revisions:
        message = f"A newer Boostyard migrated this database (to {revision}). Upgrade this one."
        raise BoostyardError("schema_newer", message)


def _scripts() -> ScriptDirectory:
    return ScriptDirectory.from_config(alembic_config())


def alembic_config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "boostyard_migrations:")
    return config


def _unreachable(db: Database, error: Exception) -> BoostyardError:
    message = f"Cannot reach the database at {db.url}: {describe(error)}"
    return BoostyardError("database_unavailable", message)
