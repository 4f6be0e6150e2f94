"""The sampled route: run chains until they have mixed, or refuse."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from nlj.background import transition
from nlj.background.beliefs import Beliefs, refuse_impossible
from nlj.background.chains import Chains
from nlj.background.hyperparameters import Gamma, Hyperparameters
from nlj.background.mixture import TINY, Trials, Weights, explain, mixture
from nlj.background.options import Sampling
from nlj.background.panels import ASKED, OFF, ON, PanelData
from nlj.background.partition_moves import FeatureModel
from nlj.background.partitions import Features
from nlj.background.transition import BATCH, WARM_UP, Draw
from nlj.inference.sampling.mcmc import CHAINS, mixing_checks, run_chains, standard_error
from nlj.util.backend import on_device
from nlj.util.blocks import bucket
from nlj.util.devices import on_host_device
from nlj.util.errors import ConvergenceError

logger = logging.getLogger(__name__)

MAX_R_HAT = 1.02
MIN_EFFECTIVE_DRAWS = 200
MAX_TOGETHER_ERROR = 0.05
MAX_RELEVANCE_ERROR = 0.02
_SPARE_DEVIATIONS = 5
_FIRST_PATIENCE = 4
"""A collapsed step costs about so many others, so chains that need so many times their draws give way to it."""
MOST_COLLAPSED_STATES = 4000
"""Trials × effects. On so few the preventers are ill known, and once drawn they hold the weights in place."""


def make_trials(setting: Hyperparameters, observations: PanelData, features: Features, slots: int) -> Trials:
    """The data as the model takes them. Call it with 64-bit JAX on."""
    cause = observations.cause
    present = np.where(cause == ASKED, setting.cause_rate, cause)
    prior = np.stack([1 - present, present])
    causes = tuple(np.flatnonzero(prior.any(1)).tolist())
    relevance = (0.5 if len(cause) > 1 else 1.0) if setting.relevance is None else setting.relevance
    on, off = ((observations.states == state).astype(float) for state in (ON, OFF))
    model = FeatureModel(features, np.float64(setting.concentration), np.float64(relevance))
    on, off, prior, model = jax.device_put((on, off, prior[list(causes)], model))
    return Trials(on, off, prior, model, observations.objects.categories, causes, slots)


def check_possible(setting: Hyperparameters, observations: PanelData, trials: Trials) -> None:
    """A trial is impossible if its likelihood rests on what stands for 0, even with a preventer for each effect."""
    means = {name: getattr(setting, name).mean for name in setting.weights}
    if not {0, 1} & set(means.values()):
        return
    size = trials.on.shape[1]
    weights = Weights(**{name: jnp.full((size,) * (name == "base_rate"), mean, float) for name, mean in means.items()})
    partition = jnp.arange(size) if trials.categories is None else trials.categories
    low, high = (explain(replace(trials, slots=size), weights, partition, tiny).log_trials for tiny in (TINY, 2 * TINY))
    if (impossible := np.asarray(high - low) > math.log(2) / 2).any():  # each such factor adds log 2
        refuse_impossible(observations, int(impossible.argmax()))


def sample(setting: Hyperparameters, observations: PanelData, features: Features, options: Sampling) -> Beliefs:
    """Beliefs with the axes `[trial, …]`, but for `together`, which all trials share."""
    with on_device(), on_host_device():
        trials = make_trials(setting, observations, features, _first_slots(setting, observations))
        check_possible(setting, observations, trials)
        if observations.states.size > MOST_COLLAPSED_STATES:
            try:
                fewer = min(options.max_draws, _FIRST_PATIENCE * options.draws)
                return _with_room(setting, observations, trials, replace(options, max_draws=fewer))
            except ConvergenceError:
                logger.info("The chains have not mixed: starting again with the preventers summed out.")
        return _with_room(setting, observations, replace(trials, is_collapsed=True), options)


def _with_room(setting: Hyperparameters, observations: PanelData, trials: Trials, options: Sampling) -> Beliefs:
    while (beliefs := _run(setting, observations, trials, options)) is None:
        trials = replace(trials, slots=min(observations.states.shape[1], 2 * trials.slots))
        logger.info("The chains needed more categories: starting again with room for %d.", trials.slots)
    return beliefs


def _first_slots(setting: Hyperparameters, observations: PanelData) -> int:
    """Room for the categories. Among n objects their number is near Poisson's, with the mean α·log(1 + n/α)."""
    if (categories := observations.objects.categories) is not None:
        return int(categories.max()) + 1
    size = observations.states.shape[1]
    alpha = 2 * setting.alpha.shape / setting.alpha.rate if isinstance(setting.alpha, Gamma) else setting.alpha
    expected = alpha * math.log1p(size / alpha)
    return min(size, bucket(int(expected + _SPARE_DEVIATIONS * math.sqrt(expected)) + 1))


class _SlotsFilledError(Exception):
    """The limit on categories must never shape an answer."""


def _run(setting: Hyperparameters, observations: PanelData, trials: Trials, options: Sampling) -> Beliefs | None:
    """None if a chain fills every slot."""
    asked = observations.states == ASKED
    model = options.model or mixture
    may_fill = trials.categories is None and trials.slots < asked.shape[1]
    totals = [[np.zeros(())] * 3 for _ in range(CHAINS)]  # of the three arrays of `Explanation.beliefs`
    error = np.zeros(asked.shape)

    def chain(number: int, rng: np.random.Generator) -> Iterator[tuple[Draw, np.ndarray]]:
        """Batches of draws, each with its mean answers. The means of all the beliefs are added up on the way."""
        for batch, (draws, means) in enumerate(transition.batches(model, setting, trials, rng)):
            if batch * BATCH >= WARM_UP:
                if may_fill and draws.sites["categories"].max() == trials.slots:
                    raise _SlotsFilledError
                totals[number] = [total + mean for total, mean in zip(totals[number], means, strict=True)]
                yield draws, means[0][None, asked]

    def checks(found: tuple[Draw, np.ndarray]) -> dict[str, bool]:
        error[asked] = standard_error(found[1]) if asked.any() else 0
        return _checks(Chains(found[0], trials, observations.objects), error.max(), options.tolerance)

    streams = np.random.default_rng(options.seed).spawn(CHAINS)
    try:
        draws, answers = run_chains([chain(*each) for each in enumerate(streams)], BATCH, checks, options)
    except _SlotsFilledError:
        return None
    chains = Chains(draws, trials, observations.objects)
    effect, prevented, (cause, generative) = (np.mean(x, 0) / answers.shape[1] for x in zip(*totals, strict=True))
    probability = np.where(observations.states < ASKED, observations.states, effect)
    return Beliefs(
        probability, error, prevented, cause, generative, chains.together_by_chain.mean(0), "sampled", chains
    )


def _checks(chains: Chains, error: float, tolerance: float) -> dict[str, bool]:
    summary = chains.summary
    # Relevance and the number of categories may be all but constant, and then R-hat says little: judge their errors.
    relevance = summary.index.str.startswith("relevant[")
    smooth = summary[~relevance & ((summary.index != "categories") | (summary.error > MAX_TOGETHER_ERROR))]
    together = chains.together_by_chain.std(0, ddof=1).max() / math.sqrt(CHAINS)
    return mixing_checks(smooth, chains.draws.diverging, MAX_R_HAT, MIN_EFFECTIVE_DRAWS) | {
        "the chains disagree on which effects belong together": together <= MAX_TOGETHER_ERROR,
        "a feature's relevance is still unsure": (summary.error[relevance] <= MAX_RELEVANCE_ERROR).all(),
        f"a prediction's standard error is {error:.2g}": error <= tolerance,
    }
