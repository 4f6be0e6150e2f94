"""Hidden causes of all the columns of a table: `learn` with `hidden=`."""

import logging
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from nlj.data.cases import read_observations
from nlj.data.distinct import distinct_flags
from nlj.data.table import Data, DataOptions, Table, as_list
from nlj.display import as_html, as_text
from nlj.errors import InputError, TooLargeError, check_level, check_seed
from nlj.kernels.backend import one_blas_thread
from nlj.kernels.hidden_causes import Layer, Rows
from nlj.learning.hidden_em import Sample
from nlj.learning.hidden_search import MAX_HIDDEN, find_causes, link_numbers
from nlj.model.graph import Graph
from nlj.model.structure import Variable, noisy_or
from nlj.progress import progress_bar, spinner
from nlj.reasoning.networks import Network
from nlj.values import fold

logger = logging.getLogger(__name__)

MAX_EFFECTS = 2_000
MAX_TABLE = 2**25
"""States of the causes × effects."""
MAX_CELLS = 2**28
"""Rows × effects."""
_LINKS_TO_IDENTIFY = 3
"""Two effects have three free frequencies, which cannot settle a base rate, two links and two backgrounds."""


class HiddenFit:
    """The result of `learn` with `hidden=`. Its weights are named as `h1 ~ 1` and `cough ~ h1` are.

    Attributes:
        network: the hidden causes, commonest first, and the columns as noisy-ORs of them.
        causes: the hidden causes' names.
        log_likelihood: of the sequence of rows, with the causes summed out.
    """

    def __init__(self, layer: Layer, effects: Sequence[str], sample: Sample) -> None:
        self._layer, self._sample = layer, sample
        self.causes = _names_for(layer.causes, effects)
        self.network = Network(_graph_of(layer, self.causes, effects), self._by_term(layer))
        self.log_likelihood = sample.log_likelihood(layer)

    def _by_term(self, values: Layer) -> np.ndarray:
        """In the order of the network's terms."""
        return np.concatenate([values.rates, values.weights.T[self._layer.weights.T > 0]])

    @property
    def formula(self) -> str:
        """A formula a line, without weights."""
        return str(Network(self.network.graph, self.network.graph.fixed))

    @property
    def weights(self) -> pd.Series:
        """At the posterior's mode in log-odds, which stays off 0 and 1 by about half a trial."""
        return pd.Series(self.network.weights, pd.Index(self.network.terms, name="term"), name="weight")

    @property
    def identified(self) -> pd.Series:
        """False for a cause of only two effects, its links and their backgrounds: other values would fit as well."""
        has_enough = link_numbers(self._layer) >= _LINKS_TO_IDENTIFY
        backgrounds = ~self._layer.links[~has_enough].any(0)
        links = np.broadcast_to(has_enough[:, None], self._layer.links.shape)
        flags = self._by_term(Layer(has_enough, np.vstack([backgrounds, links])))
        return pd.Series(flags, self.weights.index, name="identified")

    @property
    def aic(self) -> float:
        return 2 * self._dimensions - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self._dimensions * math.log(self._sample.total) - 2 * self.log_likelihood

    @property
    def _dimensions(self) -> int:
        """A cause of two effects adds three weights, and only their covariance to what can be told."""
        return len(self.network.weights) - 2 * int((link_numbers(self._layer) < _LINKS_TO_IDENTIFY).sum())

    @cached_property
    def _variances(self) -> np.ndarray:
        with spinner("Finding intervals"), one_blas_thread():
            return self._by_term(self._sample.variances(self._layer))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row a weight, with the columns of `Fit.summary` after its `effect`.

        The limits are Wilson's interval for a share that has the weight's asymptotic variance, given the links that
        were kept. A weight that is not identified is NaN, and so are its limits.
        """
        weights = self.network.weights
        identified = self.identified.to_numpy()
        check_level(level)
        trials = weights * (1 - weights) / self._variances
        weight, lower, upper = np.where(identified, [weights, *_wilson_interval(weights, trials, level)], np.nan)
        links = self.network.links()
        names = {"effect": links.effect, "term": links.cause, "gate": "or"}
        estimates = {"weight": weight, "identified": identified, "lower": lower, "upper": upper}
        scores = {"log_likelihood": self.log_likelihood, "aic": self.aic, "bic": self.bic}
        return pd.DataFrame(names | estimates | scores)

    @property
    def title(self) -> str:
        found = len(self.causes)
        effects = self._sample.effects
        causes = "1 hidden cause" if found == 1 else f"{found or 'no'} hidden causes"
        return f"{causes} of {effects:,} effects"

    def __repr__(self) -> str:
        return as_text(f"Fit of {self.title}", self.summary())

    def _repr_html_(self) -> str:
        return as_html(f"Fit of {self.title}", self.summary())


def _wilson_interval(shares: np.ndarray, trials: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The chances p for which (share − p)² = z²·p(1 − p) / trials (Wilson 1927)."""
    pull = ndtri((1 + level) / 2) ** 2 / trials
    centre = shares + pull / 2
    reach = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4)
    return (centre - reach) / (1 + pull), (centre + reach) / (1 + pull)


def _names_for(causes: int, taken: Sequence[str]) -> list[str]:
    """h1, h2…; or hh1, hh2… if a column has one of those names."""
    prefix, folded = "h", set(map(fold, taken))
    while not folded.isdisjoint(names := [f"{prefix}{number + 1}" for number in range(causes)]):
        prefix += "h"
    return names


def _graph_of(layer: Layer, causes: Sequence[str], effects: Sequence[str]) -> Graph:
    nodes = [noisy_or(Variable(cause), [], [()]) for cause in causes]
    for effect, weights in zip(effects, layer.links.T, strict=True):
        parents = [Variable(causes[cause]) for cause in np.flatnonzero(weights).tolist()]
        features = [(), *((place + 1,) for place in range(len(parents)))]
        nodes.append(noisy_or(Variable(effect), parents, features))
    return Graph.of(nodes)


def learn_hidden(data: Data, most: int, options: DataOptions, seed: int = 0, progress: bool = True) -> HiddenFit:
    """Up to `most` independent hidden causes, of which every column is a noisy-OR."""
    if not np.issubdtype(type(most), np.integer) or most < 1:
        raise InputError(f"hidden is the most causes to look for, a whole number such as 10, not {most!r}")
    if most > MAX_HIDDEN:
        raise TooLargeError(f"the limit is {MAX_HIDDEN} hidden causes, whose states are all summed, not {most:,}")
    check_seed(seed)
    effects, rows = _read(data, most, options)
    with progress_bar(progress) as bar, one_blas_thread():
        task = bar.add_task("Searching", total=None)
        layer = find_causes(rows, most, seed, lambda stage: bar.update(task, description=f"Searching: {stage}"))
        fit = HiddenFit(layer, effects, Sample(rows))
    if layer.causes == most:
        logger.info("The data support as many hidden causes as were allowed, and may have more.")
    return fit


def _read(data: Data, most: int, options: DataOptions) -> tuple[list[str], Rows]:
    """The effects' names, and the distinct rows. Where an effect was set, it says as little as a gap does."""
    others = [*as_list(options.drop), *as_list(options.count)]
    table = Table.read(data, others, options.na)
    left_out = {table[name].name for name in others}
    effects = [name for name in table.possible_causes if name not in left_out]
    _check_size(len(table), len(effects), most)
    for name in effects:
        if not table[name].is_binary:
            table[name].binary("If this column is no effect, leave it out with --drop")
    _, cases, counts, _ = read_observations(table, list(map(Variable, effects)), options)
    values = cases.values.T
    is_free = ~cases.is_set.T
    on, off = (values == 1) & is_free, (values == 0) & is_free
    pattern, examples = distinct_flags(np.hstack([on, off]))
    counts = np.bincount(pattern, counts)
    used = (counts > 0) & (on | off).any(1)[examples]
    if not used.any():
        raise InputError("no row has anything to learn from")
    rows = Rows(on[examples[used]], off[examples[used]], counts[used])
    if not (seen := (rows.on | rows.off).any(0)).all():
        raise InputError(f"column {effects[seen.argmin()]!r} is never observed: leave it out with --drop")
    return effects, rows


def _check_size(rows: int, effects: int, most: int) -> None:
    if effects < 2:
        raise InputError(f"hidden causes show only in two or more columns, and the table has {effects}")
    if effects > MAX_EFFECTS or rows * effects > MAX_CELLS:
        raise TooLargeError(
            f"the limit for hidden causes is {MAX_EFFECTS:,} columns and {MAX_CELLS:,} cells, and the table has "
            f"{effects:,} columns of {rows:,} rows"
        )
    if effects * 2**most > MAX_TABLE:
        allowed = int(math.log2(MAX_TABLE / effects))
        raise TooLargeError(f"with {effects:,} columns, the limit is {allowed} hidden causes")
