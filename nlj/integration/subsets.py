"""The evidence of every subset of a model's terms. A term that is left out is a weight of 0."""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from nlj.data.cells import Cells
from nlj.data.distinct import same_values
from nlj.errors import TooLargeError
from nlj.integration import exact
from nlj.integration.dense import log_joint, masses_by_axis
from nlj.integration.planner import integrate
from nlj.integration.results import ADAPTIVE, EXACT, Accuracy, Integrals, by_model
from nlj.kernels.blocks import log_sum_exp
from nlj.kernels.gates import states_of, with_true_zeros
from nlj.kernels.quadrature import Rule
from nlj.model.named_priors import Component, times_weight
from nlj.model.priors import FAIR_COIN, Prior
from nlj.model.wiring import Wiring

MAX_ONE_BY_ONE = 10
"""Optional terms, where no one grid serves every subset."""
_MAX_POINTS = 2**25
_FEW_SUBSETS, _MANY_SUBSETS_GOAL = 16, 0.02
"""Past this many, fine grids for all of them would take minutes."""


class Subsets(NamedTuple):
    integrals: Integrals
    """Each field `[data set, subset]`, with subsets in binary order: the first optional term is the highest bit."""
    strength: np.ndarray
    """`[data set, weight]`: its posterior mean over all subsets."""


def subsets_of(optional: np.ndarray) -> np.ndarray:
    """`[subset, weight]`: which terms each has, in the order of `Subsets`."""
    present = np.tile(~optional, (2 ** int(optional.sum()), 1))
    present[:, optional] = list(product((False, True), repeat=int(optional.sum())))
    return present


def every_subset(
    wiring: Wiring, cells: Cells, priors: tuple[Prior, ...], optional: np.ndarray, accuracy: Accuracy
) -> Subsets:
    shape = (cells.size, 2 ** int(optional.sum()))
    result = Subsets(
        Integrals(np.zeros(shape), np.zeros(shape), np.full(shape, EXACT)), np.zeros((cells.size, len(priors)))
    )
    left = np.zeros(cells.size, bool)
    for members in same_values(cells.trials.astype(np.int64), cells.size):
        own = cells.select(members)
        sizes = [int(p.nodes(degree + 1)) for p, degree in zip(priors, exact.trials_on(own)[:, 0], strict=True)]
        coins = sorted({s for e in exact.expressions_of(wiring, own) if e for s in states_of(e) if s >= len(priors)})
        points = math.prod(np.add(sizes, optional).tolist()) * 2 ** len(coins)
        if points > _MAX_POINTS or max(sizes) > 1024 or len(sizes) > 40:
            left[members] = True
            continue
        for start in range(0, len(members), together := max(1, 2**20 // points)):
            block = slice(start, start + together)
            rules = {j: prior.rule(size) for j, (prior, size) in enumerate(zip(priors, sizes, strict=True))}
            found = _on_one_grid(wiring, own.select(block), rules | dict.fromkeys(coins, FAIR_COIN.rule(2)), optional)
            result.integrals.log_evidence[members[block]], result.strength[members[block]] = found
    if left.any():
        integrals, result.strength[left] = _one_by_one(wiring, cells.select(left), priors, optional, accuracy)
        for mine, theirs in zip(result.integrals, integrals, strict=True):
            mine[left] = theirs
    return result


def _on_one_grid(
    wiring: Wiring, cells: Cells, rules: dict[int, Rule], optional: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An optional weight has one more node, at 0, which its sum keeps apart from the rest."""
    for weight in np.flatnonzero(optional).tolist():
        rules[weight] = Rule(*(np.r_[first, part] for first, part in zip((0, 1, 0), rules[weight], strict=True)))
    logs = joint = log_joint(wiring, cells, rules)
    for axis in range(1, joint.ndim):
        if axis <= len(optional) and optional[axis - 1]:
            absent, present = np.split(logs, [1], axis)
            logs = np.concatenate([absent, log_sum_exp(present, axis, keepdims=True)], axis)
        else:
            logs = log_sum_exp(logs, axis, keepdims=True)
    logs = logs.reshape(cells.size, -1)
    means = [
        masses @ rules[weight].p for weight, masses in zip(range(len(optional)), masses_by_axis(joint), strict=False)
    ]
    logs = with_true_zeros(logs)
    return logs, np.where(logs.max(1, keepdims=True) > -np.inf, np.transpose(means), np.nan)


def _one_by_one(
    wiring: Wiring, cells: Cells, priors: tuple[Prior, ...], optional: np.ndarray, accuracy: Accuracy
) -> Subsets:
    if optional.sum() > MAX_ONE_BY_ONE:
        raise TooLargeError(
            f"{optional.sum()} terms make {2 ** int(optional.sum()):,} subsets, and with this many trials the limit is "
            f"{MAX_ONE_BY_ONE} terms: hold some in every model with --keep"
        )
    present = subsets_of(optional)
    if accuracy.tolerance is None and len(present) > _FEW_SUBSETS:
        accuracy = replace(accuracy, tolerance=_MANY_SUBSETS_GOAL)
    mixture = [Component(0.0, wiring, priors)]
    found = [integrate(mixture, cells.with_only(terms), accuracy) for terms in present]
    integrals = by_model(found)
    total = log_sum_exp(integrals.log_evidence, 1)
    possible, strength = total > -np.inf, np.zeros((cells.size, len(priors)))
    for terms, log_evidence in zip(present, integrals.log_evidence.T, strict=True):
        if len(
            which := np.flatnonzero(
                possible & (log_evidence > total + math.log(max(accuracy.goal(ADAPTIVE), 1e-9) / len(present)))
            )
        ):
            for weight in np.flatnonzero(terms).tolist():
                moment = integrate(times_weight(mixture, weight), cells.select(which).with_only(terms), accuracy)
                strength[which, weight] += np.exp(moment.log_evidence - total[which])
    return Subsets(integrals, np.where(possible[:, None], strength.clip(max=1), np.nan))
