"""Waste-free sequential Monte Carlo (SMC; Dau & Chopin 2022), from the prior to the posterior.

It needs no mode, so it serves bent ridges, Boolean weights and many unknown polarities. Islands of particles share a
schedule of inverse temperatures but never exchange members, and their spread gives the standard error. A whole pass
is one loop on the device. Arrays are `[coordinate, particle]`; a coordinate is the logit of a Beta variable.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nlj.kernels.backend import Number, choose, run
from nlj.kernels.blocks import log_sum_exp
from nlj.kernels.circuit import Weights
from nlj.kernels.gates import times_log
from nlj.kernels.likelihood import Likelihood
from nlj.model.priors import FAIR_COIN, Prior

ISLANDS, _CHAINS, _KEPT = 16, 32, 16
"""Each island resamples so many chains, and keeps so many states of each."""
_CYCLE, _CYCLE_WITH_POINT_MASSES = (0, 1, 0, 1, 0, 2), (2, 2, 0, 2, 2, 1)
"""Of the three kinds of move. Point masses and polarities are best crossed one coordinate at a time."""
_EFFICIENCY, _ACCEPTANCE = 0.5, 0.3
_BINS = 64
_NORMAL_SHARES = (0.5, 0.1587, 0.8413, 0.0062, 0.9938)
"""Under the normal scores 0, ∓1 and ∓2.5."""
_MOST_ROUNDS = 10_000
_COORDINATE_WORK = 16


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
        """With the prior's log-density."""
        below, above = jnp.minimum(x, 0), jnp.maximum(x, 0)
        u, v = jnp.exp(below), jnp.exp(-above)
        log_prior = (self.a * below - self.b * above - (self.a + self.b) * jnp.log(u + v)).sum(0)
        p, q = jnp.maximum(u - self.zero * (u + v), 0), jnp.maximum(v - self.one * (u + v), 0)
        return Weights.of(p / (p + q), q / (p + q)), log_prior


class _Reference(NamedTuple):
    """A Gaussian copula, fitted to a population. Each margin maps normal scores by a parabola on either side.

    A logit's tail is exponential. Proposals that were Gaussian in it would starve it, and bias every island alike.
    """

    median: Array
    slopes: Array
    """`[below or above, coordinate, 1]`"""
    bends: Array
    knots: Array
    """`[coordinate, knot]`: evenly spaced quantiles."""
    mean: Number = None
    root: Number = None
    inverse_root: Number = None
    straight_root: Number = None
    """Of the covariance in `_straightened` coordinates."""

    @classmethod
    def of(cls, x: Array, linear: bool) -> "_Reference":
        ordered, size = jnp.sort(x[:, ::2]), x.shape[1] // 2
        knots = ordered[:, np.linspace(0, size - 1, _BINS + 1).astype(int)] + 1e-12 * np.arange(_BINS + 1)[None]
        quantiles = ordered[:, (size * np.array(_NORMAL_SHARES)).astype(int)].T[..., None]
        near, far = jnp.maximum(abs(quantiles[1:] - quantiles[:1]), 1e-12).reshape(2, 2, -1, 1)
        bends = ((far / 2.5 - near) / 1.5).clip(0, near / 2)
        margins = cls(quantiles[0], near - bends, bends, knots)
        both = jnp.stack([margins.to_scores(x), _straightened(x, linear)])
        centred = both - both.mean(2, keepdims=True)
        values, vectors = lax.map(jnp.linalg.eigh, centred @ centred.swapaxes(1, 2) / x.shape[1])
        roots = jnp.sqrt(jnp.maximum(values, 1e-15 * values.max(1, keepdims=True) + 1e-300))[:, None]
        root, straight_root = vectors * roots
        return cls(*margins[:4], both[0].mean(1, keepdims=True), root, (vectors / roots)[0].T, straight_root)

    def _side(self, x: Array) -> tuple[Array, Array]:
        return jnp.where(x < 0, self.slopes[0], self.slopes[1]), jnp.where(x < 0, self.bends[0], self.bends[1])

    def from_scores(self, y: Array) -> tuple[Array, Array]:
        """With the Jacobian."""
        slope, bend = self._side(y)
        return self.median + y * (slope + bend * abs(y)), slope + 2 * bend * abs(y)

    def to_scores(self, x: Array) -> Array:
        slope, bend = self._side(gap := x - self.median)
        return 2 * gap / (slope + jnp.sqrt(slope**2 + 4 * bend * abs(gap)))


def _straightened(x: Array, linear: bool) -> Array:
    """The coordinates in which ridges are straight: the weights of a linear model, and otherwise θ = −log(1 − w)."""
    return jax.nn.sigmoid(x) if linear else jax.nn.softplus(x)


def _redraw(x: Array, fit: _Reference, size: Array, noise: Array) -> tuple[Array, Array]:
    """Crank–Nicolson's proposal, which leaves the copula as it is: with a `size` of 1, a fresh draw."""
    scores, size = fit.to_scores(x), jnp.minimum(size, 1)
    old = fit.inverse_root @ (scores - fit.mean)
    new = jnp.sqrt(1 - size**2) * old + size * noise
    proposal, jacobian = fit.from_scores(fit.mean + fit.root @ new)
    return proposal, (jnp.log(jacobian / fit.from_scores(scores)[1]) + (new**2 - old**2) / 2).sum(0)


def _walk(x: Array, fit: _Reference, size: Array, noise: Array, linear: bool) -> tuple[Array, Array]:
    """A random walk in straightened coordinates, which can travel along a ridge however thin."""
    old = _straightened(x, linear)
    new = old + size * (fit.straight_root @ noise)
    if linear:
        return jnp.log(new / (1 - new)), jnp.log(old * (1 - old) / (new * (1 - new))).sum(0)
    new_slope = jnp.log(-jnp.expm1(-new))
    return new + new_slope, (x - old - new_slope).sum(0)


def _redraw_one(x: Array, fit: _Reference, uniforms: Array) -> tuple[Array, Array]:
    """One coordinate afresh from its histogram, which crosses to a point mass or the other polarity in one step."""
    which, place = (uniforms[0] * len(x)).astype(int), uniforms[1].astype(x.dtype) * _BINS
    chosen, widths = np.arange(len(x))[:, None] == which[None], jnp.diff(fit.knots)
    old_bin, new_bin = (fit.knots[which] < (chosen * x).sum(0)[:, None]).sum(1) - 1, place.astype(int)
    new = fit.knots[which, new_bin] + place % 1 * widths[which, new_bin]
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


def _move(
    likelihood: Likelihood, latent: Latent, state: _Population, thin: Array, x: Array, fit: _Reference, key: Array
) -> tuple[Array, Array, Array]:
    """`_KEPT` states of a chain from each particle, `thin` cycles of moves apart; their log-likelihoods; and the share
    of each kind of move that was accepted."""
    size, first = len(likelihood.counts.guess), jnp.zeros(x.shape[1], int)
    kinds = jnp.where((latent.zero > 0).any(), jnp.array(_CYCLE_WITH_POINT_MASSES), jnp.array(_CYCLE))

    def one_move(turn: Array, carry: tuple[tuple[Array, Array, Array], Array], key: Array) -> Number:
        old, accepted = carry
        draws = jax.random.uniform(jax.random.fold_in(key, turn), (len(x) + 2, x.shape[1]), jnp.float32, 2**-24, 1)
        kind, noise = kinds[turn % len(kinds)], (2**0.5 * lax.erf_inv(2 * draws[2:] - 1)).astype(x.dtype)
        length = state.step_sizes[kind] * 2 ** (4 * draws[:1] - 2.5)  # several lengths serve several scales
        proposals = [
            lambda x: _redraw(x, fit, length, noise),
            lambda x: _walk(x, fit, length, noise, likelihood.layout.linear),
            lambda x: _redraw_one(x, fit, draws[::2]),
            lambda x: (x, jnp.zeros_like(x[0])),  # a chain's first move only evaluates its start
        ]
        proposal, log_ratio = lax.switch(jnp.where(jnp.isnan(old[2][0]), 3, kind), proposals, old[0])
        weights, log_prior = latent.weights(proposal)
        own = Weights(*(each[:size] for each in weights[:3]))
        value = likelihood.value(own, (proposal[size:] > 0).astype(x.dtype), first)
        value += (latent.tilt * weights.p + times_log(latent.power, weights.p)).sum(0)
        height = log_prior + state.inverse_temperature * value
        take = (height - old[2] + log_ratio > jnp.log(draws[1])) | jnp.isnan(old[2])  # a walk out of the box is NaN
        return choose(take, (proposal, value, height), old), accepted.at[kind].add(take.mean())

    def between_kept(carry: Number, key: Array) -> tuple[Number, tuple[Array, Array]]:
        carry = lax.fori_loop(0, len(_CYCLE) * thin, partial(one_move, key=key), carry)
        return carry, carry[0][:2]

    start = (x, 0 * x[0], jnp.full_like(x[0], jnp.nan)), jnp.zeros(3)
    (_, accepted), (states, values) = lax.scan(between_kept, start, jax.random.split(key, _KEPT))
    return states, values, accepted / (_KEPT * thin * jnp.bincount(kinds, length=3))


def _next_increment(values: Array, most: Array) -> Array:
    """Of the inverse temperature: what halves the effective sample. It can be 1e-290, if the data rule most out."""
    gaps = (values - values.max(1, keepdims=True)).ravel()

    def is_gentle(increment: Array) -> Array:
        shares = jnp.exp(increment * gaps)
        return shares.sum() ** 2 >= _EFFICIENCY * len(gaps) * (shares @ shares)

    def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        gentle = is_gentle(jnp.exp(middle))
        return jnp.where(gentle, middle, bounds[0]), jnp.where(gentle, bounds[1], middle)

    bounds = jnp.log(jnp.minimum(0.1 / abs(gaps.min()), most)), jnp.log(most)
    return jnp.where(is_gentle(most), most, jnp.exp(lax.while_loop(lambda b: b[1] - b[0] > 0.05, halve, bounds)[0]))


def _one_pass(likelihood: Likelihood, latent: Latent, from_prior: Array, thin: Array, seed: Array) -> tuple[Array, ...]:
    """Each island's log evidence; the number of rounds; and the particles' weights, with their log importances."""
    coordinates = len(from_prior)

    def one_round(state: _Population) -> _Population:
        resampling, *moving = jax.random.split(jax.random.fold_in(jax.random.key(seed), state.rounds), 3)
        # Systematic resampling: so many evenly spaced places along each island's shares.
        size = _KEPT * _CHAINS // 4
        places = (np.arange(size)[None] + jax.random.uniform(resampling, (ISLANDS, 1))) / size
        chosen = (jax.nn.softmax(state.log_weights).cumsum(1)[:, None, :-1] < places[..., None]).sum(2)
        population = jnp.take_along_axis(state.x, chosen[None], 2)
        starts = jnp.roll(population, -jax.random.randint(resampling, (), 0, size // _CHAINS), 2)[
            ..., :: size // _CHAINS
        ]
        starts, population = (x.reshape(coordinates, 2, -1).swapaxes(0, 1) for x in (starts, population))

        def move_half(half: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            return _move(
                likelihood, latent, state, thin, half[0], _Reference.of(half[1], likelihood.layout.linear), half[2]
            )

        # Each half moves under a reference fitted to the other. One fitted to itself would be off by whole nats.
        x, values, accepted = lax.map(move_half, (starts, population[::-1], jnp.stack(moving)))
        x = x.transpose(2, 0, 3, 1).reshape(coordinates, ISLANDS, -1)
        values, accepted = values.transpose(0, 2, 1).reshape(ISLANDS, -1), accepted.mean(0)
        increment = _next_increment(values, left := 1 - state.inverse_temperature)
        step_sizes = state.step_sizes * jnp.exp(3 * (accepted - _ACCEPTANCE)) * jnp.where(accepted < 0.1, 0.6, 1)
        return _Population(
            x,
            increment * values,
            jnp.where(increment == left, 1, state.inverse_temperature + increment),
            jnp.minimum(step_sizes, 3),
            state.log_evidence + log_sum_exp(increment * values, 1) - np.log(values.shape[1]),
            state.rounds + 1,
        )

    step_sizes, zero = jnp.array([2.0, 2 / np.sqrt(coordinates), 1]), jnp.zeros(())
    start = _Population(from_prior, 0 * from_prior[0], zero, step_sizes, jnp.zeros(ISLANDS), jnp.zeros((), int))
    end = lax.while_loop(
        lambda state: (state.inverse_temperature < 1) & (state.rounds < _MOST_ROUNDS), one_round, start
    )
    log_evidence = jnp.where(end.inverse_temperature < 1, -jnp.inf, end.log_evidence)
    log_importance = jax.nn.log_softmax(end.log_weights) + log_evidence[:, None]
    return log_evidence, end.rounds, latent.weights(end.x.reshape(coordinates, -1))[0].p, log_importance.ravel()


class Sampler:
    """Of one data set, over its weights and `unknown` polarities."""

    def __init__(self, likelihood: Likelihood, priors: tuple[Prior, ...], unknown: int) -> None:
        self._likelihood, self._priors = likelihood, (*priors, *[FAIR_COIN] * unknown)
        fields = [(p.body.a, p.body.b, *(p.ends or (0, 0)), p.tilt or 0, p.power) for p in self._priors]
        latent = Latent(*np.array(fields, float).T[..., None])
        self._latent = latent._replace(zero=latent.zero * (1 - 1e-12))  # point masses that met would leave 0/0
        self.thin = 1 + len(fields) // 20

    def _work(self, rounds: float) -> float:
        moves, size = rounds * len(_CYCLE) * self.thin * _KEPT * _CHAINS * ISLANDS, len(self._priors)
        return moves * (self._likelihood.work() + size * (_COORDINATE_WORK + size / 50))

    def least_work(self, trials: float) -> float:
        """Roughly, of one pass: each weight's posterior narrows by the root of its trials."""
        return self._work(2 + np.sqrt(len(self._priors)) * np.log1p(trials / len(self._priors)))

    def _pass(self, rng: np.random.Generator) -> tuple[Number, ...]:
        def log_gamma(shape: np.ndarray) -> np.ndarray:
            """Logs of Gamma draws, which for a small shape would underflow."""
            size = (len(shape), ISLANDS, _KEPT * _CHAINS)
            return np.log(rng.gamma(shape[..., None] + 1, size=size)) - rng.exponential(size=size) / shape[..., None]

        from_prior = log_gamma(self._latent.a) - log_gamma(self._latent.b)
        return run(_one_pass, False, self._likelihood, self._latent, from_prior, self.thin, rng.integers(2**63))

    def log_evidence(self, goal: float, seed: int, most_work: float) -> tuple[float, float]:
        """With its standard error. Passes are added, or their chains made longer, until the goal or the work is met."""
        rng, islands, spent = np.random.default_rng(seed), np.zeros(0), 0.0
        while True:
            found, rounds, *_ = self._pass(rng)
            islands, work = np.r_[islands, found.clip(-1e300)], self._work(rounds)
            value, spent = float(log_sum_exp(islands, 0) - np.log(len(islands))), spent + work
            noise = np.exp(islands - value).std(ddof=1) / np.sqrt(len(islands) - 6)  # Student's t
            # Islands differ more than independent draws would if the chains are too short. A rare, large one is then
            # likely to be missing from them all, which biases their mean by up to about twice that excess variance.
            variance = np.minimum(value - islands, 1e3).var(ddof=1)
            bias = max(variance - 1.5 * rounds / (_KEPT * _CHAINS), 0) * 2
            if bias > max(goal / 2, noise / 3) and spent + 3 * work <= most_work:
                islands, self.thin = np.zeros(0), 3 * self.thin
            elif (error := float(np.hypot(noise, bias))) <= goal or spent + work > most_work:
                return value - sum(prior.log_total for prior in self._priors), error

    def chain(self, seed: int, length: int) -> Iterator[np.ndarray]:
        """Batches `[draw, coordinate]`, four from each pass. Relatives stay side by side, as in a Markov chain."""
        rng = np.random.default_rng(seed)
        while True:
            _, _, points, log_importance = self._pass(rng)
            shares = np.exp(log_importance - log_sum_exp(log_importance, 0)).cumsum()[:-1]
            yield from np.split(
                points.T[np.searchsorted(shares, (np.arange(4 * length) + rng.random()) / 4 / length)], 4
            )
