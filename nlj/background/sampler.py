"""The sampled route: run chains until they have mixed, or refuse."""

import logging
import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from rich.progress import Progress

from nlj.background import transition
from nlj.background.beliefs import Beliefs, refuse_impossible
from nlj.background.chains import Chains
from nlj.background.hyperparameters import WEIGHTS, Gamma, Hyperparameters
from nlj.background.mixture import TINY, Trials, Weights, explain, mixture
from nlj.background.options import Sampling
from nlj.background.transition import BATCH, WARM_UP, Draw
from nlj.data.panels import ASKED, OFF, ON, Observations
from nlj.integration.diagnostics import in_threads, mixing_checks, more_draws, standard_error
from nlj.integration.draws import CHAINS
from nlj.kernels.blocks import bucket
from nlj.kernels.partition_moves import FeatureModel
from nlj.kernels.partitions import Features
from nlj.progress import progress_bar

logger = logging.getLogger(__name__)

MAX_R_HAT = 1.02
MIN_EFFECTIVE_DRAWS = 200
MAX_TOGETHER_ERROR = 0.05
MAX_RELEVANCE_ERROR = 0.02


def make_trials(setting: Hyperparameters, observations: Observations, features: Features, slots: int) -> Trials:
    """The data as the model takes them. Call it with 64-bit JAX on."""
    cause = observations.cause
    present = np.where(cause == ASKED, setting.cause_rate, cause)
    prior = np.stack([1 - present, present])
    causes = tuple(np.flatnonzero(prior.any(1)).tolist())
    relevance = (0.5 if len(cause) > 1 else 1.0) if setting.relevance is None else setting.relevance
    on, off = (jnp.asarray(observations.states == state, float) for state in (ON, OFF))
    model = jax.tree.map(jnp.asarray, FeatureModel(features, np.float64(setting.concentration), np.float64(relevance)))
    categories = observations.objects.categories
    return Trials(on, off, jnp.asarray(prior[list(causes)]), model, categories, causes, slots)


def check_possible(setting: Hyperparameters, observations: Observations, trials: Trials) -> None:
    """A trial is impossible if its likelihood rests on what stands for 0, even with a preventer for each effect."""
    means = {name: getattr(setting, name).mean for name in (WEIGHTS if setting.generative else WEIGHTS[:4])}
    if not {0, 1} & set(means.values()):
        return
    size = trials.on.shape[1]
    weights = Weights(**{name: jnp.full((size,) * (name == "base_rate"), mean, float) for name, mean in means.items()})
    partition = jnp.arange(size) if trials.categories is None else trials.categories
    low, high = (explain(replace(trials, slots=size), weights, partition, tiny).log_trials for tiny in (TINY, 2 * TINY))
    if (impossible := np.asarray(high - low) > 0.5).any():
        refuse_impossible(observations, int(impossible.argmax()))


def sample(setting: Hyperparameters, observations: Observations, features: Features, options: Sampling) -> Beliefs:
    """Beliefs with the axes `[trial, …]`, but for `together`, which all trials share."""
    size, categories = observations.states.shape[1], observations.objects.categories
    alpha = 2 * setting.alpha.shape / setting.alpha.rate if isinstance(setting.alpha, Gamma) else setting.alpha
    expected = alpha * math.log1p(size / alpha)
    slots = (
        min(size, bucket(int(expected + 5 * math.sqrt(expected)) + 1)) if categories is None else categories.max() + 1
    )
    with jax.enable_x64(True), progress_bar(options.progress) as progress:
        trials = make_trials(setting, observations, features, int(slots))
        check_possible(setting, observations, trials)
        while (beliefs := _run(setting, observations, trials, options, progress)) is None:
            trials = replace(trials, slots=min(size, 2 * trials.slots))
            logger.info("The chains needed more categories: starting again with room for %d.", trials.slots)
    return beliefs


def _run(
    setting: Hyperparameters, observations: Observations, trials: Trials, options: Sampling, progress: Progress
) -> Beliefs | None:
    """None if a chain fills every slot: the limit on categories must never shape an answer."""
    asked, model = observations.states == ASKED, options.model or mixture
    may_fill = trials.categories is None and trials.slots < asked.shape[1]
    task = progress.add_task("Sampling", total=WARM_UP + options.draws)
    keys = jax.random.split(jax.random.key(options.seed), CHAINS)
    states = [transition.start(model, setting, trials, key) for key in keys]

    def advance(chain: int) -> tuple[Draw, Any]:
        states[chain], draws, means = transition.advance(model, setting, trials, states[chain])
        return draws, means

    advance(0)  # compiled once, before the threads ask for it
    for _ in range(WARM_UP // BATCH):
        in_threads(advance)
        progress.advance(task, BATCH)
    batches: list[Draw] = []
    answers, totals, wanted = [], [np.zeros(())] * 3, options.draws
    while True:
        progress.update(task, total=WARM_UP + wanted)
        while len(batches) * BATCH < wanted:
            draws, means = in_threads(advance)
            progress.advance(task, BATCH)
            if may_fill and draws.sites["categories"].max() == trials.slots:
                progress.remove_task(task)
                return None
            batches.append(draws)
            answers.append(means[0][:, asked])
            totals = [total + mean.mean(0) for total, mean in zip(totals, means, strict=True)]
        chains = Chains(jax.tree.map(lambda *x: np.concatenate(x, 1), *batches), trials, observations.objects)
        error = np.zeros(asked.shape)
        error[asked] = standard_error(np.stack(answers, 1)) if asked.any() else 0
        if (more := more_draws(_checks(chains, error.max(), options.tolerance), wanted, options)) is None:
            break
        wanted = more
    effect, prevented, (cause, generative) = (total / len(batches) for total in totals)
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
