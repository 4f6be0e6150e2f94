"""Hidden causes of all the columns of a table: `learn` with `hidden=`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from nlj.analysis.fits import Fit
from nlj.analysis.maxima import Estimates
from nlj.dataset.descriptions import Description, independent
from nlj.dataset.options import DataOptions
from nlj.dataset.selection import Selection, select_rows
from nlj.inference.optimise.intervals import Intervals, wilson_interval
from nlj.io.columns import Column
from nlj.io.table import Data, Table, as_list
from nlj.learning.columns import note_left_out
from nlj.learning.hidden_em import Sample
from nlj.learning.hidden_kernel import EffectRows, Layer
from nlj.learning.hidden_search import MOST_LISTED, find_causes, link_numbers, sample_for
from nlj.model.graph import Graph
from nlj.model.structure import noisy_or
from nlj.model.variables import Indicator
from nlj.queries.network import Network
from nlj.util.distinct import distinct_flags
from nlj.util.errors import InputError, TooLargeError, check_seed
from nlj.util.limits import MAX_HIDDEN_CAUSES, MAX_HIDDEN_CELLS, MAX_HIDDEN_EFFECTS, MAX_HIDDEN_MESSAGES
from nlj.util.process import one_blas_thread
from nlj.util.progress import progress_bar, spinner
from nlj.util.values import as_truth, fold

logger = logging.getLogger(__name__)

_NEARLY_BINARY = 0.9
_LINKS_TO_IDENTIFY = 3
"""Two effects have three free frequencies, which cannot settle a base rate, two links and two backgrounds."""


class HiddenFit(Fit):
    """The result of `learn` with `hidden=`: a `Fit` of the columns and their hidden `causes`, commonest first.

    Its weights are at the posterior's mode in log-odds, which stays off 0 and 1 by about half a trial. Those of a cause
    of only two effects are not identified. Its limits are Wilson's interval for a share that has the weight's
    asymptotic variance, given the links that were kept.
    """

    def __init__(self, layer: Layer, sample: Sample, seen: Selection, effects: Sequence[str]) -> None:
        self.causes = _names_for(layer.causes, seen.table.names)
        graph = _graph_of(layer, self.causes, effects)
        model = Description(str(Network(graph, graph.fixed)), graph=graph)
        log_likelihood, self.error = sample.log_likelihood(layer)
        """The standard error of `log_likelihood`. It is 0 unless the causes are too many to list."""
        dataset = replace(seen, hidden=frozenset(self.causes)).dataset(model)
        super().__init__(dataset, _estimates(layer, sample, log_likelihood))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        records = super().summary(level)
        return records.assign(error=self.error) if self.error else records

    @property
    def title(self) -> str:
        found = len(self.causes)
        causes = "1 hidden cause" if found == 1 else f"{found or 'no'} hidden causes"
        return f"{causes} of {len(self._graph.nodes) - found:,} effects"


def _estimates(layer: Layer, sample: Sample, log_likelihood: float) -> Estimates:
    def by_term(values: Layer) -> np.ndarray:
        """`[weight, 1]`, in the order of the network's terms."""
        return np.concatenate([values.rates, values.weights.T[layer.weights.T > 0]])[:, None]

    weights = by_term(layer)
    has_enough = link_numbers(layer) >= _LINKS_TO_IDENTIFY
    backgrounds = ~layer.links[~has_enough].any(0)
    links = np.broadcast_to(has_enough[:, None], layer.links.shape)
    identified = by_term(Layer(has_enough, np.vstack([backgrounds, links])))

    @cache
    def variances() -> np.ndarray:
        with spinner("Finding intervals"), one_blas_thread:
            return by_term(sample.variances(layer))

    def intervals(drop: float) -> Intervals:
        limits = wilson_interval(weights, weights * (1 - weights) / variances(), drop) if drop else [weights] * 2
        return Intervals(identified, np.where(identified[None], limits, np.nan))

    # A cause of two effects adds three weights, and only their covariance to what can be told.
    dimensions = np.array([len(weights) - 2 * np.count_nonzero(~has_enough)])
    return Estimates(weights.T, np.zeros((1, 0), bool), np.array([log_likelihood]), intervals, lambda: dimensions)


def _names_for(causes: int, taken: Sequence[str]) -> list[str]:
    """h1, h2…; or hh1, hh2… if a column has one of those names."""
    prefix, folded = "h", set(map(fold, taken))
    while not folded.isdisjoint(names := [f"{prefix}{number + 1}" for number in range(causes)]):
        prefix += "h"
    return names


def _graph_of(layer: Layer, causes: Sequence[str], effects: Sequence[str]) -> Graph:
    nodes = [noisy_or(Indicator(cause), [], [()]) for cause in causes]
    for effect, weights in zip(effects, layer.links.T, strict=True):
        parents = [Indicator(causes[cause]) for cause in np.flatnonzero(weights).tolist()]
        features = [(), *((place + 1,) for place in range(len(parents)))]
        nodes.append(noisy_or(Indicator(effect), parents, features))
    return Graph.of(nodes)


def learn_hidden(data: Data, most: int, options: DataOptions, seed: int = 0, progress: bool = True) -> HiddenFit:
    """Up to `most` independent hidden causes, of which every column is a noisy-OR."""
    if not np.issubdtype(type(most), np.integer) or most < 1:
        raise InputError(f"hidden is the most causes to look for, a whole number such as 10, not {most!r}")
    if most > MAX_HIDDEN_CAUSES:
        raise TooLargeError(f"the limit is {MAX_HIDDEN_CAUSES} hidden causes, not {most:,}")
    check_seed(seed)
    selection, effects, rows = _read(data, most, options)
    with progress_bar("Searching", wanted=progress) as bar, one_blas_thread:
        layer = find_causes(rows, most, seed, lambda stage: bar.set_description_str(f"Searching: {stage}", False))
        fit = HiddenFit(layer, sample_for(rows, layer), selection, effects)
    if fit.error:
        logger.info("With so many causes the log-likelihood is an estimate, whose standard error is %.2g.", fit.error)
    if layer.causes == most:
        logger.info("The data support as many hidden causes as were allowed, and may have more.")
    return fit


def _read(data: Data, most: int, options: DataOptions) -> tuple[Selection, list[str], EffectRows]:
    """The table, the effects' names, and the distinct rows. An effect that was set says as little as a gap does."""
    others = [*as_list(options.drop), *as_list(options.count)]
    table = Table.read(data, others, options.na)
    left_out = {table[name].name for name in others}
    effects = [name for name in table.possible_causes if name not in left_out]
    _check_size(len(table), len(effects))
    reasons = {name: reason for name in effects if (reason := _reason_to_leave_out(table[name]))}
    note_left_out(reasons)
    effects = [name for name in effects if name not in reasons]
    _check_size(len(table), len(effects))
    model = independent(effects)
    selection = select_rows([model], table, options)
    trials = selection.dataset(model).trials
    cases, counts = trials.source.cases, trials.of_row
    values = cases.values.T
    is_free = ~cases.is_set.T
    on, off = (values == 1) & is_free, (values == 0) & is_free
    pattern, examples = distinct_flags(np.hstack([on, off]))
    counts = np.bincount(pattern, counts)
    used = (counts > 0) & (on | off).any(1)[examples]
    if not used.any():
        raise InputError("no row has anything to learn from")
    rows = EffectRows(on[examples[used]], off[examples[used]], counts[used])
    if (findings := int(rows.on.sum())) * most > MAX_HIDDEN_MESSAGES:
        allowed = max(MAX_HIDDEN_MESSAGES // findings, MOST_LISTED)
        if most > allowed:
            raise TooLargeError(f"with {findings:,} values that are present, the limit is {allowed} hidden causes")
    if not (seen := (rows.on | rows.off).any(0)).all():
        raise InputError(f"column {effects[seen.argmin()]!r} is never observed: leave it out with --drop")
    return selection, effects, rows


def _reason_to_leave_out(column: Column) -> str | None:
    """A column that is binary but for a few cells has slips, which are refused."""
    if column.is_missing.all():
        return "it is never observed"
    if column.is_binary:
        return None
    codes, values = column.parsed
    is_truth = np.array([as_truth(value) is not None for value in values])
    if is_truth[codes[codes >= 0]].mean() > _NEARLY_BINARY:
        column.binary("If this column is no effect, leave it out with --drop")
    return "it is not binary"


def _check_size(rows: int, effects: int) -> None:
    if effects < 2:
        raise InputError(f"hidden causes show only in two or more columns, and the table has {effects}")
    if effects > MAX_HIDDEN_EFFECTS or rows * effects > MAX_HIDDEN_CELLS:
        raise TooLargeError(
            f"the limit for hidden causes is {MAX_HIDDEN_EFFECTS:,} columns and {MAX_HIDDEN_CELLS:,} cells, and the "
            f"table has {effects:,} columns of {rows:,} rows"
        )
