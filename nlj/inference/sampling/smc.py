"""Waste-free sequential Monte Carlo (SMC; Dau & Chopin 2022), from the prior to the posterior.

It needs no mode, so it serves bent ridges, Boolean weights and many unknown polarities. Islands of particles share a
schedule of inverse temperatures but never exchange members, and their spread gives the standard error. A whole pass
is one loop on the device. Arrays are `[coordinate, particle]`; a coordinate is the logit of a Beta variable.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import times_log
from nlj.likelihood.protocol import Likelihood
from nlj.model.priors import FAIR_COIN, Prior
from nlj.util.backend import Number, choose, in_threads, run
from nlj.util.costs import PARTICLE_WEIGHT_WORK, PRODUCTS_PER_WORK
from nlj.util.sums import log_sum_exp

ISLANDS, _CHAINS, _KEPT = 16, 32, 16
"""Each island resamples so many chains, and keeps so many states of each."""
_PARTICLES = _CHAINS * _KEPT
"""One island has so many particles."""
_RESAMPLED = 4 * _CHAINS
"""An island's resample, to which proposals are fitted, and from which its chains start."""
_REDRAW, _WALK, _REDRAW_ONE, _STAY = range(4)
"""The kinds of move. The last only evaluates a chain's start."""
_CYCLE = (_REDRAW, _WALK, _REDRAW, _WALK, _REDRAW, _REDRAW_ONE)
_CYCLE_WITH_POINT_MASSES = (_REDRAW_ONE, _REDRAW_ONE, _REDRAW, _REDRAW_ONE, _REDRAW_ONE, _WALK)
"""Point masses and polarities are best crossed one coordinate at a time."""
_COORDINATES_A_CYCLE = 20
"""Chains are thinned by one more cycle for so many coordinates."""
_EFFICIENCY = 0.5
"""The share of the sample that stays effective from one inverse temperature to the next."""
_ACCEPTANCE, _POOR_ACCEPTANCE = 0.3, 0.1
_ADAPTATION, _POOR_SHRINK, _LONGEST_STEP = 3, 0.6, 3
"""A step size's logarithm moves by the first times its miss of the acceptance rate, and further if that is poor."""
_STEP_OCTAVES = (-2.5, 1.5)
"""Steps range over these octaves around the step size. Several lengths serve several scales."""
_BINS = 64
_FAR_SCORE = 2.5
_NORMAL_SHARES = (0.5, 0.1587, 0.8413, 0.0062, 0.9938)
"""A normal distribution has these shares under the scores 0, ∓1 and ∓2.5."""
_TINY = 1e-12
_MOST_ROUNDS = 10_000
_INDEPENDENT_VARIANCE = 1.5 / _PARTICLES
"""What a round adds to the variance of an island's log evidence, if its chains are long enough."""
_LENGTHENING = 3
"""The factor by which chains that are too short grow."""
_PASSES_AT_ONCE = 4
"""A pass keeps to one core. Their number does not follow the machine's, so that the result does not."""
_BATCHES_A_PASS = 4


class Latent(NamedTuple):
    """How coordinates stand for weights, and then for unknown polarities. Each is `[coordinate, 1]`.

    A point mass is a stretch of a uniform variable. The factors w^power · e^(tilt·w) count with the likelihood.
    """

    a: Number
    b: Number
    zero: Number
    one: Number
    tilt: Number
    power: Number

    def weights(self, x: Array) -> tuple[Weights, Array]:
        """The weights at `x`, and the prior's log-density."""
        below = jnp.minimum(x, 0)
        above = jnp.maximum(x, 0)
        u, v = jnp.exp(below), jnp.exp(-above)  # the Beta variable is u / (u + v)
        log_prior = (self.a * below - self.b * above - (self.a + self.b) * jnp.log(u + v)).sum(0)
        p = jnp.maximum(u - self.zero * (u + v), 0)
        q = jnp.maximum(v - self.one * (u + v), 0)
        return Weights.of(p / (p + q), q / (p + q)), log_prior


class _Margins(NamedTuple):
    """Each coordinate as a function of its normal score: a parabola on either side of the median.

    A logit's tail is exponential. Proposals that were Gaussian in it would starve it, and bias every island alike.
    """

    median: Array
    slopes: Array
    """`[below or above, coordinate, 1]`, as are `curvatures`."""
    curvatures: Array
    knots: Array
    """`[coordinate, knot]`: evenly spaced quantiles."""

    @classmethod
    def of(cls, x: Array) -> "_Margins":
        ordered = jnp.sort(x[:, ::2])
        size = ordered.shape[1]
        knots = ordered[:, np.linspace(0, size - 1, _BINS + 1).astype(int)] + _TINY * np.arange(_BINS + 1)[None]
        quantiles = ordered[:, (size * np.array(_NORMAL_SHARES)).astype(int)].T[..., None]
        near, far = jnp.maximum(abs(quantiles[1:] - quantiles[:1]), _TINY).reshape(2, 2, -1, 1)
        curvatures = ((far / _FAR_SCORE - near) / (_FAR_SCORE - 1)).clip(0, near / 2)
        return cls(quantiles[0], near - curvatures, curvatures, knots)

    def _side(self, x: Array) -> tuple[Array, Array]:
        slope, curvature = (jnp.where(x < 0, below, above) for below, above in (self.slopes, self.curvatures))
        return slope, curvature

    def from_scores(self, scores: Array) -> tuple[Array, Array]:
        """The coordinates that have these normal scores, and the Jacobian."""
        slope, curvature = self._side(scores)
        return self.median + scores * (slope + curvature * abs(scores)), slope + 2 * curvature * abs(scores)

    def to_scores(self, x: Array) -> Array:
        gap = x - self.median
        slope, curvature = self._side(gap)
        return 2 * gap / (slope + jnp.sqrt(slope**2 + 4 * curvature * abs(gap)))


class _Reference(NamedTuple):
    """A Gaussian copula, fitted to a population."""

    margins: _Margins
    mean: Array
    """The mean of the normal scores. The next fields are a square root of their covariance, and its inverse."""
    root: Array
    inverse_root: Array
    straight_root: Array
    """A square root of the covariance in `_straightened` coordinates."""

    @classmethod
    def of(cls, x: Array, linear: bool) -> "_Reference":
        margins = _Margins.of(x)
        both = jnp.stack([margins.to_scores(x), _straightened(x, linear)])
        means = both.mean(2, keepdims=True)
        covariances = (both - means) @ (both - means).swapaxes(1, 2) / x.shape[1]
        variances, axes = lax.map(jnp.linalg.eigh, covariances)
        least = 1e-15 * variances.max(1, keepdims=True) + np.finfo(float).tiny
        spreads = jnp.sqrt(jnp.maximum(variances, least))[:, None]
        root, straight_root = axes * spreads
        return cls(margins, means[0], root, (axes / spreads)[0].T, straight_root)


def _straightened(x: Array, linear: bool) -> Array:
    """The coordinates in which ridges are straight: the weights of a linear model, and otherwise θ = −log(1 − w)."""
    return jax.nn.sigmoid(x) if linear else jax.nn.softplus(x)


def _redraw(x: Array, fit: _Reference, size: Array, noise: Array) -> tuple[Array, Array]:
    """The preconditioned Crank–Nicolson proposal (Cotter et al. 2013), with its log Hastings ratio.

    It leaves the copula as it is: with a `size` of 1, it is a fresh draw.
    """
    size = jnp.minimum(size, 1)
    scores = fit.margins.to_scores(x)
    old = fit.inverse_root @ (scores - fit.mean)
    new = jnp.sqrt(1 - size**2) * old + size * noise
    _, old_jacobian = fit.margins.from_scores(scores)
    proposal, jacobian = fit.margins.from_scores(fit.mean + fit.root @ new)
    return proposal, (jnp.log(jacobian / old_jacobian) + (new**2 - old**2) / 2).sum(0)


def _walk(x: Array, fit: _Reference, size: Array, noise: Array, linear: bool) -> tuple[Array, Array]:
    """A random walk in straightened coordinates, which can travel along a ridge however thin."""
    old = _straightened(x, linear)
    new = old + size * (fit.straight_root @ noise)
    if linear:
        return jnp.log(new / (1 - new)), jnp.log(old * (1 - old) / (new * (1 - new))).sum(0)
    new_slope = jnp.log(-jnp.expm1(-new))
    return new + new_slope, (x - old - new_slope).sum(0)


def _redraw_one(x: Array, knots: Array, which: Array, place: Array) -> tuple[Array, Array]:
    """One coordinate afresh from its histogram, which crosses to a point mass or the other polarity in one step.

    `which` and `place` are uniform numbers, one for each particle.
    """
    which = (which * len(x)).astype(int)
    place = place.astype(x.dtype) * _BINS
    chosen = np.arange(len(x))[:, None] == which[None]
    widths = jnp.diff(knots)
    old_bin = (knots[which] < (chosen * x).sum(0)[:, None]).sum(1) - 1
    new_bin = place.astype(int)
    new = knots[which, new_bin] + place % 1 * widths[which, new_bin]
    log_ratio = jnp.log(widths[which, new_bin] / widths[which, old_bin])
    return jnp.where(chosen, new[None], x), jnp.where((old_bin >= 0) & (old_bin < _BINS), log_ratio, -jnp.inf)


class _Population(NamedTuple):
    x: Array
    """`[coordinate, island, particle]`"""
    log_weights: Array
    """`[island, particle]`: what takes the particles from the last inverse temperature to the present one."""
    inverse_temperature: Array
    step_sizes: Array
    log_evidence: Array
    """`[island]`"""
    rounds: Array


class _Chains(NamedTuple):
    x: Array
    log_likelihood: Array
    log_target: Array
    """NaN until the start has been evaluated."""


class _Pass(NamedTuple):
    log_evidence: Number
    """`[island]`"""
    rounds: Number
    points: Number
    """`[coordinate, particle]`, as weights."""
    log_importance: Number


def _evaluated(likelihood: Likelihood, latent: Latent, inverse_temperature: Array, x: Array) -> _Chains:
    size = len(likelihood.guess)
    every, log_prior = latent.weights(x)
    weights = Weights(every.p[:size], every.q[:size], every.log_q[:size])
    value = likelihood.value(weights, (x[size:] > 0).astype(x.dtype), jnp.zeros(x.shape[1], int))
    value += (latent.tilt * every.p + times_log(latent.power, every.p)).sum(0)
    return _Chains(x, value, log_prior + inverse_temperature * value)


def _move(
    likelihood: Likelihood, latent: Latent, state: _Population, thin: Array, x: Array, fit: _Reference, key: Array
) -> tuple[Array, Array, Array]:
    """`_KEPT` states of a Metropolis–Hastings chain from each particle, `thin` cycles of moves apart; their
    log-likelihoods; and the share of each kind of move that was accepted."""
    kinds = jnp.where((latent.zero > 0).any(), jnp.array(_CYCLE_WITH_POINT_MASSES), jnp.array(_CYCLE))
    shortest, longest = _STEP_OCTAVES

    def one_move(turn: Array, carry: tuple[_Chains, Array], key: Array) -> tuple[_Chains, Array]:
        old, accepted = carry
        kind = kinds[turn % len(kinds)]
        draws = jax.random.uniform(jax.random.fold_in(key, turn), (len(x) + 2, x.shape[1]), jnp.float32, 2**-24, 1)
        for_length, for_acceptance, for_noise = draws[0], draws[1], draws[2:]
        noise = (2**0.5 * lax.erf_inv(2 * for_noise - 1)).astype(x.dtype)
        length = state.step_sizes[kind] * 2 ** (shortest + (longest - shortest) * for_length[None])
        proposals = [
            lambda x: _redraw(x, fit, length, noise),
            lambda x: _walk(x, fit, length, noise, likelihood.is_linear),
            lambda x: _redraw_one(x, fit.margins.knots, for_length, for_noise[0]),
            lambda x: (x, jnp.zeros_like(x[0])),
        ]
        is_start = jnp.isnan(old.log_target)
        proposal, log_ratio = lax.switch(jnp.where(is_start[0], _STAY, kind), proposals, old.x)
        new = _evaluated(likelihood, latent, state.inverse_temperature, proposal)
        # A walk out of the box is NaN, and so is not taken.
        take = is_start | (new.log_target - old.log_target + log_ratio > jnp.log(for_acceptance))
        return choose(take, new, old), accepted.at[kind].add(take.mean())

    def between_kept(carry: tuple[_Chains, Array], key: Array) -> tuple[tuple[_Chains, Array], tuple[Array, Array]]:
        chains, accepted = lax.fori_loop(0, len(_CYCLE) * thin, partial(one_move, key=key), carry)
        return (chains, accepted), (chains.x, chains.log_likelihood)

    start = _Chains(x, 0 * x[0], jnp.full_like(x[0], jnp.nan)), jnp.zeros(_STAY)
    (_, accepted), (states, values) = lax.scan(between_kept, start, jax.random.split(key, _KEPT))
    return states, values, accepted / (_KEPT * thin * jnp.bincount(kinds, length=_STAY))


def _next_increment(values: Array, most: Array) -> Array:
    """The rise in inverse temperature that halves the effective sample. It can be 1e-290, if the data rule most out."""
    gaps = (values - values.max(1, keepdims=True)).ravel()

    def is_gentle(increment: Array) -> Array:
        shares = jnp.exp(increment * gaps)
        return shares.sum() ** 2 >= _EFFICIENCY * len(gaps) * (shares @ shares)

    def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        gentle = is_gentle(jnp.exp(middle))
        return jnp.where(gentle, middle, bounds[0]), jnp.where(gentle, bounds[1], middle)

    # Bisect its logarithm to within 5%, from an increment so small that no share falls by more than a tenth.
    bounds = jnp.log(jnp.minimum(0.1 / abs(gaps.min()), most)), jnp.log(most)
    low, _ = lax.while_loop(lambda bounds: bounds[1] - bounds[0] > 0.05, halve, bounds)
    return jnp.where(is_gentle(most), most, jnp.exp(low))


def _resampled(state: _Population, key: Array) -> tuple[Array, Array]:
    """A systematic resample of each island, and from it the starts of its chains: `[coordinate, island, particle]`."""
    offsets = jax.random.uniform(key, (1 + ISLANDS, 1))
    places = (np.arange(_RESAMPLED)[None] + offsets[1:]) / _RESAMPLED
    chosen = (jax.nn.softmax(state.log_weights).cumsum(1)[:, None, :-1] < places[..., None]).sum(2)
    resample = jnp.take_along_axis(state.x, chosen[None], 2)
    stride = _RESAMPLED // _CHAINS
    return resample, jnp.roll(resample, -(stride * offsets[0, 0]).astype(int), 2)[..., ::stride]


def _adapted(step_sizes: Array, accepted: Array) -> Array:
    factor = jnp.exp(_ADAPTATION * (accepted - _ACCEPTANCE)) * jnp.where(accepted < _POOR_ACCEPTANCE, _POOR_SHRINK, 1)
    return jnp.minimum(step_sizes * factor, _LONGEST_STEP)


def _one_pass(likelihood: Likelihood, latent: Latent, from_prior: Array, thin: Array, seed: Array) -> _Pass:
    coordinates = len(from_prior)

    def one_round(state: _Population) -> _Population:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), state.rounds), 3)
        resample, starts = (x.reshape(coordinates, 2, -1).swapaxes(0, 1) for x in _resampled(state, keys[0]))

        def move_half(half: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            own, other, key = half
            return _move(likelihood, latent, state, thin, own, _Reference.of(other, likelihood.is_linear), key)

        # Each half of the islands moves under a reference fitted to the other. Its own would be off by whole nats.
        x, values, accepted = lax.map(move_half, (starts, resample[::-1], keys[1:]))
        values = values.transpose(0, 2, 1).reshape(ISLANDS, _PARTICLES)
        left = 1 - state.inverse_temperature
        increment = _next_increment(values, left)
        return _Population(
            x.transpose(2, 0, 3, 1).reshape(coordinates, ISLANDS, _PARTICLES),
            increment * values,
            jnp.where(increment == left, 1, state.inverse_temperature + increment),
            _adapted(state.step_sizes, accepted.mean(0)),
            state.log_evidence + log_sum_exp(increment * values, 1) - np.log(_PARTICLES),
            state.rounds + 1,
        )

    def is_tempering(state: _Population) -> Array:
        return (state.inverse_temperature < 1) & (state.rounds < _MOST_ROUNDS)

    step_sizes = jnp.array([2.0, 2 / np.sqrt(coordinates), 1])
    start = _Population(
        from_prior, 0 * from_prior[0], jnp.zeros(()), step_sizes, jnp.zeros(ISLANDS), jnp.zeros((), int)
    )
    end = lax.while_loop(is_tempering, one_round, start)
    log_evidence = jnp.where(end.inverse_temperature < 1, -jnp.inf, end.log_evidence)
    log_importance = jax.nn.log_softmax(end.log_weights) + log_evidence[:, None]
    weights, _ = latent.weights(end.x.reshape(coordinates, -1))
    return _Pass(log_evidence, end.rounds, weights.p, log_importance.ravel())


def _pooled(islands: np.ndarray, rounds: float) -> tuple[float, float, float]:
    """The log of the islands' mean evidence, its standard error, and an allowance for its bias."""
    value = float(log_sum_exp(islands, 0) - np.log(len(islands)))
    noise = np.exp(islands - value).std(ddof=1) / np.sqrt(len(islands) - 6)  # as wide as Student's t in its tails
    # Islands differ more than independent draws would if the chains are too short. A rare, large one is then likely
    # to be missing from them all, which biases their mean by up to about twice that excess variance.
    variance = np.minimum(value - islands, 1e3).var(ddof=1)
    return value, noise, 2 * max(variance - rounds * _INDEPENDENT_VARIANCE, 0)


class Sampler:
    """Sequential Monte Carlo for one data set, over its weights and `unknown` polarities."""

    def __init__(self, likelihood: Likelihood, priors: tuple[Prior, ...], unknown: int) -> None:
        self._likelihood = likelihood
        self._priors = (*priors, *[FAIR_COIN] * unknown)
        fields = [(p.body.a, p.body.b, *(p.ends or (0, 0)), p.tilt or 0, p.power) for p in self._priors]
        latent = Latent(*np.array(fields, float).T[..., None])
        self._latent = latent._replace(zero=latent.zero * (1 - _TINY))  # point masses that met would leave 0/0
        self._thin = 1 + len(fields) // _COORDINATES_A_CYCLE

    def _work(self, rounds: float) -> float:
        size = len(self._priors)
        moves = rounds * len(_CYCLE) * self._thin * _PARTICLES * ISLANDS
        return moves * (self._likelihood.work() + size * PARTICLE_WEIGHT_WORK + 2 * size**2 / PRODUCTS_PER_WORK)

    def least_work(self, trials: float) -> float:
        """Roughly, of one pass: each weight's posterior narrows by the root of its trials."""
        return self._work(2 + np.sqrt(len(self._priors)) * np.log1p(trials / len(self._priors)))

    def _pass(self, rng: np.random.Generator) -> _Pass:
        def log_gamma(shape: np.ndarray) -> np.ndarray:
            """Logs of Gamma draws, which for a small shape would underflow."""
            size = (len(shape), ISLANDS, _PARTICLES)
            return np.log(rng.gamma(shape[..., None] + 1, size=size)) - rng.exponential(size=size) / shape[..., None]

        from_prior = log_gamma(self._latent.a) - log_gamma(self._latent.b)
        return run(_one_pass, False, self._likelihood, self._latent, from_prior, self._thin, rng.integers(2**63))

    def log_evidence(self, goal: float, seed: int, most_work: float) -> tuple[float, float]:
        """The log evidence and its error. Passes grow in number or length until the goal or the work is met."""
        rng = np.random.default_rng(seed)
        passes, wanted, spent = list[_Pass](), 1, 0.0
        while True:
            passes += in_threads(self._pass, rng.spawn(wanted))
            rounds = float(np.mean([each.rounds for each in passes]))
            work = self._work(rounds)
            spent += wanted * work
            affordable = (most_work - spent) // work
            islands = np.concatenate([each.log_evidence for each in passes]).clip(-1e300)
            value, noise, bias = _pooled(islands, rounds)
            error = math.hypot(noise, bias)
            if bias > max(goal / 2, noise / 3) and affordable >= _LENGTHENING:
                self._thin *= _LENGTHENING
                passes = []
                wanted = 2 if affordable >= 2 * _LENGTHENING and noise > goal else 1
            elif error <= goal or affordable < 1:
                return value - sum(prior.log_total for prior in self._priors), error
            else:
                needed = len(passes) * ((error / max(goal, _TINY)) ** 2 - 1)
                wanted = math.ceil(min(needed, affordable, _PASSES_AT_ONCE))

    def chain(self, seed: int, length: int) -> Iterator[np.ndarray]:
        """Batches `[draw, coordinate]`, a few from each pass. Relatives stay side by side, as in a Markov chain."""
        rng = np.random.default_rng(seed)
        draws = _BATCHES_A_PASS * length
        while True:
            found = self._pass(rng)
            shares = np.exp(found.log_importance - log_sum_exp(found.log_importance, 0))
            chosen = np.searchsorted(shares.cumsum()[:-1], (np.arange(draws) + rng.random()) / draws)
            yield from np.split(found.points.T[chosen], _BATCHES_A_PASS)
