"""Evidence of any model at all: waste-free sequential Monte Carlo, from the prior to the posterior.

It needs no top, so it serves several tops, thin ridges, point masses and many unknown polarities. Islands of particles
share a schedule but never exchange members, and their spread gives the standard error.
"""

import jax
import numpy as np

from nlj.integration.sampled import DRAWS, Target
from nlj.kernels.blocks import log_sum_exp
from nlj.kernels.particle_moves import KEPT, MOVES, Latent, Margins, Particles, Reference, move, straightened
from nlj.model.priors import FAIR_COIN, UNIFORM, Prior

ISLANDS = 16
_CHAINS = DRAWS // ISLANDS
_BINS = 64
_EFFICIENCY = 0.5
_ACCEPTANCE = 0.3


def least_work(target: Target, coins: int) -> float:
    """Roughly, of one run: each weight's posterior narrows by the root of its trials."""
    size = len(target.order) + coins
    rounds = 2 + np.sqrt(size) * np.log1p((target.blocks.events.sum() + target.blocks.misses.sum()) / size)
    return rounds * MOVES * _first_thin(size) * KEPT * DRAWS * target.work


def _first_thin(size: int) -> int:
    return 1 + size // 20


def log_evidence(
    target: Target, priors: tuple[Prior, ...], coins: int, goal: float, seed: int, most_work: float
) -> tuple[float, float]:
    """With its standard error."""
    ordered = [*(priors[i] for i in target.order), *[FAIR_COIN] * coins]
    fields = [(p.body.a, p.body.b, *(p.ends or (0, 0)), p.tilt or 0, p.power) for p in ordered]
    assert all(prior.ends is None or prior.body == UNIFORM for prior in ordered)
    latent, rng = Latent(*np.array(fields, float).T[:, None]), np.random.default_rng(seed)
    # Point masses that meet would leave 0/0 between them.
    latent = latent._replace(zero=latent.zero * (1 - 1e-12))
    islands, thin, spent = np.zeros(0), _first_thin(len(ordered)), 0.0
    with jax.enable_x64(True):
        target = target._replace(blocks=jax.device_put(target.blocks))
        while True:
            found, rounds = _run(target, latent, thin, rng)
            islands, work = np.r_[islands, found], rounds * MOVES * thin * KEPT * DRAWS * target.work
            value, spent = float(log_sum_exp(islands, 0) - np.log(len(islands))), spent + work
            noise = np.exp(islands - value).std(ddof=1) / np.sqrt(len(islands) - 6)  # Student's t
            # Islands differ more than independent draws would if the chains are too short. A rare, large one is then
            # likely to be missing from them all, which biases their mean by up to about twice that excess variance.
            variance = np.minimum(value - islands, 1e3).var(ddof=1)
            bias = max(variance - 1.5 * rounds / (KEPT * _CHAINS), 0) * 2
            if bias > max(goal / 2, noise / 3) and spent + 3 * work <= most_work:
                islands, thin = np.zeros(0), 3 * thin
            elif (error := float(np.hypot(noise, bias))) <= goal or spent + work > most_work:
                return value - sum(prior.log_total for prior in ordered), error


def _run(target: Target, latent: Latent, thin: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Each island's log evidence, and the number of rounds that it took."""
    heat, step, rounds = 0.0, np.array([2.0, 2 / np.sqrt(latent.a.size), 1]), 0
    linear = target.runs.expression is None

    def advance(x: np.ndarray, population: np.ndarray) -> tuple[Particles, np.ndarray]:
        """Each half moves under a reference fitted to the other. One fitted to itself would be off by whole nats."""
        fits = [_fitted(half, linear) for half in np.split(population, 2)[::-1]]
        halves = [
            move(target.runs, target.blocks, latent, half, fit, heat, step, thin, rng.integers(2**63))
            for half, fit in zip(np.split(x, 2), fits, strict=True)
        ]
        fields = (np.concatenate(field, axis=1) for field in zip(*(states for states, _ in halves), strict=True))
        by_island = (field.reshape(KEPT, ISLANDS, _CHAINS, -1).swapaxes(0, 1) for field in fields)
        accepted = np.mean([shares for _, shares in halves], axis=0)
        return Particles(*(field.reshape(ISLANDS, KEPT * _CHAINS, -1) for field in by_island)), accepted

    from_prior = _log_gamma(rng, latent.a) - _log_gamma(rng, latent.b)
    particles, totals = advance(from_prior[:DRAWS], from_prior[DRAWS:])[0], np.zeros(ISLANDS)
    while True:
        log_likelihood = particles.log_likelihood[..., 0]
        rise = _next_rise(log_likelihood, 1 - heat)
        logs, last, heat, rounds = rise * log_likelihood, rise == 1 - heat, heat + rise, rounds + 1
        by_island = log_sum_exp(logs, 1, keepdims=True)
        totals += by_island[:, 0] - np.log(logs.shape[1])
        if last:
            return totals, rounds
        shares = np.exp(logs - logs.max(1, keepdims=True))
        shares /= shares.sum(1, keepdims=True)
        survivors, population = (_resampled(particles.x, shares, n, rng) for n in (_CHAINS, KEPT * _CHAINS // 2))
        particles, accepted = advance(survivors, population)
        step = np.minimum(3, step * np.exp(3 * (accepted - _ACCEPTANCE)) * np.where(accepted < 0.1, 0.6, 1))


def _resampled(x: np.ndarray, shares: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` from each island of `x[island, particle, coordinate]`, evenly spaced along their shares."""
    places = (np.arange(ISLANDS * count) + np.repeat(rng.random(ISLANDS), count)) / count
    return x.reshape(-1, x.shape[2])[np.searchsorted(shares.cumsum()[:-1], places)]


def _log_gamma(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    """Logs of Gamma draws, which for a small shape would underflow."""
    size = (KEPT * DRAWS // 2, shape.shape[1])
    return np.log(rng.gamma(shape + 1, size=size)) - rng.exponential(size=size) / shape


def _next_rise(log_likelihood: np.ndarray, most: float) -> float:
    """The rise in heat that halves the effective sample. It can be 1e-290, where the data rule most particles out."""
    gaps = (log_likelihood - log_likelihood.max(1, keepdims=True)).ravel()

    def is_gentle(rise: float) -> bool:
        shares = np.exp(rise * gaps)
        return bool(shares.sum() ** 2 >= _EFFICIENCY * len(gaps) * (shares @ shares))

    if is_gentle(most):
        return most
    high = np.log(most)
    low = min(np.log(0.1) - np.log(-gaps.min()), high)
    while high - low > 0.05:
        middle = (low + high) / 2
        low, high = (middle, high) if is_gentle(np.exp(middle)) else (low, middle)
    return float(np.exp(low))


def _fitted(x: np.ndarray, linear: bool) -> Reference:
    """Each margin matches the population at the normal scores 0, ±1 and ±2.5."""
    ordered = np.sort(x.T)
    knots = ordered[:, np.linspace(0, len(x) - 1, _BINS + 1).astype(int)] + 1e-12 * np.arange(_BINS + 1)
    quantiles = ordered[:, (len(x) * np.array([0.5, 0.1587, 0.8413, 0.0062, 0.9938])).astype(int)].T[:, None]
    near, far = np.maximum(np.abs(quantiles[1:] - quantiles[:1]), 1e-12).reshape(2, 2, 1, -1)
    bends = ((far / 2.5 - near) / 1.5).clip(0, near / 2)
    margins = Margins(quantiles[0], near - bends, bends)
    scores = margins.to_scores(x)
    (roots, vectors), (straight_roots, straight_vectors) = map(_axes, (scores, straightened(x, linear)))
    root, straight_root = (vectors * roots).T, (straight_vectors * straight_roots).T
    return Reference(margins, scores.mean(0, keepdims=True), root, vectors / roots, straight_root, knots)


def _axes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The standard deviations along the principal axes, and those axes."""
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))
    return np.sqrt(np.maximum(values, 1e-15 * values.max() + 1e-300)), vectors
