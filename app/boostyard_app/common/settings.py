"""The service's settings, read from `BOOSTYARD_*` environment variables.

docs/reference/settings.md describes each setting.
"""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import structlog
from pydantic import (
    ByteSize,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from boostyard.errors import BoostyardError
from boostyard.specs.base import PoolName
from boostyard.spelling import suggest
from boostyard_app.common import locations
from boostyard_app.common.host_patterns import HostPattern
from boostyard_app.common.logs import configure_logging
from boostyard_app.common.pools import DEFAULT_POOL, PoolDeclaration

PREFIX = "BOOSTYARD_"
CLIENT_VARIABLES = ("BOOSTYARD_URL", "BOOSTYARD_API_KEY")
"""Variables that the client reads. They are not settings, but must not be reported as unknown."""
HEARTBEATS_PER_TIMEOUT = 5
MIN_KEY_LENGTH = 16

Days = Annotated[float, Field(gt=0, le=36_500)]

log = structlog.get_logger()


class Settings(BaseSettings):
    """The settings of an API replica or a worker. Empty URLs default to paths in `state_dir`."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True)

    state_dir: Path = Path(".boostyard")
    database_url: str = ""
    broker_url: str = ""
    storage_url: str = ""
    data_roots: Annotated[list[str], NoDecode] = []
    first_key: SecretStr | None = None
    log_level: Literal["debug", "info", "warning"] = "info"

    max_upload_size: ByteSize = ByteSize(90 << 30)
    """The default is just under S3's limit: 10,000 parts, which pyarrow writes at 10 MiB each."""
    max_transfers: PositiveInt = 32
    keep_jobs_days: Days | None = None
    keep_cache_days: Days = 7
    keep_orphans_days: Days = 1
    keep_deliveries_days: Days = 30

    webhook_hosts: Annotated[list[HostPattern], NoDecode] = []
    webhook_ca_file: Path | None = None
    webhook_timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = 20

    worker_pod_selector: str = ""
    pool: PoolName = DEFAULT_POOL
    """The pool that a worker joins."""
    pools: Annotated[dict[PoolName, PoolDeclaration], NoDecode] = {}

    prepare_slots: PositiveInt = 2
    cache_size: ByteSize = ByteSize(10 << 30)
    batch_scheduling: Literal["auto", "always", "never"] = "auto"
    heartbeat_timeout_seconds: PositiveFloat = 10
    join_timeout_seconds: PositiveFloat = 60
    progress_timeout_seconds: PositiveFloat = 120
    step_timeout_seconds: PositiveFloat = 6 * 3600
    first_gpu_round_timeout_seconds: PositiveFloat = 1800
    yield_timeout_seconds: PositiveFloat = 100
    outage_timeout_seconds: PositiveFloat = 300
    transfer_timeout_seconds: PositiveFloat = 60

    @property
    def heartbeat_seconds(self) -> float:
        """The interval between a worker's heartbeats."""
        return min(2.0, self.heartbeat_timeout_seconds / HEARTBEATS_PER_TIMEOUT)

    @property
    def scratch_dir(self) -> Path:
        return self.state_dir / "scratch"

    @property
    def cache_dir(self) -> Path:
        return self.state_dir / "cache"

    def off_limits(self, cluster_id: str, data_roots: list[str]) -> list[str]:
        """Return the URIs of the service's own storage and state, which no job may read.

        These places are forbidden even when they are inside one of the `data_roots`.
        """
        places = [f"{self.storage_url}/{cluster_id}", str(self.scratch_dir), str(self.cache_dir)]
        if self.database_url.startswith("sqlite"):
            db_file = self.database_url.partition(":///")[2]
            places += [db_file, f"{db_file}-wal", f"{db_file}-shm"]
        if self.broker_url.startswith("spool://"):
            places.append(self.broker_url.removeprefix("spool://"))
        roots = [locations.parse(root).resolved() for root in data_roots]
        # The rest of the storage location and of the state folder is forbidden too, unless a data
        # root lies inside it: an operator may keep data beside the service's own files.
        for service_folder in (self.storage_url, locations.as_uri(str(self.state_dir))):
            if not any(locations.lies_within(root, [service_folder]) for root in roots):
                places.append(service_folder)
        return [locations.as_uri(place) for place in places]

    @field_validator("first_key")
    @classmethod
    def _check_first_key(cls, key: SecretStr | None) -> SecretStr | None:
        if key and not re.fullmatch(rf"[!-~]{{{MIN_KEY_LENGTH},}}", key.get_secret_value()):
            raise ValueError(f"use {MIN_KEY_LENGTH} or more random ASCII characters, with no space")
        return key

    @field_validator("data_roots", mode="before")
    @classmethod
    def _parse_roots(cls, roots: str | list[str]) -> list[str]:
        return [locations.as_uri(root) for root in _entries(roots)]

    @field_validator("webhook_hosts", mode="before")
    @classmethod
    def _parse_hosts(cls, hosts: str | list[str]) -> list[HostPattern]:
        return [HostPattern.parse(entry) for entry in _entries(hosts)]

    @field_validator("pools", mode="before")
    @classmethod
    def _parse_pools(cls, pools: object) -> object:
        try:
            return json.loads(pools) if isinstance(pools, str) else pools
        except ValueError as error:
            raise ValueError(f"it is not JSON: {error}") from None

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


def _entries(setting: str | list[str]) -> list[str]:
    """Return the entries of a list setting, which a variable separates with commas."""
    entries = setting.split(",") if isinstance(setting, str) else setting
    return [entry.strip() for entry in entries if entry.strip()]


def load_settings(**overrides: Any) -> Settings:
    """Read the settings from the environment, and configure logging with their log level.

    `overrides` come from the command line, and take precedence unless they are empty.
    """
    configure_logging("info")
    known = [*(PREFIX + name.upper() for name in Settings.model_fields), *CLIENT_VARIABLES]
    for name in os.environ:
        if name.startswith(PREFIX) and name not in known:
            log.warning(f"{name} is not a setting. {suggest(name, known)}")
    try:
        settings = Settings(**{name: value for name, value in overrides.items() if value})
    except ValidationError as error:
        # `str(error)` would include the rejected value, which may be a URL with a password.
        problem = error.errors()[0]
        path = [str(part) for part in problem["loc"] if part != "[key]"]
        variable = "".join(f"{PREFIX}{name}: ".upper() for name in path[:1])
        variable += f"{'.'.join(path[1:])}: " if path[1:] else ""
        message = variable + problem["msg"].removeprefix("Value error, ")
        raise BoostyardError("invalid_setting", message) from None
    configure_logging(settings.log_level)
    return settings
