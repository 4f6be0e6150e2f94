"""The exact route: independent panels of the same effects, under one setting of the hyperparameters or many."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nlj.background import panel_kernel as kernel
from nlj.background.beliefs import Beliefs, refuse_impossible
from nlj.background.hyperparameters import CIRCUIT, Gamma, Hyperparameters
from nlj.background.panel_kernel import Panels, Setting
from nlj.background.panels import ASKED, OFF, ON, PanelData
from nlj.background.partition_moves import FeatureModel, membership
from nlj.background.partitions import Features, Lattice, lattice_cost, log_crp, make_lattice
from nlj.likelihood.gates import log_zero
from nlj.model.priors import Beta, Fixed
from nlj.util import costs
from nlj.util.backend import Number, run
from nlj.util.blocks import block_length, bucket, padded_places
from nlj.util.distinct import distinct, distinct_flags
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_EFFECTS_AS_PRINTED, MAX_LATTICE_ENTRIES
from nlj.util.operations import for_each

PATIENT_WORK = 4e12
"""In multiply-adds of a matrix product, of which a CPU does some 3e10 a second: the most when exact is asked for."""
USUAL_WORK = 4e11
_ELEMENTWISE = 40
"""What an operation on one number costs, in those multiply-adds."""
_OPERATIONS, _ARRAYS = 10, 8
"""Each effect and point of the grid takes so many operations, and holds so many numbers."""
_FEWEST_POINTS = 16
_FIXED_STEPS = 20
"""Outside its loops, a kernel makes as many NumPy calls as this many of their steps."""
_BLOCKS_A_CALL = 4


class OutOfReachError(TooLargeError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"there is no exact answer here: {reason}")


class Job(NamedTuple):
    """A kernel over batches of settings and panels, with what it needs for one of each."""

    kernel: Callable[[Setting, Panels, Any], tuple[kernel.Beliefs, Number]]
    """It gives beliefs `[setting, panel, …]`, and whether each setting's sums stayed in range."""
    arrays: Any
    """The kernel's third argument."""
    entries: int
    """The numbers that it holds."""
    products: float
    """The multiply-adds that it takes."""
    numpy_steps: float
    """The steps of its loops, for each setting."""


def infer(
    settings: Sequence[Hyperparameters],
    observations: PanelData,
    features: Features,
    as_printed: bool,
    together: bool,
    most_work: float,
) -> Beliefs:
    """Beliefs with the axes `[setting, panel, …]`."""
    if any(isinstance(setting.alpha, Gamma) for setting in settings) and observations.objects.categories is None:
        raise OutOfReachError("alpha is unknown")
    if features.has.size and any(setting.relevance not in (None, 1) for setting in settings):
        raise OutOfReachError("the features' relevance is unknown")
    states, categories = observations.states, observations.objects.categories
    if together and categories is None and not as_printed and len(states) > 1:
        # Effects in different states are no longer interchangeable, so each panel has types of its own.
        parts = [infer(settings, observations.trial(i), features, False, True, most_work) for i in range(len(states))]
        return Beliefs.join(parts, axis=1)

    size = states.shape[1]
    job, grid, panels, type_of = plan(settings, observations, features, as_printed, together, most_work)
    order = np.argsort(type_of, kind="stable")
    found, in_range = _in_batches(job, grid, panels)
    if not in_range.all():
        raise OutOfReachError("the partitions' weights span more than floating point can hold")
    if (impossible := ~(found.log_evidence > log_zero(np.float64) / 2)).any():
        refuse_impossible(observations, int(impossible.any(0).argmax()))

    effect, prevented = (np.clip(x[..., np.argsort(order)], 0, 1) for x in (found.effect, found.prevented))
    pairs = None
    if together and categories is not None:
        pairs = np.broadcast_to(categories[:, None] == categories, (*effect.shape, size)).astype(float)
    elif together:
        pairs = found.sets if as_printed else found.sets[..., type_of[:, None], type_of]
        pairs = np.where(np.eye(size), 1, np.clip(pairs, 0, 1))
    probability = np.where(states < ASKED, states, effect)
    return Beliefs(probability, np.zeros_like(effect), prevented, found.cause, found.generative, pairs, "exact")


class Plan(NamedTuple):
    job: Job
    grid: Setting
    panels: Panels
    """Their effects are in the stable order of their types."""
    type_of: np.ndarray


def plan(
    settings: Sequence[Hyperparameters],
    observations: PanelData,
    features: Features,
    as_printed: bool = False,
    together: bool = False,
    most_work: float = PATIENT_WORK,
) -> Plan:
    states, categories = observations.states, observations.objects.categories
    size = states.shape[1]
    grid = stack_settings(tuple(settings), size, size if categories is None else int(categories.max()) + 1)
    panels = make_panels(observations)
    type_of = np.zeros(size, int)
    if categories is not None:
        job = _known(grid, panels, categories, most_work)
    elif as_printed:
        job = _as_printed(grid, panels, features)
    else:
        type_of = _types(features, states[0] if together else None)
        job = _unknown(grid, panels, features, type_of, together, most_work)
    order = np.argsort(type_of, kind="stable")
    return Plan(job, grid, panels._replace(on=panels.on[:, order], off=panels.off[:, order]), type_of)


def _types(features: Features, states: np.ndarray | None) -> np.ndarray:
    """`[effect]`: alike effects have one number, and the rarest come first. With `states`, those must be alike too."""
    flags = features.has > 0
    if states is not None:
        flags = np.column_stack([flags, states == OFF, states == ON])
    type_of, _ = distinct_flags(flags)
    rank = np.argsort(np.argsort(np.bincount(type_of), kind="stable"))
    return rank[type_of]


@lru_cache(maxsize=16)
def stack_settings(settings: tuple[Hyperparameters, ...], effects: int, categories: int) -> Setting:
    """The settings as arrays with a leading axis. Each shared weight has degree `effects`, the asked one included."""

    def rules(name: str, degree: int) -> np.ndarray:
        priors: list[Beta | Fixed] = [getattr(setting, name) for setting in settings]
        size = degree // 2 + 1 if any(isinstance(prior, Beta) for prior in priors) else 1
        known = {prior: np.stack(prior.rule(size)) for prior in set(priors)}
        return np.stack([known[prior] for prior in priors])

    generative = settings[0].generative
    return Setting(
        base_rate=np.array([setting.base_rate.mean for setting in settings]),
        cause_strength=rules("cause_strength", effects),
        preventer_strength=rules("preventer_strength", effects),
        preventer_rate=rules("preventer_rate", categories),
        generative_strength=rules("generative_strength", effects) if generative else None,
        generative_rate=np.array([setting.generative_rate.mean for setting in settings]) if generative else None,
        cause_rate=np.array([setting.cause_rate for setting in settings]),
        alpha=np.array([1.0 if isinstance(setting.alpha, Gamma) else setting.alpha for setting in settings]),
        concentration=np.array([setting.concentration for setting in settings]),
    )


def make_panels(observations: PanelData) -> Panels:
    cause, states = observations.cause, observations.states
    options = np.stack([cause == ON, cause != OFF], axis=1)[:, : 1 + (cause == ASKED).any()]
    return Panels((states == ON).astype(float), (states == OFF).astype(float), options.astype(float))


def _points(grid: Setting, panels: Panels) -> int:
    hidden = 1 if grid.generative_strength is None else 1 + grid.generative_strength.shape[-1]
    return panels.cause.shape[1] * grid.cause_strength.shape[-1] * grid.preventer_strength.shape[-1] * hidden


def _check(work: float, most_work: float) -> None:
    if work > most_work:
        raise OutOfReachError(f"it needs {min(work, 1e300):.1e} operations, and the limit is {most_work:.0e}")


def _known(grid: Setting, panels: Panels, categories: np.ndarray, most_work: float) -> Job:
    points = _points(grid, panels) * grid.preventer_rate.shape[-1]
    size = len(categories)
    products = points * size * _OPERATIONS * _ELEMENTWISE
    _check(products, most_work)
    block = min(points, block_length(_ARRAYS * size))
    return Job(
        _KnownCategories(int(categories.max()) + 1, block), categories, _ARRAYS * size * block, products, _FIXED_STEPS
    )


@dataclass(frozen=True)
class _KnownCategories:
    categories: int
    block: int

    def __call__(self, grid: Setting, panels: Panels, category: Number) -> tuple[kernel.Beliefs, Number]:
        def one(setting: Setting) -> tuple[kernel.Beliefs, bool]:
            return kernel.known_categories(CIRCUIT, setting, panels, category, self.categories, self.block), True

        return for_each(one, grid)


def _unknown(
    grid: Setting, panels: Panels, features: Features, type_of: np.ndarray, together: bool, most_work: float
) -> Job:
    sizes = tuple(np.bincount(type_of).tolist())
    columns = 2 * grid.preventer_rate.shape[-1]
    sets = math.prod(size + 1 for size in sizes)
    points = _points(grid, panels)
    if sets * max(columns, features.has.shape[1]) > MAX_LATTICE_ENTRIES:
        raise OutOfReachError(f"{len(sizes)} kinds of effect make about 10^{math.log10(sets):.0f} sets to sum over")
    splits = [
        i for i in range(len(sizes) + 1) if sets * math.prod(size + 1 for size in sizes[i:]) <= MAX_LATTICE_ENTRIES
    ]
    split = min(splits, key=lambda i: lattice_cost(sizes, i, columns))
    # A point holds each type's polynomial, and two halves of the lattice with their derivatives.
    per_point = sum(size * (size + _ARRAYS) for size in sizes) + 4 * math.isqrt(sets)
    of_lattice = (1 + together) * lattice_cost(sizes, split, columns)
    of_points = 3 * points * (sets + _ELEMENTWISE * per_point)  # a gradient costs twice the sum itself
    _check(of_lattice + of_points, most_work)
    lattice = make_lattice(sizes, split)
    types = features._replace(has=features.has[distinct([type_of], len(type_of))[1]])
    block = min(points, block_length(per_point, least=_FEWEST_POINTS))
    entries = block * per_point + sets * (columns + len(lattice.difference))
    steps = _FIXED_STEPS + (1 + together) * len(lattice.pairs) + len(lattice.difference) + 2 * len(type_of)
    return Job(_UnknownCategories(sizes, block, together), (types, lattice), entries, of_lattice + of_points, steps)


@dataclass(frozen=True)
class _UnknownCategories:
    sizes: tuple[int, ...]
    block: int
    together: bool

    def __call__(
        self, grid: Setting, panels: Panels, arrays: tuple[Features, Lattice]
    ) -> tuple[kernel.Beliefs, Number]:
        def one(setting: Setting) -> tuple[kernel.Beliefs, Number]:
            return kernel.unknown_categories(CIRCUIT, setting, panels, *arrays, self.sizes, self.block, self.together)

        return for_each(one, grid)


def _as_printed(grid: Setting, panels: Panels, features: Features) -> Job:
    size = len(features.has)
    if size > MAX_EFFECTS_AS_PRINTED:
        raise TooLargeError(
            f"equation 3 as printed lists every partition: it takes {MAX_EFFECTS_AS_PRINTED} effects, not {size}"
        )
    points = _points(grid, panels) * grid.preventer_rate.shape[-1]
    partitions = all_partitions(size)
    at_once = min(len(partitions), block_length(_ARRAYS * size * points))
    entries = _ARRAYS * size * points * at_once + len(partitions) * size**2
    return Job(_AsPrinted(at_once, points), (features, partitions), entries, math.inf, len(partitions))


def all_partitions(size: int) -> np.ndarray:
    """`[partition, object]`, with categories numbered in order of appearance."""
    partitions = np.zeros((1, 1), int)
    for _ in range(size - 1):
        row, category = np.nonzero(np.arange(size) <= partitions.max(1, keepdims=True) + 1)
        partitions = np.c_[partitions[row], category]
    return partitions


@dataclass(frozen=True)
class _AsPrinted:
    """Each partition's own posterior, averaged with weights that have seen the features but not the effects.

    It is always compiled.
    """

    at_once: int
    block: int

    def __call__(self, grid: Setting, panels: Panels, arrays: tuple[Features, Array]) -> tuple[kernel.Beliefs, Number]:
        features, partitions = arrays
        count, size = panels.on.shape

        def one(setting: Setting) -> tuple[kernel.Beliefs, bool]:
            def given(partition: Array) -> tuple[Array, kernel.Beliefs]:
                members = membership(partition, size, panels.on)
                of_features = FeatureModel(features, setting.concentration, 1.0).by_category(members).sum()
                log_prior = log_crp(members.sum(1), setting.alpha) + of_features
                beliefs = kernel.known_categories(CIRCUIT, setting, panels, partition, size, self.block)
                pairs = jnp.broadcast_to(members.T @ members, (count, size, size))
                return jnp.full(count, log_prior), beliefs._replace(sets=pairs)

            log_priors, beliefs = lax.map(given, partitions, batch_size=self.at_once)
            weights = jax.nn.softmax(log_priors, axis=0, where=beliefs.log_evidence > log_zero(log_priors.dtype) / 2)
            means = (jnp.einsum("zp,zp...->p...", weights, x) for x in beliefs[1:])
            return kernel.Beliefs(beliefs.log_evidence.max(0), *means), True

        return for_each(one, grid)


def _in_batches(job: Job, grid: Setting, panels: Panels) -> tuple[kernel.Beliefs, np.ndarray]:
    count, settings = len(panels.on), len(grid.alpha)
    work = settings * (count * job.products / costs.PRODUCTS_PER_WORK + job.numpy_steps * costs.GRID_STEP_WORK)
    small = costs.is_small(work, costs.PANEL_COMPILES)

    def step(size: int, room: int) -> int:
        return min(size, room) if small or size > room else bucket(size, 4)

    room = block_length(job.entries / _BLOCKS_A_CALL)
    panel_step = step(count, room)
    setting_step = step(settings, max(1, room // panel_step))

    def batch(tree: Any, some: np.ndarray) -> Any:
        return jax.tree.map(lambda x: x.take(some, axis=0), tree)

    def joined(parts: list[Any], axis: int) -> Any:
        return jax.tree.map(lambda *x: np.concatenate(x, axis), *parts)

    rows = []
    for some_settings in padded_places(settings, setting_step):
        chosen = batch(grid, some_settings)
        row = [
            run(job.kernel, small, chosen, batch(panels, some), job.arrays) for some in padded_places(count, panel_step)
        ]
        rows.append((joined([beliefs for beliefs, _ in row], 1), row[0][1]))
    beliefs, in_range = joined(rows, 0)
    return jax.tree.map(lambda x: x[:settings, :count], beliefs), in_range
