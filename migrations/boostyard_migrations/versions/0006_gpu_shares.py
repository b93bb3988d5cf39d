"""Add the share of its GPU that a rank reserves.

Older processes keep working during the upgrade. They leave the column null, which means a whole
GPU, and they take a GPU that holds any share to be in use.
"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for table in ("ranks", "exiting_ranks"):
        op.add_column(table, sa.Column("gpu_share", sa.BigInteger(), nullable=True))
