"""The evidence of every subset of a model's terms. A term that is left out is a weight of 0."""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from nlj.dataset.cells import Cells
from nlj.inference.planner import integrate
from nlj.inference.quadrature import exact
from nlj.inference.results import ADAPTIVE, EXACT, LEAST_ERROR, Accuracy, Integrals, by_model
from nlj.likelihood.gates import with_true_zeros
from nlj.model.named_priors import Component, times_weight
from nlj.model.priors import Prior
from nlj.model.structure import Structure
from nlj.model.ties import FIXED
from nlj.util.blocks import block_length, slices
from nlj.util.distinct import same_values
from nlj.util.errors import TooLargeError
from nlj.util.gauss_rules import Rule
from nlj.util.limits import MAX_OPTIONAL_TERMS_OFF_GRID
from nlj.util.progress import tracked
from nlj.util.sums import log_sum_exp

_MAX_POINTS, _MAX_NODES, _BLOCK_POINTS = 2**25, 1024, 2**20
_FEW_SUBSETS, _MANY_SUBSETS_GOAL = 16, 0.02
"""Past this many, fine grids for all of them would take minutes."""


class Subsets(NamedTuple):
    integrals: Integrals
    """Each field `[data set, subset]`, with subsets in binary order: the first optional term is the highest bit."""
    strength: np.ndarray
    """`[data set, term]`: its weight's posterior mean over all subsets."""


def subsets_of(optional: np.ndarray) -> np.ndarray:
    """`[subset, term]`: which terms each has, in the order of `Subsets`."""
    present = np.tile(~optional, (2 ** int(optional.sum()), 1))
    present[:, optional] = list(product((False, True), repeat=int(optional.sum())))
    return present


def every_subset(
    structure: Structure, cells: Cells, priors: tuple[Prior, ...], optional: np.ndarray, accuracy: Accuracy
) -> Subsets:
    if structure.ties is not None:  # leaving one term out is then not a node of its weight's axis
        return _one_by_one(structure, cells, priors, optional, accuracy)
    shape = (cells.size, 2 ** int(optional.sum()))
    result = Subsets(
        Integrals(np.zeros(shape), np.zeros(shape), np.full(shape, EXACT)), np.zeros((cells.size, len(optional)))
    )
    left = np.zeros(cells.size, bool)
    for members in same_values(cells.trials.astype(np.int64), cells.size):
        own = cells.select(members)
        sizes = [
            int(p.nodes(degree + 1)) for p, degree in zip(priors, exact.degrees(structure, own)[:, 0], strict=True)
        ]
        points = math.prod(np.add(sizes, optional).tolist()) * 2 ** len(structure.unknown)
        if points > _MAX_POINTS or max(sizes) > _MAX_NODES:
            left[members] = True
            continue
        rules = [prior.rule(size) for prior, size in zip(priors, sizes, strict=True)]
        for block in slices(len(members), block_length(points, _BLOCK_POINTS)):
            found = _on_one_grid(structure, own.select(block), rules, optional)
            result.integrals.log_evidence[members[block]], result.strength[members[block]] = found
    if left.any():
        integrals, result.strength[left] = _one_by_one(structure, cells.select(left), priors, optional, accuracy)
        for mine, theirs in zip(result.integrals, integrals, strict=True):
            mine[left] = theirs
    return result


def _on_one_grid(
    structure: Structure, cells: Cells, rules: list[Rule], optional: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An optional weight has one more node, at 0, which its sum keeps apart from the rest."""
    rules = [
        Rule(*map(np.append, (0, 1, 0), rule)) if is_optional else rule
        for rule, is_optional in zip(rules, optional, strict=True)
    ]
    logs = joint = exact.with_rules(structure, cells, rules, keep=tuple(range(len(rules))))
    for axis, is_optional in enumerate(optional, 1):
        absent, present = np.split(logs, [int(is_optional)], axis)
        logs = np.concatenate([absent, log_sum_exp(present, axis, keepdims=True)], axis)
    logs = with_true_zeros(logs.reshape(cells.size, -1))
    masses = np.exp(joint - joint.max(tuple(range(1, joint.ndim)), keepdims=True))
    means = []
    for rule in rules:
        masses = masses.reshape(cells.size, len(rule.p), -1)
        means.append(masses.sum(2) @ rule.p / masses.sum((1, 2)))
        masses = masses.sum(1)
    return logs, np.where(logs.max(1, keepdims=True) > -np.inf, np.transpose(means), np.nan)


def _one_by_one(
    structure: Structure, cells: Cells, priors: tuple[Prior, ...], optional: np.ndarray, accuracy: Accuracy
) -> Subsets:
    if optional.sum() > MAX_OPTIONAL_TERMS_OFF_GRID:
        raise TooLargeError(
            f"{optional.sum()} terms make {2 ** int(optional.sum()):,} subsets. With this many trials, or with weights "
            f"that are fixed or shared, the limit is {MAX_OPTIONAL_TERMS_OFF_GRID} terms: hold some in every model "
            "with --keep"
        )
    present, accuracy = subsets_of(optional), replace(accuracy, is_one_of_many=True)
    if accuracy.tolerance is None and len(present) > _FEW_SUBSETS:
        accuracy = replace(accuracy, tolerance=_MANY_SUBSETS_GOAL, patient=False)
    mixture = [Component(0.0, structure, priors)]
    integrals = by_model(
        [integrate(mixture, cells.with_only(terms), accuracy) for terms in tracked(present, "Subsets")]
    )
    total = log_sum_exp(integrals.log_evidence, 1)
    possible = total > -np.inf
    negligible = total + math.log(max(accuracy.goal(ADAPTIVE), LEAST_ERROR) / len(present))
    strength = np.zeros((cells.size, len(optional)))
    for terms, log_evidence in zip(tracked(present, "Strengths"), integrals.log_evidence.T, strict=True):
        if len(which := np.flatnonzero(possible & (log_evidence > negligible))):
            own = cells.select(which).with_only(terms)
            means = np.zeros((len(which), len(priors)))
            for weight in set(structure.weight_of[terms].tolist()) - {FIXED}:
                moment = integrate(times_weight(mixture, weight), own, accuracy)
                means[:, weight] = np.exp(moment.log_evidence - log_evidence[which])
            probability = np.exp(log_evidence[which] - total[which])
            strength[which] += probability[:, None] * structure.by_feature(means) * terms
    return Subsets(integrals, np.where(possible[:, None], strength.clip(max=1), np.nan))
