"""Add the tables of webhooks and their deliveries.

Older processes do not use these tables, so they keep working during the upgrade.
"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    time = sa.DateTime(timezone=True)
    op.create_table(
        "webhooks",
        sa.Column("seq", serial, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("events", sa.JSON(), nullable=False),
        sa.Column("disabled_reason", sa.JSON()),
        sa.Column("created_at", time, nullable=False),
        sa.PrimaryKeyConstraint("seq", name=op.f("pk_webhooks")),
        sa.UniqueConstraint("id", name=op.f("uq_webhooks_id")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_webhooks_project"), "webhooks", ["project"])

    deliveries = "webhook_deliveries"
    op.create_table(
        deliveries,
        sa.Column("seq", serial, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("webhook_id", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("due_at", time),
        sa.Column("leased_at", time),
        sa.Column("failures", sa.BigInteger(), nullable=False),
        sa.Column("tries", sa.JSON(), nullable=False),
        sa.Column("created_at", time, nullable=False),
        sa.Column("queued_at", time, nullable=False),
        sa.PrimaryKeyConstraint("seq", name=op.f("pk_webhook_deliveries")),
        sa.UniqueConstraint("id", name=op.f("uq_webhook_deliveries_id")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_webhook_deliveries_webhook_id_seq"), deliveries, ["webhook_id", "seq"])
    op.create_index(op.f("ix_webhook_deliveries_queued_at"), deliveries, ["queued_at"])
    is_pending = sa.text("due_at IS NOT NULL")
    op.create_index(
        "pending_deliveries",
        deliveries,
        ["webhook_id", "due_at"],
        postgresql_where=is_pending,
        sqlite_where=is_pending,
    )
