"""Encoded rows, as XGBoost takes them: float32, with categories as codes and NaN for missing."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from scipy import sparse

from boostyard_workers.data.plan import Schema

Array = npt.NDArray[Any]

_SPARSE_PARTS = ("data", "indices", "indptr")


@dataclass(frozen=True)
class Rows:
    """A batch of encoded rows: the features, and the labels, weights and other roles."""

    features: Any
    """The feature matrix: a NumPy array, or a SciPy CSR matrix for LIBSVM data."""
    roles: dict[str, Array]
    """A matrix for each role, such as "label", with one column per input column in that role."""

    def __len__(self) -> int:
        return int(self.features.shape[0])

    def __getitem__(self, selection: slice | Array) -> "Rows":
        roles = {role: values[selection] for role, values in self.roles.items()}
        return Rows(self.features[selection], roles)

    @property
    def cells(self) -> int:
        """The number of feature values held. A sparse matrix counts only its stored entries."""
        return int(self.features.size)

    @classmethod
    def empty(cls, schema: Schema) -> "Rows":
        """Return zero rows that have the columns of `schema`."""
        features = np.empty((0, schema.width), np.float32)
        roles: dict[str, Array] = {
            role: np.empty((0, len(columns)), np.float32)
            for role, columns in schema.roles.items()
            if role != "qid"
        }
        return cls(sparse.csr_matrix(features) if schema.is_sparse else features, roles)

    @classmethod
    def concat(cls, pieces: Sequence["Rows"]) -> "Rows":
        if len(pieces) == 1:
            return pieces[0]
        matrices = [piece.features for piece in pieces]
        is_sparse = sparse.issparse(matrices[0])
        features = sparse.vstack(matrices, format="csr") if is_sparse else np.concatenate(matrices)
        roles = {
            role: np.concatenate([piece.roles[role] for piece in pieces])
            for role in pieces[0].roles
        }
        return cls(features, roles)

    def dump(self) -> bytes:
        """Serialize the rows as an `.npz` archive, which `load` reads back."""
        if not sparse.issparse(self.features):
            return dump_arrays({"features": self.features, **self.roles})
        parts = {part: getattr(self.features, part) for part in _SPARSE_PARTS}
        return dump_arrays({"shape": np.array(self.features.shape), **parts, **self.roles})

    @classmethod
    def load(cls, content: bytes) -> "Rows":
        arrays = load_arrays(content)
        if "features" in arrays:
            return cls(arrays.pop("features"), arrays)
        parts = tuple(arrays.pop(part) for part in _SPARSE_PARTS)
        return cls(sparse.csr_matrix(parts, shape=tuple(arrays.pop("shape"))), arrays)


def dump_arrays(arrays: dict[str, Array], *, compress: bool = False) -> bytes:
    """Serialize named arrays as an `.npz` archive, without using pickle."""
    buffer = io.BytesIO()
    (np.savez_compressed if compress else np.savez)(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def load_arrays(content: bytes) -> dict[str, Array]:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)
