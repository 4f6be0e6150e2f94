# ruff: noqa: F821
"""Experiment II's evidence in memo, on a Gauss grid of 21 nodes a weight."""

import jax
import jax.numpy as jnp
import numpy as np
from memo import memo

jax.config.update("jax_enable_x64", True)
_nodes, _masses = np.polynomial.legendre.leggauss(21)
Q, MASS = jnp.array((1 - _nodes) / 2), jnp.array(_masses / 2)
Node = jnp.arange(21)


@jax.jit
def mass(i):
    return MASS[i]


@jax.jit
def likelihood(q, k):
    return (1 - q) ** k * q ** (24 - k)


@jax.jit
def first_study(b, a, k0, k1):
    return likelihood(Q[b], k0) * likelihood(Q[b] * Q[a], k1)


@jax.jit
def later_study(b, a, i, k0, k1):
    return likelihood(Q[b], k0) * likelihood(Q[b] * Q[a] * Q[i], k1)


@memo
def _evidence(u1, u2, u3, t1, t2, t3):
    world: chooses(a in Node, wpp=mass(a))
    world: chooses(b1 in Node, wpp=mass(b1))
    world: chooses(b2 in Node, wpp=mass(b2))
    world: chooses(b3 in Node, wpp=mass(b3))
    world: chooses(i2 in Node, wpp=mass(i2))
    world: chooses(i3 in Node, wpp=mass(i3))
    return E[
        first_study(world.b1, world.a, u1, t1)
        * later_study(world.b2, world.a, world.i2, u2, t2)
        * later_study(world.b3, world.a, world.i3, u3, t3)
    ]


def three_studies(absent, present):
    return float(np.log(_evidence(*absent.tolist(), *present.tolist())))
