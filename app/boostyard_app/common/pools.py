"""The size of a pool's workers, and how the setting `BOOSTYARD_POOLS` declares a pool.

A *pool* is a named group of like workers, which an autoscaler may grow and shrink.
"""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import BaseModel, ByteSize, ConfigDict, Field, model_validator

DEFAULT_POOL = "default"

Bytes = Annotated[ByteSize, Field(gt=0, le=2**50)]
Amount = Annotated[int, Field(ge=0, le=100_000)]


class WorkerSize(BaseModel):
    """What one worker offers. Memory is in bytes."""

    model_config = ConfigDict(frozen=True)

    cpus: int
    memory: int
    gpus: int = 0
    gpu_memory: int = 0
    """The memory of the worker's smallest GPU, or 0 if it has none or that is not known."""
    shares_gpus: bool = False
    """Whether the worker has GPUs, and several ranks can run on each of them."""

    @classmethod
    def least_of(cls, sizes: Sequence[Self], declared: Self | None = None) -> Self:
        """Return the size that every one of a pool's workers offers at least.

        If some workers have as many GPUs as are `declared`, the others have a broken one, and are
        left out. They would otherwise stop the pool from growing for the jobs that it is meant for.
        """
        sizes = [each for each in sizes if declared and each.gpus >= declared.gpus] or sizes
        return cls(
            **{name: min(getattr(each, name) for each in sizes) for name in cls.model_fields}
        )


class PoolDeclaration(BaseModel):
    """One pool in `BOOSTYARD_POOLS`: what each worker offers, and how many workers it may have."""

    model_config = ConfigDict(extra="forbid")

    cpus: Annotated[Amount, Field(ge=1)]
    memory: Bytes
    gpus: Amount = 0
    gpu_memory: Bytes | None = None
    min_workers: Amount = 0
    max_workers: Amount | None = None

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.max_workers is not None and self.min_workers > self.max_workers:
            raise ValueError("min_workers is more than max_workers")
        if self.gpu_memory and not self.gpus:
            raise ValueError("gpu_memory needs gpus")
        return self

    @property
    def size(self) -> WorkerSize:
        return WorkerSize(
            cpus=self.cpus,
            memory=self.memory,
            gpus=self.gpus,
            gpu_memory=self.gpu_memory or 0,
            shares_gpus=self.gpus > 0,
        )
