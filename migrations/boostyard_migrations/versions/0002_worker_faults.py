"""Record workers' faults, and what is needed to check the database against what really runs.

Every change is an addition with a default, so processes of revision 0001 that are already running
keep working during the upgrade.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    op.add_column("cluster", sa.Column("oldest_compatible_revision", sa.Text()))
    op.execute("UPDATE cluster SET oldest_compatible_revision = '0002'")
    op.add_column("jobs", sa.Column("declined_by", sa.JSON()))
    op.add_column("attempts", sa.Column("longest_round_seconds", sa.Double()))
    op.add_column(
        "ranks", sa.Column("reports_recorded", sa.BigInteger(), nullable=False, server_default="0")
    )
    op.add_column("workers", sa.Column("registered_at", time))
    op.add_column(
        "workers",
        sa.Column("drained_by_operator", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.create_table(
        "worker_faults",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("cause", sa.JSON(), nullable=False),
        sa.Column("at", time, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_worker_faults")),
    )
    op.create_table(
        "exiting_ranks",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("incarnation", sa.Text(), nullable=False),
        sa.Column("cpus", sa.BigInteger(), nullable=False),
        sa.Column("gpu", sa.Text()),
        sa.Column("memory_bytes", sa.BigInteger(), nullable=False),
        sa.Column("deleted_at", time, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_exiting_ranks")),
    )
