"""`fit`: the weights of one formula or of a network."""

import logging

from nlj.analysis.fits import Fit
from nlj.analysis.maxima import maximise
from nlj.analysis.models import dataset_of
from nlj.dataset.options import DataOptions
from nlj.formats.formulas import Model
from nlj.io.table import Data, Marks, Names
from nlj.model.named_priors import PriorText, by_weight, check_names, parse_prior
from nlj.util.errors import InputError, check_seed
from nlj.util.progress import spinner

logger = logging.getLogger(__name__)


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
    check_seed(seed)
    if not has_mode(prior):
        raise InputError(f"{prior} has no maximum to find: use beta(a,b) with a and b of at least 1, or a posterior")
    dataset = dataset_of(formula, data, DataOptions(by, count, drop, missing, na, hidden, do))
    graph = dataset.graph
    check_names(choice, [graph])
    if not graph.result_names and not graph.unknown_starts[-1]:
        logger.warning("Nothing is fitted, since the model fixes every weight. To free one, leave out its number.")
    return Fit(dataset, maximise(dataset, by_weight(choice, graph), seed), seed)


def has_mode(prior: PriorText) -> bool:
    """Whether its density is finite everywhere."""
    choice = parse_prior(prior)
    named = choice.values() if isinstance(choice, dict) else [choice]
    return all(each.family in ("uniform", "beta") and min(each.parameters, default=1) >= 1 for each in named)
