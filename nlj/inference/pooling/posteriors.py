"""The posteriors of pooled groups and of their population: from a grid where one reaches, and else by NUTS."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from nlj.inference.pooling.axes import Nodes
from nlj.inference.pooling.grids import BeyondGridsError, Grid, Pool, refined
from nlj.inference.posteriors import BlockPosterior, mean_chances
from nlj.inference.quadrature.marginals import Marginals
from nlj.inference.sampling.mcmc import CHAINS, Draws, diagnose
from nlj.inference.sampling.samplers import Batch
from nlj.likelihood.circuits import Weights
from nlj.model.logits import sigmoid
from nlj.util.backend import on_device
from nlj.util.blocks import block_length, split
from nlj.util.errors import ConvergenceError, InputError, TooLargeError
from nlj.util.limits import MAX_SAMPLED_POOLED_WEIGHTS

_GOAL, _MOST_ERROR = 0.01, 0.1
"""In the log evidence. A grid that is off by more than the second gives way to NUTS."""
_FINER = 8
"""A distribution function has so many points for each node."""
_WARM_UP, _ACCEPTANCE, _MOST_R_HAT = 500, 0.9, 1.03


class Population(NamedTuple):
    typical: BlockPosterior
    """The posterior of sigmoid(μ), for each weight."""
    spreads: np.ndarray
    """`[weight]`: the posterior mean of σ."""


class _Marginal(NamedTuple):
    """One pooled weight's posterior, which answers as a `Marginal` does."""

    mean: float
    sd: float
    error: float
    distribution: tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class _Pooled(BlockPosterior):
    """One whose draws come from the whole pool's."""

    draw: Any = field(default=None)

    @cached_property
    def draws(self) -> Batch:
        weights = self.draw()
        return Batch(weights, weights[..., :0], np.zeros(weights.shape[:2], bool))

    def predict(self, on: np.ndarray) -> np.ndarray:
        return mean_chances(self.structure, on, self.draws)


def pooled_posteriors(pool: Pool, method: str, options: Draws) -> tuple[list[BlockPosterior], Population]:
    """Each group's, and the population's."""
    if method == "exact":
        raise InputError("pooled weights have no exact posterior: leave the method to auto")

    def posterior(name: str, on_grid: Marginals | None, draw: Any) -> BlockPosterior:
        return _Pooled(pool.structure, pool.chunks[0], (), options, name, on_grid, draw)

    try:
        grid, coarser, error = refined(pool, _GOAL) if method == "auto" else (None, None, np.inf)
    except BeyondGridsError:
        grid, coarser, error = None, None, np.inf
    if grid is None or coarser is None or error > _MOST_ERROR:
        check_pooled_weights(pool.size, len(pool.varies), MAX_SAMPLED_POOLED_WEIGHTS)
        of_groups, typical, spreads = _by_nuts(pool, options)
        groups = [posterior("sampled", None, partial(np.take, of_groups, own, 3)) for own in range(pool.size)]
        return groups, Population(posterior("sampled", None, typical.copy), spreads)

    with np.errstate(all="ignore"):
        by_weight = list(map(_marginals, *_of_groups(grid), *_of_groups(coarser)))
        of_typical = [own for (own,) in map(_marginals, *_of_population(grid), *_of_population(coarser))]
    places = [(chunk, group) for chunk, own in enumerate(pool.chunks) for group in range(own.size)]
    groups = [
        posterior("adaptive", Marginals(list(own), np.zeros(0)), partial(_drawn, grid, *place, options))
        for place, own in zip(places, zip(*by_weight, strict=True), strict=True)
    ]
    spreads = np.array([window.spread for window in grid.windows()])
    return groups, Population(posterior("adaptive", Marginals(of_typical, np.zeros(0)), None), spreads)


def check_pooled_weights(groups: int, weights: int, most: int) -> None:
    if groups * weights > most:
        raise TooLargeError(
            f"{groups:,} pooled groups have {weights:,} weights each, and the limit is {most:,} in all: "
            "fix some weights, or split the groups with --by"
        )


def _of_groups(grid: Grid) -> tuple[list[Nodes], list[np.ndarray]]:
    return [axis.logits for axis in grid.axes], grid.marginals()


def _of_population(grid: Grid) -> tuple[list[Nodes], list[np.ndarray]]:
    masses = [axis.marginals(grid.populations(weight))[0][None] for weight, axis in enumerate(grid.axes)]
    return [axis.means for axis in grid.axes], masses


def _marginals(nodes: Nodes, masses: np.ndarray, coarser: Nodes, coarser_masses: np.ndarray) -> list[Any]:
    """One for each row of `masses[row, node]`. Between the nodes, the square root of a density is a cubic spline."""
    from scipy.interpolate import CubicSpline

    weights = sigmoid(nodes.values)
    means = masses @ weights
    sds = np.sqrt(np.einsum("rn,rn->r", masses, (weights[None] - means[:, None]) ** 2).clip(0))
    errors = abs(means - coarser_masses @ sigmoid(coarser.values))
    edges = np.linspace(nodes.u[0], nodes.u[-1], _FINER * len(nodes.u) + 1)
    at = sigmoid(nodes.at(edges))
    distributions = []
    for some in split(masses, block_length(len(edges))):
        spline = CubicSpline(nodes.u, np.sqrt(some.clip(0)), axis=1)
        below = np.pad((spline((edges[1:] + edges[:-1]) / 2) ** 2).cumsum(1), ((0, 0), (1, 0)))
        distributions += [(at, own) for own in below / below[:, -1:]]
    return list(map(_Marginal, means, sds, errors, distributions))


def _drawn(grid: Grid, chunk: int, group: int, options: Draws) -> np.ndarray:
    """`[chain, draw, weight]`, each spread over its node's cell."""
    rng = np.random.default_rng([options.seed, chunk, group])
    with np.errstate(all="ignore"):
        masses = grid.joint(chunk, slice(group, group + 1))[0].clip(0)
    cells = np.unravel_index(
        rng.choice(masses.size, (CHAINS, options.draws), p=masses.ravel() / masses.sum()), masses.shape
    )
    nodes = [axis.logits for axis in grid.axes]
    logits = [
        own.at(own.u[cell] + own.step * rng.uniform(-0.5, 0.5, cell.shape))
        for own, cell in zip(nodes, cells, strict=True)
    ]
    return sigmoid(np.stack(logits, axis=-1))


def _by_nuts(pool: Pool, options: Draws) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws of the groups' weights `[chain, draw, weight, group]` and of the typical ones; and the mean spreads."""
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS
    from numpyro.infer.reparam import LocScaleReparam

    varying, shapes = np.flatnonzero(pool.varies), np.array([(prior.a, prior.b) for prior in pool.priors]).T
    ends = np.cumsum([chunk.size for chunk in pool.chunks])[:-1]

    def model() -> None:
        typical = numpyro.sample("typical", dist.Beta(*shapes).to_event(1))
        spreads = numpyro.sample("spreads", dist.HalfNormal().expand([len(varying)]).to_event(1))
        means = jax.scipy.special.logit(typical)[:, None].repeat(pool.size, axis=1)
        own = numpyro.sample("own", dist.Normal(means[varying], spreads[:, None]).to_event(2))
        logits = numpyro.deterministic("logits", means.at[varying].set(own))
        for place, (chunk, some) in enumerate(zip(pool.chunks, jnp.split(logits, ends, axis=1), strict=True)):
            counts, factors = chunk.log_factors(pool.structure, Weights.of_logits(some))
            numpyro.factor(f"chunk{place}", (counts * factors).sum())

    # Groups that say little mix best as offsets from the population, and those that say much as they are.
    for centred in (0, 1):
        kernel = NUTS(
            numpyro.handlers.reparam(model, {"own": LocScaleReparam(centred)}), target_accept_prob=_ACCEPTANCE
        )
        run = MCMC(
            kernel,
            num_warmup=_WARM_UP,
            num_samples=options.draws,
            num_chains=CHAINS,
            chain_method="vectorized",
            progress_bar=False,
        )
        with on_device(), jax.numpy_rank_promotion("allow"):
            run.run(jax.random.key(options.seed % 2**32))
            found = jax.device_get(run.get_samples(group_by_chain=True))
        series = np.concatenate([found["typical"], found["spreads"]], axis=2)
        if diagnose(dict(enumerate(np.moveaxis(series, 2, 0)))).r_hat.max() <= _MOST_R_HAT:  # type: ignore[arg-type]
            spreads = np.zeros(len(pool.varies))
            spreads[varying] = found["spreads"].mean((0, 1))
            return sigmoid(found["logits"]), found["typical"], spreads
    raise ConvergenceError("the chains of the pooled weights disagree: let fewer vary with --vary, or raise --draws")
