"""The priors that users name, laid over a formula's weights. Each is a mixture of products of priors on one weight."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from nlj.errors import InputError
from nlj.kernels.backend import Number, namespace
from nlj.kernels.blocks import log_sum_exp
from nlj.kernels.gates import Gate
from nlj.messages import listing
from nlj.model.priors import MAX_SHAPE, MAX_TILT, MIN_SHAPE, UNIFORM, Beta, Prior
from nlj.model.structure import Structure, term_parts
from nlj.model.ties import FIXED

SPARSE_STRONG = "sparse-strong"
_ALPHA, _BETA = 5.0, 20.0
"""Sparse-strong's, in Lu et al. (2008)."""
PARAMETERS = {
    "uniform": {},
    "beta": {"a": (MIN_SHAPE, MAX_SHAPE), "b": (MIN_SHAPE, MAX_SHAPE)},
    "logical": {"m": (0.0, 1.0)},
    SPARSE_STRONG: {"alpha": (0.0, MAX_TILT), "beta": (0.0, MAX_TILT)},
}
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
            return Prior(ends=(self.parameters[0] / 2,) * 2)
        return Prior(Beta(*self.parameters) if self.parameters else UNIFORM)

    def for_strength(self) -> "Named":
        """Bare sparse-strong has β = 20 for judgments of structure, and 0 for those of strength."""
        return Named(SPARSE_STRONG, (_ALPHA, 0.0)) if self == Named(SPARSE_STRONG) else self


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


def check_terms(choice: Choice, structures: Sequence[Structure]) -> None:
    """A prior by term serves several formulas, so a term need only be in one of them."""
    if isinstance(choice, Named):
        return
    terms = {term_parts(term): term for structure in structures for names in _names(structure) for term in names}
    for term in choice:
        if term == "." or term_parts(term) in terms:
            continue
        if any(term_parts(term) in map(term_parts, structure.labels) for structure in structures):
            raise InputError(f"there is a prior for {term!r}, but the formula fixes its weight")
        known = listing(list(terms.values())) or "all fixed"
        raise InputError(f"there is a prior for {term!r}, but the terms are {known}")


def _names(structure: Structure) -> list[list[str]]:
    """For each free weight: its name, and then the terms that have it."""
    names = [[name] for name in structure.weight_names]
    for label, weight in zip(structure.labels, structure.weight_of.tolist(), strict=True):
        if weight != FIXED:
            names[weight].append(label)
    return names


def by_weight(choice: Choice, structure: Structure) -> tuple[Prior, ...]:
    if isinstance(choice, Named):
        return (choice.on_one_weight(),) * len(structure.weight_names)
    priors = {term_parts(term): named.on_one_weight() for term, named in choice.items()}
    default = priors.get(term_parts("."), Prior())

    def of_weight(name: str, *terms: str) -> Prior:
        if term_parts(name) in priors:
            return priors[term_parts(name)]
        first, *others = [priors[parts] for parts in map(term_parts, terms) if parts in priors] or [default]
        if any(other != first for other in others):
            raise InputError(f"the terms that share the weight {name} have different priors: give one to {name}")
        return first

    return tuple(of_weight(*names) for names in _names(structure))


def components(choice: Choice, structure: Structure, rivals: Sequence[Structure] = ()) -> list[Component]:
    """Sparse-strong's prior on `1` alone depends on the direction asked about, which the `rivals` tell."""
    if isinstance(choice, dict) or choice.family != SPARSE_STRONG:
        return [Component(0.0, structure, by_weight(choice, structure))]
    is_plain = structure.tree is None and len(structure.weight_names) == structure.size <= 2
    if not (is_plain and structure.labels[0] == "1" and structure.gate[0] == Gate.OR):
        raise InputError("sparse-strong is defined for 1, 1 + A, 1 - A and 1 +- A alone, with free weights")
    graphs = [structure] if structure.size > 1 else rivals
    asked = {gate for graph in graphs for gate in graph.gate[1:2].tolist()} or {Gate.OR}
    gates = [gate for gate in (Gate.OR, Gate.AND_NOT) if {gate, Gate.EITHER} & asked]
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
