"""Which features are on in which cells, as a matrix of numbers or of bits, and products with it.

Bits are `[byte, cell]`, as `np.packbits` has them. NumPy multiplies one vector by them quickest through a table of 256
entries for each byte, and sums a vector over them by a histogram of each byte, or of each pair of bytes.
"""

from collections.abc import Iterable
from functools import reduce
from itertools import combinations

import numpy as np

from nlj.util.backend import Number, is_traced, namespace
from nlj.util.operations import matmul

MOST_TABLED_BYTES = 8
"""With more, the pairs of bytes cost more than a matrix product."""
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1) * 1.0
_SMALL_GRAM = 2**12
"""Up to this many products, a problem is too small for a matrix product of its own."""


def is_packed(on: Number) -> bool:
    return on.dtype.kind in "ui"


def packed_conjunctions(conjunctions: Iterable[list[np.ndarray]], features: int, cells: int) -> np.ndarray:
    """`[byte, cell]`, from each feature's literals `[cell]`. A feature that has none is always on."""
    packed = np.zeros((-(-features // 8), cells), np.uint8)
    for feature, literals in enumerate(conjunctions):
        bit = np.uint8(128 >> feature % 8)
        packed[feature // 8] |= reduce(np.logical_and, literals).view(np.uint8) * bit if literals else bit
    return packed


def unpacked(packed: Number, features: int, dtype: np.dtype) -> Number:
    masks = np.uint8(128) >> np.arange(8, dtype=np.uint8)
    bits = packed[:, None] & masks.reshape(1, 8, *[1] * (packed.ndim - 1)) > 0
    return bits.reshape(8 * len(packed), *packed.shape[1:])[:features].astype(dtype)


def sum_by_cell(on: Number, values: Number) -> Number:
    """`[cell, problem]`, from `on[feature or byte, cell]` and `values[feature, problem]`. Bits take one problem."""
    if not is_packed(on):
        return matmul(on.T, values)
    tables = np.append(values, np.zeros(-len(values) % 8)).reshape(-1, 8) @ _BITS.T
    first, *others = (table.take(byte) for table, byte in zip(tables, on, strict=True))
    return sum(others, first)[:, None]


def sum_by_feature(on: Number, values: Number, features: int) -> Number:
    """`[feature, problem]`, from `values[cell, problem]`."""
    if not is_packed(on):
        return matmul(on, values)
    if values.shape[1] > 1 or is_traced(values):
        return matmul(unpacked(on, features, values.dtype), values)
    return (np.array([np.bincount(byte, values[:, 0], 256) for byte in on]) @ _BITS).reshape(-1, 1)[:features]


def two_sums_by_feature(on: Number, first: Number, second: Number, features: int) -> tuple[Number, Number]:
    """`sum_by_feature` of each. Bits take one problem, and one pass: the two ride as the parts of a complex number."""
    if not is_packed(on):
        return matmul(on, first), matmul(on, second)
    both = np.hstack([first, second], dtype=float).view(complex)[:, 0]
    histograms = np.zeros((len(on), 256), complex)
    for histogram, byte in zip(histograms, on, strict=True):
        np.add.at(histogram, byte, both)
    real, imaginary = ((part @ _BITS).reshape(-1, 1)[:features] for part in (histograms.real, histograms.imag))
    return real, imaginary


def sum_by_pair(on: Number, values: Number, features: int) -> Number:
    """`[feature, feature, problem]`, right above the diagonal, from `values[cell, problem]` that are not negative.

    Bits take one problem, and must be in integers wide enough for two bytes.
    """
    if not is_packed(on):
        scaled = on[..., None] * namespace(values).sqrt(values)[None]  # a product with its own transpose costs half
        return gram(scaled, scaled)
    total = np.zeros((len(on), 8, len(on), 8))
    for i, byte in enumerate(on):
        total[i, :, i] = _BITS.T * np.bincount(byte, values[:, 0], 256) @ _BITS
    for i, j in combinations(range(len(on)), 2):
        # The last byte's spare bits are 0, and need no bins.
        spare = max(8 * (j + 1) - features, 0)
        low = on[j] >> spare if spare else on[j]
        histogram = np.bincount(on[i] << 8 - spare | low, values[:, 0], 256**2 >> spare).reshape(256, -1)
        total[i, :, j] = _BITS.T @ histogram @ _BITS[:: 1 << spare]
    return total.reshape(8 * len(on), -1, 1)[:features, :features]


def gram(left: Number, right: Number) -> Number:
    """`[i, j, problem]`: Σ left[i]·right[j] over the cells."""
    if len(left) * len(right) * left.shape[1] > _SMALL_GRAM:
        return matmul(left.transpose(2, 0, 1), right.transpose(2, 1, 0)).transpose(1, 2, 0)
    return np.einsum("icn,jcn->ijn", left, right) if namespace(left) is np else (left[:, None] * right[None]).sum(2)
