"""Alembic's entry point, which runs the migrations on the connection that it is given.

The caller, `boostyard_app.db.schema.upgrade`, has already opened the transaction and holds the
cluster lock.
"""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
