"""Which rows of a file a job uses, once deleted rows and those that fail `where` are left out."""

import zlib
from collections.abc import Sequence

import numpy as np

from boostyard_workers.data.rows import Array


class Selection:
    """A mask of a file's rows, held as one bit for each row."""

    def __init__(self, bits: Array) -> None:
        self._bits = bits

    @classmethod
    def of(cls, mask: Array) -> "Selection":
        return cls(np.packbits(mask))

    @classmethod
    def load(cls, content: bytes) -> "Selection":
        return cls(np.frombuffer(zlib.decompress(content), np.uint8))

    def dump(self) -> bytes:
        return zlib.compress(self._bits.tobytes(), 1)

    def mask(self, start: int, stop: int) -> Array:
        """Return the mask of the file's rows from `start` up to `stop`."""
        unpacked = np.unpackbits(self._bits[start // 8 : -(-stop // 8)]).view(bool)
        return unpacked[start % 8 : start % 8 + stop - start]

    def counts(self, group_sizes: Sequence[int]) -> list[int]:
        """Return how many rows are selected in each of the file's row groups."""
        ends = np.cumsum(group_sizes, dtype=np.int64).tolist()
        return [
            int(np.count_nonzero(self.mask(end - size, end)))
            for size, end in zip(group_sizes, ends, strict=True)
        ]
