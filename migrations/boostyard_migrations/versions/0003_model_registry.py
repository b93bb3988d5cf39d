"""Add the model registry's tables. Processes of earlier revisions keep working beside them."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    time, serial = sa.DateTime(timezone=True), sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "registered_models",
        sa.Column("seq", serial, nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("versions_registered", sa.BigInteger(), nullable=False),
        sa.Column("created_at", time, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_registered_models"),
        sa.UniqueConstraint("project", "name", name="uq_registered_models_project_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "model_versions",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("idempotency_key", sa.Text()),
        sa.Column("booster", sa.JSON(), nullable=False),
        sa.Column("record", sa.Text(), nullable=False),
        sa.Column("key_id", sa.Text()),
        sa.Column("created_at", time, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_model_versions"),
        sa.ForeignKeyConstraint(
            ["project", "name"],
            ["registered_models.project", "registered_models.name"],
            name="fk_model_versions_project",
        ),
        sa.UniqueConstraint(
            "project", "name", "version", name="uq_model_versions_project_name_version"
        ),
        sa.UniqueConstraint(
            "project", "idempotency_key", name="uq_model_versions_project_idempotency_key"
        ),
    )
    op.create_table(
        "alias_moves",
        sa.Column("seq", serial, nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("alias", sa.Text(), nullable=False),
        sa.Column("version", sa.BigInteger()),
        sa.Column("previous_version", sa.BigInteger()),
        sa.Column("gate", sa.JSON()),
        sa.Column("idempotency_key", sa.Text()),
        sa.Column("request", sa.JSON()),
        sa.Column("key_id", sa.Text()),
        sa.Column("moved_at", time, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_alias_moves"),
        sa.ForeignKeyConstraint(
            ["project", "name"],
            ["registered_models.project", "registered_models.name"],
            name="fk_alias_moves_project",
        ),
        sa.UniqueConstraint(
            "project", "idempotency_key", name="uq_alias_moves_project_idempotency_key"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_alias_moves_project_name_seq", "alias_moves", ["project", "name", "seq"])
    op.create_table(
        "model_aliases",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("alias", sa.Text(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("move_seq", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("project", "name", "alias", name="pk_model_aliases"),
        sa.ForeignKeyConstraint(
            ["project", "name", "version"],
            ["model_versions.project", "model_versions.name", "model_versions.version"],
            name="fk_model_aliases_project",
        ),
        sa.ForeignKeyConstraint(
            ["move_seq"], ["alias_moves.seq"], name="fk_model_aliases_move_seq"
        ),
    )
