"""Alembic's entry point. The caller opens the transaction, and holds the cluster lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
