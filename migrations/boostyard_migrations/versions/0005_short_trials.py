"""Add what lets one process run a sweep's trials one after another.

Every change is an addition with a default, so older processes keep working during the upgrade.
"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table, name, column_type, default in (
        ("ranks", "is_handed_over", sa.Boolean(), sa.false()),
        ("workers", "deferring_incarnation", sa.Text(), sa.text("''")),
    ):
        op.add_column(table, sa.Column(name, column_type, nullable=False, server_default=default))
