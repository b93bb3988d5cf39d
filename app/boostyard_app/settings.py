"""Settings, from `BOOSTYARD_*` variables. docs/settings.md describes each."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

import structlog
from pydantic import (
    ByteSize,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from boostyard.errors import BoostyardError
from boostyard.spelling import suggest
from boostyard_app import locations

PREFIX = "BOOSTYARD_"
CLIENT_VARIABLES = ("BOOSTYARD_URL", "BOOSTYARD_API_KEY")
HEARTBEATS_PER_LEASE = 5

log = structlog.get_logger()


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True)

    state_dir: Path = Path(".boostyard")
    database_url: str = ""
    broker_url: str = ""
    storage_url: str = ""
    data_roots: Annotated[list[str], NoDecode] = []

    prepare_slots: PositiveInt = 2
    cache_size: ByteSize = ByteSize(10 << 30)
    heartbeat_timeout_seconds: PositiveFloat = 10
    join_timeout_seconds: PositiveFloat = 60
    progress_timeout_seconds: PositiveFloat = 120
    step_timeout_seconds: PositiveFloat = 6 * 3600
    yield_timeout_seconds: PositiveFloat = 100
    outage_timeout_seconds: PositiveFloat = 300

    @property
    def heartbeat_seconds(self) -> float:
        return min(2.0, self.heartbeat_timeout_seconds / HEARTBEATS_PER_LEASE)

    @field_validator("data_roots", mode="before")
    @classmethod
    def _parse_roots(cls, roots: str | list[str]) -> list[str]:
        given = roots.split(",") if isinstance(roots, str) else roots
        return [locations.as_uri(root.strip()) for root in given if root.strip()]

    @field_validator("database_url")
    @classmethod
    def _check_database(cls, url: str) -> str:
        scheme, _, rest = url.partition("://")
        if scheme in ("postgresql", "postgres", "postgresql+psycopg"):
            return f"postgresql+psycopg://{rest}"
        if url and scheme != "sqlite":
            raise ValueError("use postgresql://USER:PASSWORD@HOST/NAME, or sqlite:///PATH")
        return url

    @field_validator("broker_url")
    @classmethod
    def _check_broker(cls, url: str) -> str:
        if url and not url.startswith(("redis://", "rediss://", "spool://")):
            raise ValueError("use redis://HOST:PORT/0, or spool:///FOLDER")
        return url

    @model_validator(mode="after")
    def _default_to_state_dir(self) -> Self:
        self.state_dir = self.state_dir.expanduser().resolve()
        self.database_url = self.database_url or f"sqlite:///{self.state_dir / 'boostyard.db'}"
        self.broker_url = self.broker_url or f"spool://{self.state_dir / 'spool'}"
        self.storage_url = locations.as_uri(self.storage_url or str(self.state_dir / "objects"))
        return self


def load_settings(**overrides: Any) -> Settings:
    """Read the settings, with command-line `overrides` winning where they are given."""
    known = [*(PREFIX + name.upper() for name in Settings.model_fields), *CLIENT_VARIABLES]
    for name in os.environ:
        if name.startswith(PREFIX) and name not in known:
            log.warning(f"{name} is not a setting. {suggest(name, known)}")
    try:
        return Settings(**{name: value for name, value in overrides.items() if value})
    except ValidationError as error:
        # Not str(error): it would repeat the value, and a URL can hold a password.
        problem = error.errors()[0]
        variable = "".join(f"{PREFIX}{name}: ".upper() for name in problem["loc"])
        message = variable + problem["msg"].removeprefix("Value error, ")
        raise BoostyardError("invalid_setting", message) from None
