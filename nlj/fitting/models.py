"""`fit` and `posterior`, of one formula or of a network."""

from nlj.data.cells import read_trials
from nlj.data.table import Data, DataOptions, Marks, Names
from nlj.errors import InputError, check_seed
from nlj.fitting.estimates import Fit
from nlj.fitting.maximum import pseudo_counts
from nlj.fitting.posteriors import Posterior, posterior_of
from nlj.fitting.problem import Problem
from nlj.inference.mcmc import Draws
from nlj.model.descriptions import Model, needs_networks, single_formula
from nlj.model.named_priors import PriorText, by_weight, check_terms, parse_prior
from nlj.progress import spinner


@spinner("Fitting")
def fit(
    formula: Model,
    data: Data,
    *,
    by: Names = None,
    prior: PriorText = "uniform",
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
    na: Marks = None,
    hidden: Names = None,
    do: str | None = None,
    seed: int = 0,
) -> Fit:
    """The weights of greatest likelihood, or of greatest posterior density under a `prior`; they can be exactly 0 or 1.

    >>> fit("k/n ~ 1 + A", {"A": [0, 1], "k": [2, 6], "n": [8, 8]}).weights.round(4).to_dict()
    {'1': 0.25, 'A': 0.6667}

    The arguments are those of `evidence`. `seed` draws the starts, of which there are several unless the model is a
    plain noisy-OR. The weights of a saved model or a `Network` are estimated anew, but for those that its formulas fix.

    Raises:
        ConvergenceError: rather than return weights that are not a maximum.
    """
    choice = parse_prior(prior)
    options = DataOptions(by, count, drop, missing, na)
    check_seed(seed)
    if not has_mode(prior):
        raise InputError(f"{prior} has no maximum to find: use beta(a,b) with a and b of at least 1, or a posterior")
    if needs_networks([formula], missing, hidden, do):
        from nlj.fitting.networks import NetworkFit
        from nlj.reasoning.observed import read_networks

        (observed,) = read_networks([formula], data, options, hidden, do, refit=True)
        return NetworkFit(observed, prior, seed)
    problem = _problem_of(formula, data, options)
    check_terms(choice, [problem.structure])
    return Fit(problem, pseudo_counts(by_weight(choice, problem.structure)), seed)


def _problem_of(formula: Model, data: Data, options: DataOptions) -> Problem:
    parsed = single_formula(formula)
    return Problem(parsed, read_trials([parsed], data, options))


def has_mode(prior: PriorText) -> bool:
    """Whether its density is finite everywhere."""
    choice = parse_prior(prior)
    named = choice.values() if isinstance(choice, dict) else [choice]
    return all(each.family in ("uniform", "beta") and min(each.parameters, default=1) >= 1 for each in named)


def posterior(
    formula: Model,
    data: Data,
    *,
    by: Names = None,
    prior: PriorText = "uniform",
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
    na: Marks = None,
    hidden: Names = None,
    do: str | None = None,
    method: str = "auto",
    seed: int = 0,
    draws: int = 1000,
    max_draws: int = 16_000,
    progress: bool = True,
) -> Posterior:
    """The posterior of the weights. The first arguments are those of `evidence`.

    >>> posterior("k/n ~ 1 + A", {"A": [0, 1], "k": [2, 6], "n": [8, 8]}).mean.round(3).to_dict()
    {'1': 0.322, 'A': 0.556}

    Args:
        method: `exact`, `sampled`, or `auto` to choose from the cost.
        draws: for each of four chains. They double until the chains have mixed, or past `max_draws` are refused.
    """
    options = DataOptions(by, count, drop, missing, na)
    sampling = Draws(seed, draws, max_draws, progress)
    if needs_networks([formula], missing, hidden, do):
        from nlj.fitting.network_posteriors import posterior_of_network
        from nlj.reasoning.observed import read_networks

        (observed,) = read_networks([formula], data, options, hidden, do, refit=True)
        return posterior_of_network(observed, prior, method, sampling)
    problem = _problem_of(formula, data, options)
    return posterior_of(problem, prior, method, sampling)
