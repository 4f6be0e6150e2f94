"""Exact evidence of the linear rival, for studies that share one weight.

The prior is uniform on the polytope of weights that give every cell a probability. Given the shared weight, each
study's integral is a piecewise polynomial, so one Gauss rule to a piece is exact. The prior's normaliser is the same
integral with no data, and each choice of polarities has its own.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise, product
from typing import NamedTuple, NoReturn

import numpy as np

from nlj.dataset.cells import Cells
from nlj.inference.quadrature.elimination_order import TooCostlyError, check_cost, check_work
from nlj.inference.quadrature.exact import UNEVEN
from nlj.inference.quadrature.polytope import integrate_piece
from nlj.inference.quadrature.regions import Piece, pieces
from nlj.likelihood.gates import Chance, Gate, log_likelihood, with_true_zeros
from nlj.model.lowering import outcomes
from nlj.model.priors import UNIFORM
from nlj.model.structure import Structure
from nlj.util.backend import on_device
from nlj.util.blocks import block_length, bucket, slices
from nlj.util.distinct import distinct, same_flags
from nlj.util.errors import InputError, TooLargeError
from nlj.util.gauss_rules import Rule, nodes_for
from nlj.util.limits import MAX_GRID_NODES, MAX_LINEAR_POLARITIES, MAX_LISTED_LINEAR_POLARITIES
from nlj.util.sums import log_sum_exp

MAX_OWN_WEIGHTS = 3
_LEAST_MARGIN = 1e-9
_SIGNS = {Gate.OR: (1,), Gate.AND_NOT: (-1,), Gate.EITHER: (1, -1)}


class _Study(NamedTuple):
    """Cells that no weight but the shared one ties to other cells."""

    cells: np.ndarray
    nodes: list[int]
    """How many nodes each own weight has, outermost first."""
    regions: dict[int, list[tuple[np.ndarray, list[Piece]]]]
    """The cells' sums and the pieces, by the shared weight's sign and then for each choice of own polarities."""


class Sums(NamedTuple):
    """Each cell's probability, as its `offsets` plus its `slopes` times the free weights."""

    offsets: np.ndarray
    """`[cell]`, in rationals, so that 0.1 + 0.9 is 1."""
    slopes: np.ndarray
    """`[cell, weight]`"""
    signs: list[tuple[int, ...]]
    """For each weight, what its slopes may be multiplied by."""

    @classmethod
    def of(cls, structure: Structure, on: np.ndarray) -> "Sums":
        """Where weights are fixed or shared, the polarities must be known."""
        offsets = np.zeros(len(on), object)
        if structure.ties is None:
            return cls(offsets, on, [_SIGNS[gate] for gate in structure.gate])
        signed = on * np.where(structure.gate == Gate.OR, 1, -1)
        for feature, tie in enumerate(structure.ties):
            if isinstance(tie, float):
                offsets += signed[:, feature].astype(object) * Fraction(repr(tie))
        return cls(offsets, signed @ structure.shares, [(1,)] * len(structure.weight_names))


def check_meaning(structure: Structure) -> None:
    if structure.tree is not None:
        raise InputError("parentheses, &, ! and a term named twice have no meaning in a linear model")


def choices_of_polarities(structure: Structure) -> list[Structure]:
    """A structure for each choice of the unknown polarities, for the routes that take them one at a time."""
    if (unknown := len(structure.unknown)) > MAX_LISTED_LINEAR_POLARITIES:
        raise TooLargeError(
            f"there are {unknown} unknown polarities; a linear model of this kind can have "
            f"{MAX_LISTED_LINEAR_POLARITIES}"
        )
    return [structure.settled(np.array(polarities)) for polarities in product((True, False), repeat=unknown)]


def inner_point(structure: Structure, on: np.ndarray) -> np.ndarray:
    """Weights well inside the polytope of these cells, for known polarities."""
    if structure.ties is None:
        return np.where(structure.gate == Gate.OR, 0.5 / structure.size, 0.25 / structure.size**2)
    from scipy.optimize import linprog  # it takes a while to import

    offsets, slopes, _ = Sums.of(structure, on)
    size = len(structure.weight_names)
    rows = np.r_[slopes, np.eye(size)]
    offsets = np.r_[offsets.astype(float), np.zeros(size)]
    # The greatest margin that every probability and weight can keep from 0 and from 1.
    sides = np.c_[np.r_[rows, -rows], np.ones(2 * len(rows))]
    found = linprog(np.r_[np.zeros(size), -1], sides, np.r_[1 - offsets, offsets], bounds=(None, 1)).x
    if found[-1] < _LEAST_MARGIN:
        raise InputError(
            f"the linear model {structure.write(structure.labels)} has no room: with these fixed and shared weights, "
            "the sum of some trials' weights is not a probability"
        )
    return found[:-1]


def log_evidence(structure: Structure, cells: Cells, most_work: float) -> np.ndarray:
    """Each data set's log evidence; NaN where it is past the limits, or of another shape.

    Those with trials in the same cells have one polytope, and go together.
    """
    result, cells = without_constants(structure, cells)
    possible = np.flatnonzero((result > -np.inf) & cells.trials.any(0))
    if structure.ties is None:
        _check_room(structure, cells.select(possible).on)
    parts = [possible[members] for members in same_flags(cells.trials.T[possible] > 0)]
    with on_device():
        while parts:
            positions = parts.pop()
            try:
                result[positions] += _same_layout(structure, cells.select(positions), most_work)
            except TooCostlyError:
                sizes = cells.trials[:, positions].sum(0)
                if sizes.max() > UNEVEN * sizes.min():  # the smaller ones may be in reach
                    smaller = sizes < np.sqrt(sizes.max() * sizes.min())
                    parts += [positions[smaller], positions[~smaller]]
                else:
                    result[positions] = np.nan
    return result


def without_constants(structure: Structure, cells: Cells) -> tuple[np.ndarray, Cells]:
    """The log-likelihood of the cells in which no free weight has a say, and the cells that are left."""
    offsets, slopes, _ = Sums.of(structure, cells.on)
    constant = ~slopes.any(1)
    if not all(0 <= p <= 1 for p in offsets[constant]):
        _refuse_fixed_sum(structure, cells.on[constant], offsets[constant])
    chance = Chance(*(x.astype(float)[:, None] for x in (offsets[constant], 1 - offsets[constant])))
    events, trials = cells.events[constant], cells.trials[constant]
    total = with_true_zeros(log_likelihood(chance, events, trials - events).sum(0))
    if structure.ties is None:  # where nothing generates the effect, it cannot occur
        total[cells.events[~outcomes(structure, cells.on)[0]].any(0)] = -np.inf
    return total, cells.only(~constant)


def _refuse_fixed_sum(structure: Structure, on: np.ndarray, sums: np.ndarray) -> NoReturn:
    worst = abs(2 * sums - 1).argmax()
    terms = ", ".join(np.array(structure.labels)[on[worst]])
    raise InputError(
        f"in the linear model the weights of {terms} come to {float(sums[worst]):g}, which is no probability"
    )


def _check_room(structure: Structure, on: np.ndarray) -> None:
    if (alone := on.any(1) & ~on[:, structure.gate == Gate.OR].any(1)).any():
        preventers = ", ".join(np.array(structure.labels)[on[alone.argmax()]])
        raise InputError(
            f"the linear model has no room for {preventers} to prevent in "
            "trials where nothing generates the effect: add a background, 1 +"
        )


def _same_layout(structure: Structure, cells: Cells, most_work: float) -> np.ndarray:
    inner_point(structure, cells.on)  # it refuses an empty polytope
    sums = Sums.of(structure, cells.on)
    cells = Cells.of(sums.slopes != 0, cells.events, cells.trials)
    check_cost("weights in one cell", cells.on.sum(1).max(), 1 + MAX_OWN_WEIGHTS)
    shared = int((cells.on.sum(1) @ cells.on).argmax())
    polarities = sum(len(sums.signs[weight]) - 1 for weight in np.flatnonzero(cells.on.any(0)))
    check_cost("unknown polarities", polarities, MAX_LINEAR_POLARITIES)
    studies = list(_studies(sums, cells, shared))
    every_piece = [piece for s in studies for regions in s.regions.values() for _, cut in regions for piece in cut]
    knots = sorted({end for piece in every_piece for (end,) in piece[0]})
    # A study's limits depend on the shared weight, so all of its trials add to that weight's degree.
    linked = [study for study in studies if cells.on[study.cells, shared].any()]
    degree = sum(cells.trials[study.cells].sum(0) + len(study.nodes) for study in linked)
    nodes = nodes_for(np.max(degree, keepdims=True))
    check_cost("nodes", nodes.max(), MAX_GRID_NODES)
    size = bucket(int(nodes[0]), 4)
    work = sum(
        math.prod(study.nodes) * len(forms) * len(cut)
        for study in studies
        for regions in study.regions.values()
        for forms, cut in regions
    )
    check_work(math.log2(2 * size * (work + 2**polarities * len(knots))), most_work)

    rule = UNIFORM.rule(size)
    together = block_length(size * len(knots) * (len(studies) + polarities) / 4)
    blocks = map(cells.select, slices(cells.size, together))
    return np.concatenate([_average_over_polarities(studies, knots, rule, block) for block in blocks])


def _studies(sums: Sums, cells: Cells, shared: int) -> Iterator[_Study]:
    for members, own in _components(cells.on, shared):
        check_cost("weights in one study", len(own), MAX_OWN_WEIGHTS)
        on, trials = cells.on[members], cells.trials[members]
        own.sort(key=lambda weight: -on[:, weight].sum())
        degrees = [trials[on[:, own[i:]].any(1)].sum(0).max() + len(own) - 1 - i for i in range(len(own))]
        nodes = nodes_for(np.array(degrees))
        check_cost("nodes", nodes.max(initial=0), MAX_GRID_NODES)
        regions: dict[int, list[tuple[np.ndarray, list[Piece]]]] = {sign: [] for sign in sums.signs[shared]}
        for polarity in product(*(sums.signs[weight] for weight in (shared, *own))):
            forms = np.c_[sums.offsets[members], sums.slopes[members][:, [shared, *own]] * polarity]
            regions[polarity[0]].append((forms, pieces(tuple(sorted(map(tuple, forms))), len(polarity))))
        yield _Study(members, [bucket(int(size), 4) for size in nodes], regions)


def _components(on: np.ndarray, shared: int) -> Iterator[tuple[np.ndarray, list[int]]]:
    """The cells and the own weights of each study."""
    own = on & (np.arange(on.shape[1]) != shared)
    left = on.any(1)
    while left.any():
        members = np.arange(len(on)) == left.argmax()
        while (grown := members | own[:, own[members].any(0)].any(1)).sum() > members.sum():
            members = grown
        left &= ~members
        yield np.flatnonzero(members), np.flatnonzero(own[members].any(0)).tolist()


def _average_over_polarities(studies: list[_Study], knots: list[Fraction], rule: Rule, cells: Cells) -> np.ndarray:
    # One more data set, with no trials, gives the normaliser.
    events, trials = (np.pad(x, ((0, 0), (0, 1))).astype(np.int64) for x in (cells.events, cells.trials))
    log_mass = np.concatenate([np.log(float(high - low)) + rule.log_mass for low, high in pairwise(knots)])
    total, choices = np.full(cells.size, -np.inf), 0
    for sign in studies[0].regions:
        fixed, open_choices = log_mass, []
        for study in studies:
            options = list(_integrals(study, sign, knots, rule, events[study.cells], (trials - events)[study.cells]))
            if len(options) == 1:
                fixed = fixed + options[0]
            else:
                open_choices.append(options)
        for chosen in product(*open_choices):
            integral = log_sum_exp(sum(chosen, fixed), 1)
            total = np.logaddexp(total, integral[:-1] - integral[-1])
            choices = choices + 1
    return total - np.log(choices)


def _integrals(
    study: _Study, sign: int, knots: list[Fraction], rule: Rule, events: np.ndarray, misses: np.ndarray
) -> Iterator[np.ndarray]:
    """For each choice of the study's polarities, its log-integral `[data set, node of the shared weight]`."""
    row_of, examples = distinct([*events, *misses], events.shape[1])
    examples = np.resize(examples, bucket(len(examples), 4))
    counts = events[:, examples].astype(float), misses[:, examples].astype(float)
    rules = [np.stack(UNIFORM.rule(size)) for size in study.nodes]
    for forms, cut in study.regions[sign]:
        integral = np.full((len(examples), len(knots) - 1, len(rule.p)), -np.inf)
        for ((start,), (stop,)), *own in cut:
            limits = np.zeros((len(own), 2, 2 + len(own)))
            for weight, bounds in enumerate(own):
                limits[weight, :, : 2 + weight] = bounds
            for interval in range(knots.index(start), knots.index(stop)):
                shared = float(knots[interval]) * rule.q + float(knots[interval + 1]) * rule.p
                piece = integrate_piece(shared, limits, forms.astype(float), rules, *counts)
                integral[:, interval] = np.logaddexp(integral[:, interval], np.asarray(piece))
        yield integral.reshape(len(examples), -1)[row_of]
