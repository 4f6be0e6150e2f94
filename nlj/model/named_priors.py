"""The priors that users name, laid over a model's weights. Each is a mixture of products of priors on one weight."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from nlj.likelihood.gates import Gate
from nlj.model.graph import Graph, term_key
from nlj.model.priors import MAX_SHAPE, MAX_TILT, MIN_SHAPE, UNIFORM, Beta, Prior
from nlj.model.structure import Structure
from nlj.model.ties import FIXED
from nlj.util.backend import Number, namespace
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_PRIOR_COMPONENTS
from nlj.util.messages import suggestion
from nlj.util.sums import log_sum_exp
from nlj.util.values import fold

SPARSE_STRONG = "sparse-strong"
_ALPHA, _BETA = 5.0, 20.0
"""Sparse-strong's, in Lu et al. (2008)."""
PARAMETERS = {
    "uniform": {},
    "beta": {"a": (MIN_SHAPE, MAX_SHAPE), "b": (MIN_SHAPE, MAX_SHAPE)},
    "logical": {"m": (0.0, 1.0)},
    SPARSE_STRONG: {"alpha": (0.0, MAX_TILT), "beta": (0.0, MAX_TILT)},
}
_NOT_SPARSE_STRONG = "sparse-strong is defined for 1, 1 + A, 1 - A and 1 +- A alone, with free weights"
_EXAMPLES = "uniform, beta(2,5), logical(0.9) or sparse-strong(5,20)"

PriorText: TypeAlias = str | Mapping[str, str]
"""One prior for every weight, or one for each term or weight that is named; the others are uniform, or as `.` says."""


class Named(NamedTuple):
    family: str
    parameters: tuple[Number, ...] = ()

    def __str__(self) -> str:
        return self.family + (f"({','.join(f'{x:g}' for x in self.parameters)})" if self.parameters else "")

    def on_one_weight(self) -> Prior:
        if self.family == SPARSE_STRONG:
            raise InputError("sparse-strong is a prior on a background and a cause together, not on one weight")
        if self.family == "logical":
            mass, rate, *_ = *self.parameters, 0.5
            return Prior(ends=(mass * (1 - rate), mass * rate))
        return Prior(Beta(*self.parameters) if self.parameters else UNIFORM)


Choice: TypeAlias = Named | dict[str, Named]


class Component(NamedTuple):
    """One product of a mixture."""

    log_share: Number
    structure: Structure
    priors: tuple[Prior, ...]
    settled: tuple[bool, ...] = ()
    """The formula's unknown polarities, if this product has settled them: true for generative."""


def parse_named(text: str | Named) -> Named:
    if isinstance(text, Named):
        return text
    plain = "".join(str(text).lower().replace("_", "-").split())
    match = re.fullmatch(r"([a-z-]+)(?:\((.*)\))?", plain)
    if not match or match[1] not in PARAMETERS:
        raise InputError(f"unknown prior {text!r}: write {_EXAMPLES}")
    family = match[1]
    given = match[2].split(",") if match[2] else []
    bounds = PARAMETERS[family]
    if family == "logical" and len(given) > 1:
        bounds = bounds | {"rate": (0.0, 1.0)}
    if not given and family == SPARSE_STRONG:
        return Named(family)
    try:
        values = {name: float(value) for name, value in zip(bounds, given, strict=True)}
    except ValueError:
        raise InputError(f"prior {text!r} takes the numbers ({', '.join(bounds)}): write {_EXAMPLES}") from None
    for name, (low, high) in bounds.items():
        if not low <= values[name] <= high:
            raise InputError(f"prior {text!r}: {name} must be between {low:g} and {high:,.0f}")
    return Named(family, tuple(values.values()))


def parse_prior(given: PriorText) -> Choice:
    if isinstance(given, Mapping):
        return {str(term): parse_named(text) for term, text in given.items()}
    return parse_named(given)


def parse_beta(text: str | Beta) -> Beta:
    if isinstance(text, Beta):
        return text
    if (named := parse_named(text)).family not in ("uniform", "beta"):
        raise InputError(f"the prior here must be uniform or beta(a,b), not {text!r}")
    return named.on_one_weight().body


def check_names(choice: Choice, graphs: Sequence[Graph]) -> None:
    """A prior by name serves several models, so a name need only be in one of them."""
    if isinstance(choice, Named):
        return
    is_free = {term_key("."): True}
    for graph in graphs:
        for feature, weight in enumerate(graph.weight_of.tolist()):
            for key in keys_of(graph, feature):
                is_free[key] = is_free.get(key, False) or weight != FIXED

    for name in choice:
        if term_key(name) not in is_free:
            names = [weight for graph in graphs for weight in graph.result_names]
            advice = suggestion(name, names, "terms") if names else "all are fixed"
            raise InputError(f"there is a prior for {name!r}, which is no free weight: {advice}")
        if not is_free[term_key(name)]:
            raise InputError(f"there is a prior for {name!r}, but the formula fixes its weight")


def keys_of(graph: Graph, feature: int) -> list[tuple[str, frozenset[str]]]:
    """The ways to name a feature's prior, in order of precedence: its weight's name, `effect ~ term`, and its term."""
    effect, term = term_key(graph.terms[feature])
    name = graph.ties[feature]
    by_name = [term_key(name)] if isinstance(name, str) else []
    return [*by_name, (effect, term), ("", term)]


def by_weight(choice: Choice, graph: Graph) -> tuple[Prior, ...]:
    """A prior for each of a graph's free weights. Sparse-strong, which is on two at once, is refused."""
    if isinstance(choice, Named):
        return (choice.on_one_weight(),) * len(graph.result_names)
    given = {term_key(name): named.on_one_weight() for name, named in choice.items()}
    default = given.get(term_key("."), Prior())

    def of_weight(name: str, features: list[int]) -> Prior:
        matches = ([given[key] for key in keys_of(graph, feature) if key in given] for feature in features)
        first, *others = [found[0] for found in matches if found] or [default]
        if any(other is not first and other != first for other in others):
            raise InputError(f"the terms that share the weight {name} have different priors: give one to {name}")
        return first

    return tuple(map(of_weight, graph.result_names, graph.features_of_weights))


class GraphPrior:
    """A user's prior, laid over one graph.

    Sparse-strong's prior on `1` alone depends on the direction that is asked about, which the `rivals` tell.
    """

    def __init__(self, choice: Choice, graph: Graph, rivals: Sequence[Graph] = ()) -> None:
        self._graph = graph
        self._by_node: list[list[Component]] = []
        """Each node's own mixture, under sparse-strong."""
        self.kinds: Sequence[Hashable]
        """One for each free weight, which is equal for weights whose priors are."""
        if isinstance(choice, dict) or choice.family != SPARSE_STRONG:
            self._priors = self.kinds = by_weight(choice, graph)
            return
        if len(graph.result_names) < graph.starts[-1]:
            raise InputError(_NOT_SPARSE_STRONG)
        directions = _directions_asked(graph, rivals)
        self._by_node = [_sparse_strong_mixture(choice, *each) for each in zip(graph.nodes, directions, strict=True)]
        self.kinds = [own for node, own in zip(graph.nodes, directions, strict=True) for _ in range(node.size)]

    @property
    def is_uniform(self) -> bool:
        return not self._by_node and set(self._priors) <= {Prior()}

    def mixture(self, structure: Structure | None = None, nodes: Sequence[int] = (0,)) -> list[Component]:
        """The prior of a block that joins these nodes in this structure. By default that is the first node alone."""
        structure = structure or self._graph.nodes[nodes[0]]
        if not self._by_node:
            weights = dict.fromkeys(weight for node in nodes for weight in self._graph.weights_of(node))
            return [Component(0.0, structure, tuple(self._priors[weight] for weight in weights))]
        mixtures = [self._by_node[node] for node in nodes]
        if len(mixtures) == 1:
            return mixtures[0]
        if (size := math.prod(map(len, mixtures))) > MAX_PRIOR_COMPONENTS:
            raise TooLargeError(
                f"sparse-strong on {len(nodes)} formulas that unknown values join is a mixture of {size:,} priors, "
                f"and the limit is {MAX_PRIOR_COMPONENTS}"
            )
        return [
            Component(sum(part.log_share for part in parts), structure, sum((part.priors for part in parts), ()))
            for parts in product(*mixtures)
        ]


def priors_over(choice: Choice, graphs: Sequence[Graph]) -> list[GraphPrior]:
    """The priors of some models that are compared, or of one."""
    check_names(choice, graphs)
    return [GraphPrior(choice, graph, graphs) for graph in graphs]


def for_strength(choice: Choice) -> Choice:
    """Bare sparse-strong has β = 20 for judgments of structure, and 0 for those of strength."""
    return Named(SPARSE_STRONG, (_ALPHA, 0.0)) if choice == Named(SPARSE_STRONG) else choice


def _directions_asked(graph: Graph, rivals: Sequence[Graph]) -> list[tuple[Gate, ...]]:
    """The gates that each node's cause may have, or if it has none, that its cause has in the rivals."""
    of_rivals: dict[str, set[int]] = {}
    for node in (node for rival in rivals for node in rival.nodes):
        of_rivals.setdefault(fold(node.effect.column), set()).update(node.gate[1:2].tolist())

    def of_node(node: Structure) -> tuple[Gate, ...]:
        asked = set(node.gate[1:2].tolist()) or of_rivals.get(fold(node.effect.column)) or {Gate.OR}
        return tuple(gate for gate in (Gate.OR, Gate.AND_NOT) if {gate, Gate.EITHER} & asked)

    return list(map(of_node, graph.nodes))


def _sparse_strong_mixture(choice: Named, structure: Structure, gates: tuple[Gate, ...]) -> list[Component]:
    is_plain = structure.tree is None and structure.size <= 2
    if not (is_plain and structure.labels[0] == "1" and structure.gate[0] == Gate.OR):
        raise InputError(_NOT_SPARSE_STRONG)
    alpha, beta = choice.parameters or (_ALPHA, _BETA)
    mixture = []
    for gate in gates:
        is_generative = gate == Gate.OR
        settled = structure.settled(np.array([is_generative]))
        polarities = (is_generative,) * len(structure.unknown)
        for log_share, priors in _sparse_strong(structure.size > 1, is_generative, alpha, beta):
            mixture.append(Component(log_share - math.log(len(gates)), settled, priors, polarities))
    return mixture


def _sparse_strong(
    has_cause: bool, is_generative: bool, alpha: Number, beta: Number
) -> list[tuple[Number, tuple[Prior, ...]]]:
    """Each product's log share and priors, for the background's weight w₀ and the cause's w₁.

    generative  ∝ e^(−β(1 − w₁)) · [e^(−αw₀ − α(1 − w₁)) + e^(−α(1 − w₀) − αw₁)],  or alone e^(−αw₀) + e^(−α(1 − w₀))
    preventive  ∝ e^(−β(1 − w₁)) · [e^(−α(1 − w₀) − α(1 − w₁)) + e^(−α(1 − w₀) − αw₁)],  or alone e^(−α(1 − w₀))

    Lu, Yuille, Liljeholm, Cheng & Holyoak (2008), Bayesian generic priors for causal learning.
    """
    terms: list[tuple[Number, ...]]  # (log factor, tilt of w₀, tilt of w₁)
    if has_cause:
        strong_cause = (0.0, -alpha, alpha + beta) if is_generative else (-alpha, alpha, alpha + beta)
        terms = [strong_cause, (0.0, alpha, beta - alpha)]
    else:
        terms = [(0.0, -alpha), (-alpha, alpha)] if is_generative else [(0.0, alpha)]
    products = [tuple(Prior(tilt=tilt) for tilt in tilts) for _, *tilts in terms]
    masses = [term[0] + sum(prior.log_total for prior in priors) for term, priors in zip(terms, products, strict=True)]
    total = log_sum_exp(namespace(alpha, beta).stack(masses), 0)
    return [(mass - total, priors) for mass, priors in zip(masses, products, strict=True)]


def times_weight(mixture: Sequence[Component], weight: int, power: int = 1) -> list[Component]:
    """The mixture times a power of one weight. Its evidence, over the mixture's own, is that posterior moment."""
    parts = []
    for log_share, structure, priors, _ in mixture:
        biased = replace(priors[weight], power=power)
        log_moment = biased.log_total - priors[weight].log_total
        parts.append(Component(log_share + log_moment, structure, (*priors[:weight], biased, *priors[weight + 1 :])))
    return parts
