"""Gauss rules for Beta distributions. They are constants of a kernel, so NumPy makes them and nothing compiles."""

import math
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nlj.kernels.backend import Number, namespace, scan

# Up to here a dense eigensolver takes less time than importing SciPy's tridiagonal one.
_DENSE_NODES = 512
_TRACED_POLISHES = 4
"""Single precision needs more than the two that serve NumPy."""


class Rule(NamedTuple):
    """Nodes `p` in [0, 1], their complements `q` and their log masses, each with full relative precision."""

    p: np.ndarray
    q: np.ndarray
    log_mass: np.ndarray


def nodes_for(degree: np.ndarray) -> np.ndarray:
    """The fewest Gauss nodes that integrate a polynomial of this degree exactly."""
    return degree // 2 + 1


@lru_cache(maxsize=256)
def gauss_beta(a: float, b: float, size: int) -> Rule:
    """The rule of `size` nodes that is exact against Beta(a, b) up to degree 2·size − 1.

    Masses are logarithms because data that contradict a sharp prior put the whole integral on nodes whose mass
    underflows. Nodes above ½ come from the mirrored distribution, which keeps 1 − p precise.
    """
    low, low_mass = _lowest_nodes(a, b, size, count=size // 2 if a == b else None)
    high, high_mass = _lowest_nodes(b, a, size, count=size - len(low))
    high, high_mass = high[::-1], high_mass[::-1]
    return Rule(np.r_[low, 1 - high], np.r_[1 - low, high], np.r_[low_mass, high_mass])


def traced_gauss_beta(a: Array, b: Array, size: int) -> Array:
    """`gauss_beta` as one array `[3, node]` that can be differentiated in a and b."""
    chains = jnp.stack([_chain_sequence(a, b, size, jnp), _chain_sequence(b, a, size, jnp)], axis=1)
    nodes = jnp.stack([jnp.linalg.eigvalsh(_jacobi_matrix(chain, jnp)) for chain in lax.stop_gradient(chains.T)], 1)
    couplings = jnp.pad(jnp.sqrt(chains[1:]), ((1, 0), (0, 0)))[:, None]
    # Each polishing step ends at a root, where its derivative is that root's own.
    polished = jnp.sqrt(nodes.clip(jnp.finfo(nodes.dtype).eps ** 2)), jnp.zeros_like(nodes)
    (roots, log_mass), _ = lax.scan(
        lambda last, _: (_newton_step(couplings, last[0]), None), polished, length=_TRACED_POLISHES
    )
    low, high, is_low = roots[:, 0] ** 2, roots[::-1, 1] ** 2, nodes[None, :, 0] < 0.5
    return jnp.where(is_low, jnp.stack([low, 1 - low, log_mass[:, 0]]), jnp.stack([1 - high, high, log_mass[::-1, 1]]))


def _lowest_nodes(a: float, b: float, size: int, count: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The `count` lowest nodes, by default those under ½, and their log masses."""
    chain = _chain_sequence(a, b, size, np)
    if size <= _DENSE_NODES:
        nodes = np.linalg.eigvalsh(_jacobi_matrix(chain, np))
    else:
        from scipy.linalg import eigvalsh_tridiagonal

        nodes = eigvalsh_tridiagonal(*_diagonals(chain), lapack_driver="sterf")
    roots = np.sqrt(nodes[nodes < 0.5] if count is None else nodes[:count])
    # An eigenvalue is good to 1e-16 in absolute terms only: polish it, then take the mass at the polished node.
    for _ in range(2):
        roots, log_mass = _newton_step(np.sqrt(chain), roots)
    return roots**2, log_mass


def _chain_sequence(a: Any, b: Any, size: int, xp: ModuleType) -> Any:
    """The positive numbers ζ₀ = 0, ζ₁ … ζ₂ₙ₋₁ into which Beta(a, b)'s Jacobi matrix factors; `xp` is NumPy or JAX's."""
    k = np.arange(1, size, dtype=float)
    even = k * (b + (k - 1)) / ((a + b + (2 * k - 2)) * (a + b + (2 * k - 1)))
    odd = (a + k) * (a + b + (k - 1)) / ((a + b + (2 * k - 1)) * (a + b + 2 * k))
    first = xp.stack([0 * a, a / (a + b)])
    return xp.concatenate([first, xp.stack([even, odd], axis=1).ravel()])


def _diagonals(chain: Any) -> tuple[Any, Any]:
    return chain[0::2] + chain[1::2], (chain[1:-1:2] * chain[2::2]) ** 0.5


def _jacobi_matrix(chain: Any, xp: ModuleType) -> Any:
    diagonal, beside = _diagonals(chain)
    return xp.diag(diagonal) + xp.diag(beside, 1) + xp.diag(beside, -1)


def _newton_step(couplings: Number, roots: Number) -> tuple[Number, Number]:
    """Run the orthonormal polynomials in √p up to the last, keeping the sum of their squares at 1."""
    xp = namespace(roots)

    def raise_degree(state: tuple[Number, ...], pair: Number) -> tuple[tuple[Number, ...], None]:
        (previous, current, log_squares), (behind, ahead) = state, pair
        following = (roots * current - behind * previous) / ahead
        growth = following * following
        norm = xp.sqrt(1 + growth)
        return (current / norm, following / norm, log_squares + xp.log1p(growth)), None

    (previous, current, log_squares), _ = scan(raise_degree, (0 * roots, 0 * roots + 1, 0 * roots), (couplings[:-1], couplings[1:]))
    return roots - current * (roots * current - couplings[-1] * previous), math.log(2) - log_squares
