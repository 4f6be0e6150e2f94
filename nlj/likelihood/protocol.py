"""What every method of inference asks of a likelihood.

A likelihood holds several data sets. A **problem** is some weights and polarities, on one of them. It has two kinds:
`Complete`, of one circuit on cells, and `Incomplete`, of nodes whose unknown values are summed out.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import jax
import numpy as np

from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import Chance, inside_box
from nlj.util.backend import Number, in_batches, is_traced, namespace, over_devices, run
from nlj.util.blocks import block_length, bucket
from nlj.util.costs import NEWTON_COMPILES, is_small
from nlj.util.operations import matmul
from nlj.util.process import one_blas_thread

Result = TypeVar("Result")

_SET_ENTRIES = 2**9
"""About what a search holds for one small data set."""
_THREADED_FEATURES = 128
"""With fewer, a matrix product is too short to repay BLAS's threads."""
_COSTLY_CURVATURE = 2**21
"""Rows × features². Past this, the curvature is most of a step's cost."""


class Curvature(Enum):
    """Which matrix of second derivatives is wanted."""

    NONE = auto()
    EXACT = auto()
    """Minus the Hessian."""
    ROUGH = auto()
    """The same, but single precision will do."""
    EVEN = auto()
    """Σ slope·slopeᵀ over the cells that have trials, whatever their counts. Its null space is the moves that change no
    observed probability."""

    def __bool__(self) -> bool:
        return self is not Curvature.NONE


class Derivatives(NamedTuple):
    value: Number
    """`[problem]`"""
    gradient: Number
    """`[weight, problem]`"""
    information: Number
    """`[weight, problem]`: the diagonal of the Gauss–Newton matrix, which is never negative."""
    curvature: Number = None
    """`[weight, weight, problem]`: minus the Hessian."""

    def plus_prior(self, weights: Chance, events: Number, misses: Number, tilt: Number = 0.0) -> "Derivatives":
        """The same, with events·log w + misses·log(1 − w) + tilt·w added for each weight."""
        xp, (p, q) = namespace(weights.p), weights
        log_q = xp.where(p < 0.5, xp.log1p(-p), xp.log(q))
        information = events / p**2 + misses / q**2
        curvature = self.curvature
        if curvature is not None:
            curvature = curvature + np.eye(len(p), dtype=p.dtype)[..., None] * information[None]
        return Derivatives(
            self.value + (events * xp.log(p) + misses * log_q + tilt * p).sum(0),
            self.gradient + events / p - misses / q + tilt,
            self.information + information,
            curvature,
        )


class Saturated(NamedTuple):
    """The model in which every cell has its own probability. Each field is `[data set]`."""

    value: Number
    """Its ℓ, which no model exceeds."""
    cells: Number
    """How many have trials."""
    lead: Number
    """The most by which it is expected to exceed the true model."""

    @classmethod
    def unknown(cls, trials: Number) -> "Saturated":
        """Rows with different gaps have no saturated model in closed form, so no fit is judged to be bad."""
        return cls(0 * trials - np.inf, 0 * trials, 0 * trials)


class Sample(NamedTuple):
    likelihood: "Likelihood"
    """In single precision."""
    share: float
    """Its ℓ estimates this share of the whole data's."""


class Ties(NamedTuple):
    """The features' weights are `shares @ weights + fixed`."""

    shares: Number
    """`[feature, weight]`: 1 where the feature has that weight."""
    fixed: Number
    """`[feature, 1]`: 0 for a feature whose weight is not fixed."""

    def by_feature(self, weights: Weights, inside: bool) -> Weights:
        """With `inside`, a weight that is fixed at 0 or 1 is just inside the box, where it has derivatives."""
        shares, fixed = (x.astype(weights.p.dtype) for x in self)
        is_fixed = shares.sum(1, keepdims=True) == 0
        own = Weights.of(inside_box(fixed) if inside else fixed)
        return Weights(*(matmul(shares, x) + is_fixed * y for x, y in zip(weights[:3], own[:3], strict=True)))

    def by_weight(self, found: Derivatives) -> Derivatives:
        """Derivatives in the features' weights, summed over each free weight's features."""
        members = self.shares.T.astype(found.gradient.dtype)
        curvature = found.curvature
        if curvature is not None:
            curvature = namespace(found.value).einsum("if,jg,fgn->ijn", members, members, curvature, optimize=True)
        return Derivatives(found.value, matmul(members, found.gradient), matmul(members, found.information), curvature)


class Likelihood(Protocol):
    """Each kind is a frozen dataclass and a pytree, so that a compiled kernel can take it as an argument."""

    if TYPE_CHECKING:  # each kind has these as fields or as properties

        @property
        def counts(self) -> Any:
            """A record of arrays that have the data sets on their last axis, among which is `guess`."""

        @property
        def ties(self) -> Ties | None: ...

        @property
        def is_mixture(self) -> bool:
            """Whether unknown values are summed out, so that it is never known to be concave."""

        @property
        def is_usually_unimodal(self) -> bool:
            """Whether a few starts that agree can be trusted."""

    @property
    def size(self) -> int:
        """The number of data sets."""

    @property
    def features(self) -> int: ...

    @property
    def cells(self) -> int: ...

    @property
    def curvature_rows(self) -> int:
        """How many outer products the curvature sums."""

    def trials(self) -> Number:
        """`[data set]`"""

    def features_per_cell(self) -> float:
        """How many are on in a typical one."""

    def value(self, weights: Weights, polarities: Number, data_sets: Number) -> Number:
        """ℓ for each column of `weights[weight, problem]` and `polarities[unknown, problem]`, 1 for generative."""

    def derivatives(
        self, weights: Weights, polarities: Number, data_sets: Number, curvature: Curvature = Curvature.EXACT
    ) -> Derivatives:
        """As `value`, for weights inside the box."""

    def saturated(self) -> Saturated: ...

    def work(self, order: int = 0) -> float:
        """The work of one problem with derivatives up to this order, in the units of `costs`."""

    def lanes(self, order: int) -> int:
        """How many problems to take together."""

    @property
    def guess(self) -> Number:
        """`[weight, data set]`: a first guess at the weights."""
        return self.counts.guess

    @property
    def is_linear(self) -> bool:
        """Whether it is the linear rival's, in which weights add."""
        return False

    @property
    def has_byte_tables(self) -> bool:
        """Whether NumPy takes one problem's derivatives from the bits as they are, quicker than XLA's CPU code can."""
        return False

    @property
    def suits_numpy(self) -> bool:
        """Whether NumPy is the quicker on a CPU, however large the job."""
        return False

    @property
    def overstates_curvature(self) -> bool:
        """Whether its curvature is that of data with nothing missing, so that it is no guide to errors."""
        return False

    @property
    def has_costly_curvature(self) -> bool:
        return self.curvature_rows * self.features**2 > _COSTLY_CURVATURE

    def value_within(self, tolerance: Number, weights: Weights, polarities: Number, data_sets: Number) -> Number:
        """`value` for many like problems, each of which may be off by about the `tolerance` if that saves time."""
        return self.value(weights, polarities, data_sets)

    def sample(self, weights: int) -> Sample | None:
        """A part of the data that is enough to place so many weights roughly. None if it would save no time."""
        return None

    def of_problems(self, by_data_set: Number, data_sets: Number) -> Number:
        """An array's entries for these problems' data sets. With one data set, it broadcasts as it is."""
        return by_data_set if self.size == 1 else by_data_set.take(data_sets, axis=-1, mode="clip")

    def is_small(self, work: float, is_one_ascent: bool = False) -> bool:
        """Whether NumPy should take Newton's steps that add up to this much work."""
        keeps_up = self.suits_numpy or (is_one_ascent and self.has_byte_tables)
        return is_small(work, NEWTON_COMPILES, numpy_keeps_up=keeps_up)

    def map(self, kernel: Callable[..., Result], small: bool, shared: Any, own: Any) -> Result:
        """`kernel(likelihood, shared, own)`, where `own` and the result have the data sets on their last axis.

        A large job runs in batches of one size, which are dealt out among the devices, or the cores.
        """
        if small or is_traced(self, own):
            with one_blas_thread if self.features < _THREADED_FEATURES else nullcontext():
                return run(kernel, True, self, shared, own)
        most = block_length(max(_SET_ENTRIES, self.cells / 4))
        devices = jax.local_device_count()
        batch = -(-min(bucket(self.size), bucket(most + 1) // 2) // devices) * devices
        on_all = over_devices(_with_counts(kernel))
        common = (replace(self, counts=None), shared)  # type: ignore[type-var]
        return in_batches(
            lambda some: on_all(common, jax.tree.map(lambda x: x.take(some, -1), (self.counts, own))), self.size, batch
        )


@cache
def _with_counts(kernel: Callable[..., Result]) -> Callable[[Any, Any], Result]:
    return lambda common, batch: kernel(replace(common[0], counts=batch[0]), common[1], batch[1])
