"""Add worker pools, and what is needed to count the workers that each pool should have.

Every change is an addition with a default, so older processes keep working during the upgrade.
Their workers are in the pool `default`, and their jobs name no pool.
"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    for table, name, column_type, default in (
        ("workers", "joined_pool", sa.Text(), sa.text("''")),
        ("workers", "pool_incarnation", sa.Text(), sa.text("''")),
        ("jobs", "needs_gpu", sa.Boolean(), sa.false()),
    ):
        op.add_column(table, sa.Column(name, column_type, nullable=False, server_default=default))
    op.add_column("jobs", sa.Column("pool", sa.Text()))
    op.add_column("sweeps", sa.Column("wanted_jobs", sa.BigInteger()))
    op.add_column("sweeps", sa.Column("trial_demand", sa.JSON()))
    op.create_table(
        "pools",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("declared_size", sa.JSON()),
        sa.Column("min_workers", sa.BigInteger(), nullable=False),
        sa.Column("max_workers", sa.BigInteger()),
        sa.Column("confirmed_at", time),
        sa.Column("resized_at", time),
        sa.Column("seen_size", sa.JSON()),
        sa.Column("seen_at", time),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_pools")),
    )
