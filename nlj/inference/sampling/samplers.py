"""Which sampler serves one data set, for its marginal likelihood and for draws from its posterior.

Importance sampling around the modes comes first. Where its weights are too uneven, SMC takes over. SMC can lose a
narrow mode on its way from the prior, so it stands only if it has found at least the mass that importance sampling did.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nlj.dataset.cells import Cells
from nlj.inference.optimise import laplace
from nlj.inference.optimise.laplace import Gaussians
from nlj.inference.results import SAMPLED, Accuracy
from nlj.inference.sampling import importance, mcmc, smc
from nlj.inference.sampling.symmetry import Symmetry
from nlj.likelihood.protocol import Likelihood
from nlj.model.named_priors import Component
from nlj.model.priors import Density, Prior, densities
from nlj.model.structure import Structure
from nlj.util.errors import ConvergenceError, TooLargeError
from nlj.util.limits import MAX_SMC_WORK
from nlj.util.sums import log_sum_exp

if TYPE_CHECKING:
    from nlj.dataset.entangled import Completions

MAX_R_HAT, MIN_EFFECTIVE_DRAWS = 1.01, 400
_BATCH = 250
_FAINT = 12.0
"""A mode with this many nats less mass than its data set has is not sampled."""
_MASS_GOAL = 0.005
"""The shares by which a posterior mixes its parts are found to within this error."""
_SPIKE_REACH, _SPIKE_EVENTS = 7, 1e-3
"""A spike's reach in standard deviations; and the expected events under which it is drawn as a point mass."""
_MOST_MIXTURE_MODES = 4
"""More modes than this, none an image of another, are a sign that the search has not kept them all."""
_UNEVEN_ERROR = 0.3
"""The least error that is stated of an importance sample which failed its checks."""
_ROUGH_ERROR, _ROUGH_GOALS = 0.1, 10
"""Importance sampling stands if its error is under this, or under so many times the goal."""
_LEAST_DOUBTED_SHARE = 1e-4
"""Cases whose draws are too uneven to trust matter if they have this share of the mass."""
_LOST_MODE_ERRORS = 3
"""SMC has lost a mode if it falls so many errors short of importance sampling."""
_IMPOSSIBLE = -1e30
_NUTS_WEIGHTS = 10
"""Past this many, gradients pay for their compile."""


class Batch(NamedTuple):
    """Draws of one chain, `[draw, …]`; or of all, `[chain, draw, …]`."""

    weights: np.ndarray
    polarities: np.ndarray
    """1 where an unknown polarity is generative."""
    diverging: np.ndarray


Chain = Callable[[int], Iterator[Batch]]
"""A chain gives batches of draws from a seed."""


class _Case(NamedTuple):
    sampler: importance.Sampler
    estimate: importance.SampledEvidence

    def chain(self, seed: int) -> Iterator[Batch]:
        for weights in self.sampler.chain(seed, _BATCH, self.estimate.efficiency):
            yield Batch(weights, np.tile(self.sampler.polarities, (_BATCH, 1)), np.zeros(_BATCH, bool))


class _Found(NamedTuple):
    log_evidence: float
    error: float
    is_trusted: bool


def _mass_in_spikes(modes: Gaussians, density: Density) -> float:
    """No Gaussian can follow the long foot of a spike. Its share is about its shape times its length in logits."""
    far_ends = np.stack([1 - modes.weights, modes.weights])
    has_spike = np.array([density.floor_at_zero, density.floor_at_one]) > 0
    in_reach = (modes.spread * far_ends > 1 / _SPIKE_REACH).any(1) & has_spike
    return -math.log(_SPIKE_EVENTS) * (in_reach * np.maximum([density.a, density.b], _SPIKE_EVENTS)).sum()


class Sampling:
    """The samplers for one data set under one product of priors. `modes` is None where no search can list them."""

    def __init__(
        self,
        structure: Structure,
        likelihood: Likelihood,
        priors: tuple[Prior, ...],
        modes: Gaussians | None,
        accuracy: Accuracy,
        like_sets: int = 1,
        swaps: Sequence[np.ndarray] = (),
    ) -> None:
        """`like_sets` is how many such data sets the whole job has. The `swaps` leave the likelihood as it is."""
        self.symmetry = Symmetry.of(swaps, priors)
        modes = modes and self.symmetry.distinct(modes)
        self._likelihood = likelihood
        self._priors = priors
        self._unknown = len(structure.unknown)
        self._goal = accuracy.goal(SAMPLED)
        self._work = accuracy.work(SAMPLED)
        self._seed = accuracy.seed
        self._modes = None if modes is None else modes.select(modes.log_share(modes.data_set) > -_FAINT)
        self._trials = likelihood.trials()[0]
        self._like_sets = like_sets
        self._smc = smc.Sampler(likelihood, priors, self._unknown)

    @cached_property
    def _cases(self) -> list[_Case]:
        """One for each choice of polarities that matters; none if any of them has no proposal."""
        if (modes := self._modes) is None:
            return []
        density = densities(self._priors, self._trials, _SPIKE_EVENTS)
        shares = np.exp(modes.log_share(modes.data_set))
        cases: list[_Case] = []
        for case in np.unique(modes.case):
            own = modes.select(modes.case == case)
            seed = (self._seed + len(cases)) % 2**63
            if (sampler := importance.Sampler.around(own, self._likelihood, density, self.symmetry, seed)) is None:
                return []
            share = shares[modes.case == case].sum()
            goal = self._goal / math.sqrt(share)  # independent errors of this size add up to the whole goal
            cases.append(_Case(sampler, sampler.log_evidence(goal, seed, self._work * share / 2, self._like_sets)))
        return cases

    @cached_property
    def _by_importance(self) -> _Found:
        if not self._cases or (modes := self._modes) is None:
            return _Found(-np.inf, np.inf, False)
        values, errors, efficiencies = np.transpose([case.estimate for case in self._cases])
        total = log_sum_exp(values, 0)
        shares = np.exp(values - total)
        unseen = _mass_in_spikes(modes, densities(self._priors))
        error = math.hypot(*shares * errors, unseen)
        is_even = shares[efficiencies == 0].sum() < self._goal / _ROUGH_GOALS + _LEAST_DOUBTED_SHARE
        has_all_modes = self._likelihood.is_usually_unimodal or len(modes.case) <= _MOST_MIXTURE_MODES
        if not is_even:
            error = max(error, _UNEVEN_ERROR)
        if not has_all_modes:  # there may be as many again for each that was found
            error = max(error, math.log(len(modes.case)))
        is_trusted = is_even and has_all_modes and unseen < _ROUGH_ERROR
        return _Found(total - self._unknown * math.log(2), error, is_trusted)

    @cached_property
    def _smc_work(self) -> float:
        return self._smc.least_work(self._trials)

    def _by_smc(self, goal: float, work: float) -> tuple[float, float] | None:
        """None if it has lost a mode."""
        if self._smc_work > MAX_SMC_WORK:
            raise TooLargeError(
                f"this posterior has no modes to sample around, and SMC needs {self._smc_work:.1e} evaluations; the "
                f"limit is {MAX_SMC_WORK:.1e}. Smooth priors and known polarities are far quicker"
            )
        value, error = self._smc.log_evidence(goal, self._seed, work)
        least, its_error, _ = self._by_importance
        if value < least - _LOST_MODE_ERRORS * min(math.hypot(error, its_error), 1):
            return None
        if value < _IMPOSSIBLE:
            raise ConvergenceError("no weights that the prior allows were found to fit every row: try logical(0.99)")
        return value, error

    def log_evidence(self, known_error: float = np.inf) -> tuple[float, float]:
        """The log evidence and its error. `known_error` is that of an answer which the caller has already."""
        value, error, trusted = self._by_importance
        will_do = trusted and error <= max(_ROUGH_GOALS * self._goal, _ROUGH_ERROR)
        is_smc_too_slow = self._smc_work > (self._work if min(error, known_error) < 1 else MAX_SMC_WORK)
        if will_do or (is_smc_too_slow and min(error, known_error) < np.inf):
            return value, error
        return self._by_smc(self._goal, self._work) or (value, error)

    @property
    def has_second_choice(self) -> bool:
        """Whether its chains come from importance sampling, and SMC is affordable too."""
        return self._by_importance.is_trusted and self._smc_work <= self._work

    def chains(self, second_choice: bool = False) -> list[tuple[float, Chain]]:
        """Parts of the posterior, each with its log mass."""
        return [(mass, partial(self._shuffled, chain)) for mass, chain in self._chains(second_choice)]

    def _shuffled(self, chain: Chain, seed: int) -> Iterator[Batch]:
        rng = np.random.default_rng([seed, 1])
        return (batch._replace(weights=self.symmetry.shuffled(batch.weights, rng)) for batch in chain(seed))

    def _chains(self, second_choice: bool) -> list[tuple[float, Chain]]:
        value, _, trusted = self._by_importance
        if not trusted or (second_choice and self.has_second_choice):
            is_smooth = all(prior.ends is None for prior in self._priors)
            if is_smooth and self._modes and len(self._modes.case) == 1 and len(self._priors) > _NUTS_WEIGHTS:
                return [(0.0, partial(self._by_nuts, self._modes))]
            if found := self._by_smc(10 * _MASS_GOAL, self._work / 4):
                return [(found[0], self._from_particles)]
        values = np.array([case.estimate.log_evidence for case in self._cases])
        masses = value + values - log_sum_exp(values, 0)
        return [(mass, case.chain) for mass, case in zip(masses, self._cases, strict=True)]

    def _by_nuts(self, mode: Gaussians, seed: int) -> Iterator[Batch]:
        from nlj.inference.sampling.nuts import Target  # NumPyro takes as long to import as JAX

        target = Target.around(mode, self._likelihood, laplace.in_logits(self._priors))
        for weights, diverging in target.chain(seed, _BATCH):
            yield Batch(np.asarray(weights), np.tile(mode.polarities[0], (_BATCH, 1)), np.asarray(diverging))

    def _from_particles(self, seed: int) -> Iterator[Batch]:
        for points in self._smc.chain(seed, _BATCH):
            yield Batch(points[:, : len(self._priors)], points[:, len(self._priors) :].round(), np.zeros(_BATCH, bool))


def posterior_draws(mixture: Sequence[Component], cells: "Cells | Completions", options: mcmc.Draws) -> Batch:
    """Joint draws for one data set. Each draw comes from a part of the posterior that is chosen by its mass."""
    names = mixture[0].structure.weight_names
    unknown = len(mixture[0].structure.unknown)
    if not (names or unknown):
        nothing = np.zeros((mcmc.CHAINS, options.draws, 0))
        return Batch(nothing, nothing, np.zeros(nothing.shape[:2], bool))
    is_whole = len(mixture) == 1 and not unknown
    accuracy = Accuracy(4 * _MASS_GOAL if is_whole else _MASS_GOAL, options.seed, patient=False)
    samplings = []
    for _, structure, priors, _ in mixture:
        likelihood = cells.likelihood(structure)
        modes = laplace.gaussians(structure, likelihood, priors) if laplace.can_list_modes(structure, priors) else None
        swaps = () if isinstance(cells, Cells) else cells.swaps
        samplings.append(Sampling(structure, likelihood, priors, modes, accuracy, swaps=swaps))

    def attempt(second_choice: bool) -> Batch:
        parts = [
            (part.log_share + log_mass, partial(_with_polarities, chain, part.settled))
            for part, sampling in zip(mixture, samplings, strict=True)
            for log_mass, chain in sampling.chains(second_choice)
        ]
        return _run_mixture(parts, names, samplings[0].symmetry, options)

    try:
        return attempt(second_choice=False)
    except ConvergenceError:
        # A chain sticks where the proposal has too light a tail, which the first few thousand draws may not show.
        if not any(sampling.has_second_choice for sampling in samplings):
            raise
        return attempt(second_choice=True)


def _run_mixture(
    parts: Sequence[tuple[float, Chain]], names: Sequence[str], symmetry: Symmetry, options: mcmc.Draws
) -> Batch:
    log_masses = np.array([log_mass for log_mass, _ in parts])
    shares = np.exp(log_masses - log_sum_exp(log_masses, 0))

    def mixed(rng: np.random.Generator) -> Iterator[Batch]:
        singly = [_one_by_one(chain(int(rng.integers(2**63)))) for _, chain in parts]
        while True:
            draws = [next(singly[part]) for part in rng.choice(len(parts), _BATCH, p=shares).tolist()]
            yield Batch(*map(np.array, zip(*draws, strict=True)))

    def checks(draws: Batch) -> dict[str, bool]:
        series = np.moveaxis(symmetry.sorted(draws.weights) if names else draws.polarities, 2, 0)
        labels = names or [f"polarity {number + 1}" for number in range(len(series))]
        summary = mcmc.diagnose(dict(zip(labels, series, strict=True)))
        return mcmc.mixing_checks(summary, draws.diverging, MAX_R_HAT, MIN_EFFECTIVE_DRAWS)

    chains = [mixed(rng) for rng in np.random.default_rng(options.seed).spawn(mcmc.CHAINS)]
    return mcmc.run_chains(chains, _BATCH, checks, options)


def _with_polarities(chain: Chain, settled: tuple[bool, ...], seed: int) -> Iterator[Batch]:
    for batch in chain(seed):
        yield batch._replace(polarities=np.tile(np.multiply(settled, 1.0), (_BATCH, 1))) if settled else batch


def _one_by_one(batches: Iterator[Batch]) -> Iterator[tuple[np.ndarray, ...]]:
    for batch in batches:
        yield from zip(*batch, strict=True)
