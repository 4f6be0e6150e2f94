"""A sparse matrix that multiplies NumPy's arrays and JAX's alike."""

from dataclasses import dataclass, field
from functools import cached_property

import jax
import numpy as np

from nlj.util.backend import Number, namespace

_DENSE_ENTRIES = 2**12
"""Up to this size, a plain product is quicker than SciPy's call."""
_FEW_VALUES = 2**11
"""Up to so many, one problem's terms are added more quickly than SciPy builds its matrix."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Sparse:
    """Entries at one place add."""

    rows: np.ndarray
    columns: np.ndarray
    values: Number
    shape: tuple[int, int] = field(metadata={"static": True})

    @classmethod
    def of_ones(cls, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> "Sparse":
        return cls(rows, columns, np.ones(len(rows)), shape)

    @cached_property
    def T(self) -> "Sparse":
        return Sparse(self.columns, self.rows, self.values, (self.shape[1], self.shape[0]))

    def dense(self) -> np.ndarray:
        dense = np.zeros(self.shape)
        np.add.at(dense, (self.rows, self.columns), self.values)
        return dense

    @cached_property
    def _on_host(self) -> Number:
        if self.shape[0] * self.shape[1] <= _DENSE_ENTRIES:
            return self.dense()
        from scipy.sparse import csr_array

        return csr_array((self.values, (self.rows, self.columns)), self.shape)

    def __matmul__(self, dense: Number) -> Number:
        """The product with `dense[column, problem]`."""
        if namespace(self.values, dense) is np:
            if dense.shape[1:] == (1,) and 0 < len(self.values) <= _FEW_VALUES:
                return np.bincount(self.rows, self.values * dense[self.columns, 0], self.shape[0])[:, None]
            return self._on_host @ dense
        terms = self.values.astype(dense.dtype)[:, None] * dense[self.columns.astype(np.int32)]
        return jax.ops.segment_sum(terms, self.rows.astype(np.int32), self.shape[0])
