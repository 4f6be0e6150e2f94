"""Maximum likelihood by Optax on mini-batches, for millions of rows and thousands of causes."""

import logging
import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import ArrayLike
from scipy import sparse

from nlj.likelihood.circuits import Weights
from nlj.likelihood.complete import Complete, Counts
from nlj.likelihood.gates import Gate, with_true_zeros
from nlj.likelihood.protocol import Curvature, Derivatives
from nlj.model.circuits import Circuit
from nlj.model.lowering import features_on, layout_of
from nlj.model.structure import Structure
from nlj.util.backend import Number, on_device
from nlj.util.blocks import block_length, bucket, split
from nlj.util.errors import ConvergenceError, InputError
from nlj.util.progress import progress_bar

logger = logging.getLogger(__name__)

_EDGE = 1e-9
_ADAM = optax.scale_by_adam(b2=0.99, eps=1e-12)
_LEAST_STEPS = 300
"""The first round takes at least so many steps."""
_FIRST_RATE, _GENTLER = 0.03, 0.6
"""The learning rate that the first round starts with, and the factor on it for each later one."""
_OFF_FACES = 1e-3
_LEAST_VARIANCE = 1e-4
"""Added to w·(1 − w) in the size of a step, so that a weight can leave a face."""
_SPARSE_CAUSES, _SPARSE_SHARE = 32, 1 / 8
"""An array with more causes than this, and fewer 1s, is quicker as a sparse matrix."""
_PART_ENTRIES = 2**22
"""So many entries of the input are converted or checked at once."""
_LEAST_BATCH = 16
MAX_GAP = 0.05
"""The log-likelihood still to be gained for each weight: a tenth of what chance alone would leave."""


class _Batch(NamedTuple):
    features: Number
    """`[place, row]`: the features that may be on, in the chain's order."""
    on: Number
    y: Number
    real: Number
    """`[row]`: false for padding."""


def fit_minibatch(
    start: Circuit,
    x: Any,
    y: ArrayLike,
    *,
    batch_size: int = 4096,
    max_epochs: int = 200,
    seed: int = 0,
    progress: bool = True,
) -> Circuit:
    """`start` with the weights that Adam finds, projected onto [0, 1]. Memory is that of the data and one batch.

    Rounds of training, each longer and gentler than the last, go on until the full data's gradient shows that what is
    left to gain is well under the weights' sampling error.

    Args:
        start: the structure, and weights to start from.
        x: `[row, cause]` of 0s and 1s: an array, or a SciPy sparse matrix, whose cost is that of its 1s.
        y: each row's effect, 0 or 1.

    Raises:
        ConvergenceError: after `max_epochs`.
    """
    x, effects = _checked(start, x, y)
    if batch_size < 1 or max_epochs < 1:
        raise InputError("batch_size and max_epochs must be at least 1")
    rng = np.random.default_rng(seed)
    batches = _Batches(start.structure, x, effects, batch_size)
    weights = np.asarray(start.weights, float).clip(_OFF_FACES, 1 - _OFF_FACES)
    epochs = -(-_LEAST_STEPS // batches.count)
    most = max_epochs * epochs
    rate, spent = _FIRST_RATE, 0
    with on_device():
        _gap(weights, batches)  # it refuses a row that the circuit cannot produce
        while True:
            weights = _trained(weights, batches, epochs, rate, rng, progress)
            spent += epochs
            if (gap := _gap(weights, batches)) < MAX_GAP:
                return start.with_weights(np.where(weights <= _EDGE, 0, np.where(weights >= 1 - _EDGE, 1, weights)))
            if spent >= most:
                raise ConvergenceError(
                    f"after {spent} epochs, each weight could still gain {gap:.2g} in log-likelihood"
                )
            logger.info("After %d epochs each weight could still gain %.2g: training on.", spent, gap)
            epochs = min(2 * epochs, most - spent)
            rate *= _GENTLER


def _trained(
    weights: Number, batches: "_Batches", epochs: int, rate: float, rng: np.random.Generator, progress: bool
) -> np.ndarray:
    """After one round of Adam (Kingma & Ba 2015), whose rate falls to 0 along a parabola."""
    steps = epochs * batches.count
    shuffled = (batch for _ in range(epochs) for batch in batches(rng.permutation(len(batches.y))))
    moments = _ADAM.init(weights)
    with progress_bar("Fitting", steps, progress) as bar:
        for step, batch in enumerate(shuffled):
            own_rate = np.float64(rate * (1 - step / steps) ** 2)
            weights, moments, _ = _step(batches.structure, weights, moments, batch, own_rate)
            bar.update()
    return np.asarray(weights)


def _checked(start: Circuit, x: Any, y: ArrayLike) -> tuple[Any, np.ndarray]:
    x = sparse.csr_array(x) if sparse.issparse(x) else np.asarray(x)
    effects = np.asarray(y)
    if x.ndim != 2 or x.shape[1] != len(start.causes) or effects.shape != x.shape[:1] or not len(effects):
        raise InputError(
            f"x must be rows by {len(start.causes)} causes and y one effect a row, not {x.shape} and {effects.shape}"
        )
    if sparse.issparse(x) and not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    for name, values in (("x", x.data if sparse.issparse(x) else x), ("y", effects)):
        for part in split(values, block_length(math.prod(values.shape[1:]), _PART_ENTRIES)):
            if (wrong := (part != 0) & (part != 1)).any():
                raise InputError(f"{name} must hold 0s and 1s, not {part[wrong][0].item()!r}")
    if not start.structure.size:
        raise InputError("the circuit has no weights to fit")
    return x, effects != 0


class _Batches:
    def __init__(self, structure: Structure, x: Any, y: np.ndarray, size: int) -> None:
        self.structure, self.x, self.y = structure, x, y
        literals = structure.literals()
        # A plain chain whose features each need their causes present, or need none, is as sparse as its input.
        plain = structure.tree is None and not structure.absent.any()
        is_wide = x.shape[1] > _SPARSE_CAUSES
        if plain and is_wide and not sparse.issparse(x) and np.count_nonzero(x) < _SPARSE_SHARE * x.size:
            parts = split(x, block_length(x.shape[1], _PART_ENTRIES))
            self.x = sparse.vstack([sparse.csr_array(part != 0) for part in parts], format="csr")
        self.sparse = plain and sparse.issparse(self.x)
        self.sizes = np.array([len(row) for row in literals])
        """`[feature]`: how many causes it needs."""
        if self.sparse:
            causes = np.array([number - 1 for row in literals for number in row], int)
            features = np.repeat(np.arange(structure.size), self.sizes)
            ones = np.ones(len(causes), np.int32)
            self.needs = sparse.csr_array((ones, (causes, features)), (x.shape[1], structure.size))
        else:
            size = min(size, block_length(max(structure.size, x.shape[1]) / 4, least=_LEAST_BATCH))
        self.size = min(size, len(y))
        self.count = -(-len(y) // self.size)

    def __call__(self, order: np.ndarray) -> Iterator[_Batch]:
        for some in split(order, self.size):
            rows = np.resize(some, self.size)
            x = self.x[rows]
            real = np.arange(self.size) < len(some)
            if self.sparse:
                yield _Batch(*self._lists(x), self.y[rows], real)
            else:
                yield _Batch(None, (x.toarray() if sparse.issparse(x) else x) != 0, self.y[rows], real)

    def _lists(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """`[place, row]`: each row's features that are on, and whether the place is filled."""
        met = x.astype(np.int32) @ self.needs
        met.data = (met.data == self.sizes[met.indices]).astype(np.int32)
        every_row = np.ones((self.size, 1), np.int32)
        always_on = (self.sizes == 0)[None].astype(np.int32)
        met += sparse.csr_array(every_row) @ sparse.csr_array(always_on)
        met.eliminate_zeros()
        met.sort_indices()
        lengths = np.diff(met.indptr)
        on = np.arange(bucket(max(int(lengths.max()), 4), 2)) < lengths[:, None]
        features = np.zeros(on.shape, np.int32)
        features[on] = met.indices
        return features.T, on.T


def _derivatives(structure: Structure, weights: Array, batch: _Batch) -> Derivatives:
    """Summed over the rows, with no curvature."""
    counts = [(batch.real & outcome).astype(weights.dtype) for outcome in (batch.y, ~batch.y)]
    if batch.features is None:
        on = features_on(structure, batch.on)[..., None].astype(weights.dtype)
        likelihood = Complete(layout_of(structure), on, Counts(*(x[None, :, None] for x in counts)))
        found = likelihood.derivatives(
            Weights.of(weights[:, None]), jnp.zeros((0, 1)), jnp.zeros(1, int), Curvature.NONE
        )
        return Derivatives(found.value[0], found.gradient[:, 0], found.information[:, 0])
    # Each sparse row is a short chain of its own, of the gates that are on in it.
    likelihood = Complete.of_chains(batch.on[:, None].astype(weights.dtype), *(x[None] for x in counts))
    generative = jnp.asarray(structure.gate == Gate.OR, weights.dtype)[batch.features]
    rows = jnp.arange(len(batch.y))
    found = likelihood.derivatives(Weights.of(weights[batch.features]), generative, rows, Curvature.NONE)
    return Derivatives(found.value.sum(), *(jnp.zeros(structure.size).at[batch.features].add(x) for x in found[1:3]))


@partial(jax.jit, static_argnums=0)
def _step(structure: Structure, weights: Array, moments: Any, batch: _Batch, rate: Array) -> tuple[Any, ...]:
    """The next weights and moments of Adam; and the batch's derivatives at these."""
    at = _derivatives(structure, weights, batch)
    updates, moments = _ADAM.update(at.gradient, moments)
    # Near 0 and 1 the likelihood is steep, and a weight's sampling error small: steps shrink with its square root.
    scale = 2 * jnp.sqrt(weights * (1 - weights) + _LEAST_VARIANCE)
    return (weights + rate * scale * updates).clip(_EDGE, 1 - _EDGE), moments, at


def _gap(weights: np.ndarray, batches: _Batches) -> float:
    """The mean over the weights of what each one's own Newton step would gain, on the full data."""
    structure = batches.structure
    gradient, information = total = np.zeros((2, structure.size))
    moments = _ADAM.init(weights)
    for number, batch in enumerate(batches(np.arange(len(batches.y)))):
        at = jax.device_get(_step(structure, weights, moments, batch, np.float64(0))[2])
        if with_true_zeros(at.value) == -np.inf:
            rows = slice(number * batches.size, (number + 1) * batches.size)
            x = batches.x[rows].toarray() if sparse.issparse(batches.x) else batches.x[rows]
            if (logs := Circuit(structure, weights).log_prob(x, batches.y[rows])).min() == -np.inf:
                raise InputError(f"the circuit cannot produce row {rows.start + logs.argmin()}: add a background, 1 +")
        total += [at.gradient, at.information]
    move = np.clip(weights + gradient / np.maximum(information, 1e-12), 0, 1) - weights
    return float((gradient * move - information * move**2 / 2).mean())
