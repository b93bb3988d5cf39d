"""The tables of the model registry. Each row names its model by `project` and `name`."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, ForeignKey, ForeignKeyConstraint, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from boostyard_app.common.messages import StoredBooster
from boostyard_app.db.columns import NEVER_REUSE_IDS, TypedJson, serial_key
from boostyard_app.db.tables import Base


def _of_model() -> ForeignKeyConstraint:
    return ForeignKeyConstraint(
        ["project", "name"], ["registered_models.project", "registered_models.name"]
    )


class RegisteredModel(Base):
    """A model's name. The row outlives its versions, so that no number is ever given twice."""

    __tablename__ = "registered_models"
    __table_args__ = (UniqueConstraint("project", "name"), NEVER_REUSE_IDS)

    seq: Mapped[int] = serial_key()
    project: Mapped[str]
    name: Mapped[str]
    versions_registered: Mapped[int]
    """How many versions the model has ever had, which is also the last number given."""
    created_at: Mapped[datetime]


class ModelVersion(Base):
    """One version of a model. The row is never updated."""

    __tablename__ = "model_versions"
    __table_args__ = (
        _of_model(),
        UniqueConstraint("project", "name", "version"),
        UniqueConstraint("project", "idempotency_key"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    """The name of the version's folder, which is written before the version has a number."""
    project: Mapped[str]
    name: Mapped[str]
    version: Mapped[int]
    job_id: Mapped[str]
    idempotency_key: Mapped[str | None]
    booster: Mapped[StoredBooster] = mapped_column(TypedJson(StoredBooster))
    record: Mapped[str]
    """A `VersionRecord` as JSON. It can be large, so it is parsed outside any transaction."""
    key_id: Mapped[str | None]
    created_at: Mapped[datetime]


class AliasMove(Base):
    """An entry in a model's history. It is kept even if the versions that it names are deleted."""

    __tablename__ = "alias_moves"
    __table_args__ = (
        _of_model(),
        Index(None, "project", "name", "seq"),
        UniqueConstraint("project", "idempotency_key"),
        NEVER_REUSE_IDS,
    )

    seq: Mapped[int] = serial_key()
    project: Mapped[str]
    name: Mapped[str]
    alias: Mapped[str]
    version: Mapped[int | None]
    previous_version: Mapped[int | None]
    gate: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    idempotency_key: Mapped[str | None]
    request: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """The request's body, to detect an idempotency key that is reused for a different request."""
    key_id: Mapped[str | None]
    moved_at: Mapped[datetime]


class Alias(Base):
    """Where an alias points now. Its foreign key keeps that version from being deleted."""

    __tablename__ = "model_aliases"
    __table_args__ = (
        ForeignKeyConstraint(
            ["project", "name", "version"],
            ["model_versions.project", "model_versions.name", "model_versions.version"],
        ),
    )

    project: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    alias: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int]
    move_seq: Mapped[int] = mapped_column(BigInteger, ForeignKey("alias_moves.seq"))

    move: Mapped[AliasMove] = relationship(lazy="joined")
    """The move that put the alias where it is."""
