"""What all the graphs have in common, and the trials that they are weighed on, from a user's options and table."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from nlj.dataset.datasets import Dataset
from nlj.dataset.descriptions import independent
from nlj.dataset.gaps import DROP, ERROR
from nlj.dataset.observations import read_table
from nlj.dataset.options import DataOptions
from nlj.dataset.selection import read_datasets
from nlj.io.table import Data, as_list
from nlj.model.named_priors import Named, PriorText, parse_prior
from nlj.model.priors import Prior
from nlj.model.syntax import quote
from nlj.model.variables import Indicator
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_GRAPH_NODES, MAX_LISTED_NODES
from nlj.util.messages import suggestion
from nlj.util.values import fold

logger = logging.getLogger(__name__)

DEFAULT_MAX_PARENTS = 3
OWN, SHARED = "own", "shared"
_SIMULATED_LABEL = "replicate"
"""The first column of what `simulate` writes."""

Weight: TypeAlias = str | np.ndarray
"""`OWN`, `SHARED`, or its value in each row."""


class NodeRows(NamedTuple):
    """Trials, group after group. Sets of nodes are numbers, as in `dags`."""

    present: np.ndarray
    free: np.ndarray
    """The nodes that no intervention set."""
    repeats: np.ndarray
    group: np.ndarray

    @classmethod
    def of(cls, seen: Dataset) -> "NodeRows":
        values, is_set = seen.trials.source.cases
        bits = 2 ** np.arange(len(values))
        fields = bits @ values, bits @ ~is_set, seen.trials.of_row, seen.groups.of_row
        order = seen.groups.order
        return cls(*(field[order] for field in fields))


class Pair(NamedTuple):
    """Whether something holds of the backgrounds, and of the links."""

    background: bool
    link: bool


def role_of(place: int) -> int:
    """Where a family's weight is found in a `Pair`: its place is 0 for the background, and a parent's from 1."""
    return min(place, 1)


@dataclass(frozen=True)
class Assumptions:
    nodes: int
    most_parents: int
    background: Weight
    link: Weight
    preventive: bool
    background_prior: Prior
    link_priors: tuple[Prior, ...]
    """The prior of each cause's links."""

    def _are(self, *kinds: str) -> Pair:
        return Pair(*(isinstance(weight, str) and weight in kinds for weight in (self.background, self.link)))

    @property
    def own(self) -> Pair:
        return self._are(OWN)

    @property
    def shared(self) -> Pair:
        return self._are(SHARED)

    @property
    def unknown(self) -> Pair:
        return self._are(OWN, SHARED)


def parse_weight(given: float | str | None, what: str) -> float | str:
    """A number, `OWN`, `SHARED` or a column's name."""
    if given is None:
        return OWN
    if isinstance(given, str) and fold(given) in (OWN, SHARED):
        return fold(given)
    try:
        value = float(given)
    except (TypeError, ValueError):
        if isinstance(given, str):
            return given
        value = np.nan
    if not 0 <= value <= 1:
        raise InputError(f"the {what} must be a number from 0 to 1, a column of such numbers, or shared, not {given}")
    return value


def read_nodes(
    data: Data, nodes: list[str], weights: Mapping[str, float | str], options: DataOptions, do: str | None
) -> tuple[list[str], Dataset]:
    """The nodes, as their columns are spelt, and their values."""

    columns = [name for name in weights.values() if isinstance(name, str) and name not in (OWN, SHARED)]
    others = [*columns, *as_list(options.count), *as_list(do)]
    labels = as_list(options.by)
    table = read_table(data, map(Indicator, nodes), [*labels, *others], options.na)
    for what, name in weights.items():
        if name in columns and name not in table:
            advice = suggestion(str(name), [SHARED, *table.names], "choices")
            raise InputError(f"the {what} must be a number from 0 to 1, a column or shared, not {name!r}: {advice}")
    taken = {table[name].name for name in others}
    if not nodes:
        taken_or_labels = taken | {table[name].name for name in labels} | {_SIMULATED_LABEL}
        nodes = [name for name in table.possible_causes if name not in taken_or_labels]
        logger.info("The nodes are %s.", ", ".join(map(quote, nodes)))
    names = [table[name].name if name in table else str(name) for name in nodes]
    _check_nodes(names, taken)
    if any(np.any(table[name].is_missing) for name in columns):
        table = table.without_blank_rows().complete(columns, DROP if options.missing == DROP else ERROR)
    (seen,) = read_datasets([independent(names)], table, replace(options, do=do, na=None))
    return names, seen


def _check_nodes(names: list[str], taken: set[str]) -> None:
    if len(names) < 2:
        raise InputError(f"a graph needs two nodes or more, as in --nodes A,B,C, not {len(names)}")
    if len(names) > MAX_GRAPH_NODES:
        raise TooLargeError(f"there are {len(names):,} nodes; the limit is {MAX_GRAPH_NODES}. Choose some with --nodes")
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{name!r} is named twice among the nodes")
        if name in taken:
            raise InputError(f"column {name!r} is a node, and cannot also give weights, counts or interventions")


def weight_by_row(weight: float | str, seen: Dataset) -> Weight:
    """The weight on each row, in the order of `NodeRows`."""
    if not isinstance(weight, str):
        return np.full(len(seen.table), weight)
    if weight in (OWN, SHARED):
        return weight
    return seen.table[weight].probabilities("a weight")[seen.groups.order]


def most_parents(given: int | None, nodes: int) -> int:
    if given is None:
        return nodes - 1 if nodes <= MAX_LISTED_NODES else DEFAULT_MAX_PARENTS
    if not np.issubdtype(type(given), np.number) or given < 0 or not float(given).is_integer():
        raise InputError(f"the most parents must be a whole number from 0 up, not {given!r}")
    return min(int(given), nodes - 1)


def weight_priors(
    given: PriorText, nodes: Sequence[str], weights: Mapping[str, float | str]
) -> tuple[Prior, tuple[Prior, ...]]:
    """The prior of the backgrounds, and that of each cause's links."""
    choice = parse_prior(given)
    if isinstance(choice, Named):
        choice = {".": choice}
    unknown = [what for what, weight in weights.items() if weight in (OWN, SHARED)]
    if "background" in unknown:
        unknown.append("1")
    if weights["link"] == OWN:
        unknown += nodes
    priors = {}
    for name, named in choice.items():
        key = fold(name.strip("`"))
        if key != "." and key not in map(fold, unknown):
            advice = suggestion(name, unknown, "names") if unknown else "all are given"
            raise InputError(f"there is a prior for {name!r}, which is no unknown weight: {advice}")
        priors[key] = named.on_one_weight()
    other = priors.get(".", Prior())
    of_background = priors.get("background", priors.get("1", other))
    of_link = priors.get("link", other)
    if weights["link"] != OWN:
        return of_background, (of_link,) * len(nodes)
    return of_background, tuple(priors.get(fold(node), of_link) for node in nodes)
