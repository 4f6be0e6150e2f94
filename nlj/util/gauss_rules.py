"""Gauss rules for Beta distributions. They are constants of a kernel, so NumPy makes them and nothing compiles."""

from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

# Up to here a dense eigensolver takes less time than importing SciPy's tridiagonal one.
_DENSE_NODES = 512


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
    """`gauss_beta` as one array `[3, node]` that can be differentiated in a and b.

    An eigenvector gives a large mass precisely, and loses a small one. Those come from the nodes: a mass is
    proportional to 1 / (p·q·Π gaps²), over the gaps to the other nodes.
    """
    nodes, vectors = jnp.linalg.eigh(_jacobi_matrix(_chain_sequence(a, b, size, jnp), jnp))
    eps = jnp.finfo(nodes.dtype).eps
    masses = vectors[0] ** 2
    p = nodes.clip(eps**2)
    q = (1 - nodes).clip(eps**2)
    is_large = masses > eps**0.5
    gaps = abs(nodes[:, None] - nodes[None]).clip(eps**2) + jnp.eye(size, dtype=nodes.dtype)
    large = jnp.log(jnp.where(is_large, masses, 1))
    small = -jnp.log(p * q) - 2 * jnp.log(4 * gaps).sum(1)
    central = (masses * p * q).argmax()
    return jnp.stack([p, q, jnp.where(is_large, large, small + jnp.log(masses[central]) - small[central])])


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
    return xp.concatenate([xp.array([0, a / (a + b)]), xp.stack([even, odd], axis=1).ravel()])


def _diagonals(chain: Any) -> tuple[Any, Any]:
    return chain[0::2] + chain[1::2], (chain[1:-1:2] * chain[2::2]) ** 0.5


def _jacobi_matrix(chain: Any, xp: ModuleType) -> Any:
    diagonal, beside = _diagonals(chain)
    return xp.diag(diagonal) + xp.diag(beside, 1) + xp.diag(beside, -1)


def _newton_step(couplings: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run the orthonormal polynomials in √p up to the last, keeping the sum of their squares at 1."""
    previous = np.zeros_like(roots)
    current = np.ones_like(roots)
    log_squares = np.zeros_like(roots)
    for behind, ahead in zip(couplings[:-1].tolist(), couplings[1:].tolist(), strict=True):
        following = (roots * current - behind * previous) / ahead
        growth = following * following
        log_squares += np.log1p(growth)
        norm = np.sqrt(1 + growth)
        previous, current = current / norm, following / norm
    return roots - current * (roots * current - couplings[-1] * previous), np.log(2) - log_squares
