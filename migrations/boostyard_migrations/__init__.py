"""Alembic migrations. `boostyard migrate` applies them."""
