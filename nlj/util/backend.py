"""Where a kernel runs. A kernel is written once, for NumPy's arrays and JAX's alike.

A small job runs in NumPy, with nothing to compile. A large one is compiled whole, loops included, for JAX's devices.
`costs.is_small` tells which a job is.
In a batch, the problems lie along the last axis of every array.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial, reduce
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from nlj.util.blocks import padded_places
from nlj.util.devices import cores, on_cpu
from nlj.util.errors import TooLargeError
from nlj.util.process import one_blas_thread, recycle_temporaries
from nlj.util.progress import tracked

Number: TypeAlias = Any
"""Anything that adds and multiplies: an array of NumPy's or JAX's, or a `Scaled` one."""
State = TypeVar("State")

_HOST_TYPES = {np.ndarray, np.bool_, int, float}
_UNROLLED = 8
_DEVICE_THREADS = 4
"""Calls in flight on an accelerator, each with its own memory."""


def namespace(*numbers: Number) -> ModuleType:
    """JAX's NumPy if any of these is JAX's."""
    for number in numbers:
        if type(number) is not np.ndarray and isinstance(number, Array):  # the second test is slow
            return jnp
    return np


def is_traced(*trees: Any) -> bool:
    kinds = set(map(type, jax.tree.leaves(trees))) - _HOST_TYPES
    return bool(kinds) and any(issubclass(kind, jax.core.Tracer) for kind in kinds)


@contextmanager
def on_device() -> Iterator[None]:
    """A context for JAX's share of a public call: float64, and an error that a user can act on if memory runs out."""
    try:
        with jax.enable_x64(True):
            yield
    except MemoryError as error:  # a GPU's result asks for its room on the host first
        raise TooLargeError(f"this machine has too little memory for this job: {error}") from None
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "out of memory" not in str(error).lower():
            raise
        cause = str(error).splitlines()[0]
        raise TooLargeError(
            f"the {jax.default_backend().upper()} has too little memory for this job: {cause}"
        ) from None


def run(kernel: Callable[..., State], small: bool, *arguments: Any) -> State:
    """`kernel(*arguments)` as NumPy's arrays; or as part of the caller's own trace, if the arguments are traced."""
    if is_traced(arguments):
        return kernel(*jax.tree.map(jnp.asarray, arguments))
    if small:
        recycle_temporaries()
        with np.errstate(all="ignore"):  # kernels mask what they cannot compute, and JAX would not warn either
            return kernel(*arguments)
    with jax.core.eval_context(), on_device():
        return jax.device_get(compiled(kernel)(*arguments))


@lru_cache(maxsize=64)
def compiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(kernel)


@lru_cache(maxsize=64)
def over_devices(kernel: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`kernel(shared, batch)`, compiled, with the batch dealt out among this machine's devices."""
    if len(devices := jax.local_devices()) == 1:
        return jax.jit(kernel)

    def last_axis_first(shared: Any, batch: Any) -> Any:
        return jax.tree.map(jnp.transpose, kernel(shared, jax.tree.map(jnp.transpose, batch)))

    mesh = Mesh(np.array(devices), "batch")
    dealt = PartitionSpec("batch")
    sharded = jax.shard_map(
        last_axis_first, mesh=mesh, in_specs=(PartitionSpec(), dealt), out_specs=dealt, check_vma=False
    )
    return jax.jit(
        lambda shared, batch: jax.tree.map(jnp.transpose, sharded(shared, jax.tree.map(jnp.transpose, batch)))
    )


def in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Each item's result, on the host. XLA keeps a loop over small arrays on one core, so calls share the cores."""

    device = jax.default_device.value

    def one(item: Any) -> Any:
        with on_device(), jax.default_device(device):  # both settings are each thread's own
            return jax.device_get(function(item))

    if len(items) <= 1:
        return list(map(one, items))
    with ThreadPoolExecutor(cores() if on_cpu() else _DEVICE_THREADS) as pool:
        return list(tracked(pool.map(one, items), "Computing", len(items)))


def in_host_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Each item's result from a NumPy kernel, with the cores shared among them."""
    if len(items) == 1:
        return [run(function, True, items[0])]
    with one_blas_thread, ThreadPoolExecutor(cores()) as pool:
        return list(tracked(pool.map(partial(run, function, True), items), "Computing", len(items)))


def total(term: Callable[[Any], State], items: Any) -> State:
    """The sum of `term(item)` along the items' first axis. NumPy's terms share the cores, and are added in order."""
    leaves, shape = jax.tree.flatten(items)

    def add(left: State, right: State) -> State:
        return jax.tree.map(operator.add, left, right)

    if namespace(*leaves) is jnp:
        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, jax.tree.map(lambda leaf: leaf[0], items)))
        return lax.scan(lambda sums, item: (add(sums, term(item)), None), zero, items)[0]

    return reduce(add, in_host_threads(term, [jax.tree.unflatten(shape, item) for item in zip(*leaves, strict=True)]))


def in_batches(function: Callable[[np.ndarray], State], size: int, batch: int, axis: int = -1) -> State:
    """`function(places)` for all of `range(size)`, joined. The last batch is filled out, for one compiled shape."""
    parts = in_threads(function, padded_places(size, batch))
    return jax.tree.map(lambda *blocks: np.split(np.concatenate(blocks, axis), [size], axis)[0], *parts)


def while_loop(going: Callable[[State], Number], step: Callable[[State], State], state: State) -> State:
    if is_traced(state):
        return lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def scan(
    step: Callable[[State, Any], tuple[State, Any]],
    state: State,
    items: Any,
    reverse: bool = False,
    light: bool = False,
) -> Any:
    """As `lax.scan`. A few `light` steps are unrolled, so that XLA can fuse them."""
    leaves, shape = jax.tree.flatten(items)
    if namespace(*leaves, *jax.tree.leaves(state)) is jnp:
        return lax.scan(step, state, items, reverse=reverse, unroll=light and len(leaves[0]) <= _UNROLLED)
    order = slice(None, None, -1 if reverse else 1)
    outputs = []
    for item in zip(*(leaf[order] for leaf in leaves), strict=True):
        state, output = step(state, jax.tree.unflatten(shape, item))
        outputs.append(output)
    has_outputs = bool(outputs) and outputs[0] is not None
    return state, jax.tree.map(lambda *rows: np.array(rows), *outputs[order]) if has_outputs else None


def either(condition: Number, if_true: Callable[[], State], if_false: Callable[[], State]) -> State:
    if is_traced(condition):
        return lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def choose(mask: Number, if_true: State, if_false: State) -> State:
    """`where` over two records of a batch, by `mask[problem]`."""
    if not is_traced(mask) and mask.all():
        return if_true
    xp = namespace(mask)
    return jax.tree.map(lambda a, b: xp.where(mask.reshape(*[1] * (a.ndim - 1), -1), a, b), if_true, if_false)


def nan_where(mask: Number, values: Number) -> Number:
    """`values`, with NaN where `mask` is true. `jax.debug_nans` sees no NaN unless the result has one."""
    return np.where(mask, np.nan, values) if namespace(mask, values) is np else _nan_where(mask, values)


@jax.jit
def _nan_where(mask: Array, values: Array) -> Array:
    return jnp.where(mask, np.nan, values)


def uniforms(xp: ModuleType, seed: Number, batch: Number, shape: tuple[int, ...]) -> Number:
    """Uniform numbers inside (0, 1), in float32. Each library has its own stream for a seed and a batch."""
    if xp is np:
        return np.random.default_rng([int(seed), int(batch)]).random(shape, np.float32) + np.float32(2**-25)
    return jax.random.uniform(jax.random.fold_in(jax.random.key(seed), batch), shape, jnp.float32) + 2**-24


def put(array: Number, place: Any, values: Number) -> Number:
    """`array` with `values` at `place`. NumPy's is changed in place."""
    if isinstance(array, np.ndarray):
        array[place] = values
        return array
    return array.at[place].set(values, mode="drop")


def work_through(
    wanted: Number,
    begin: Callable[[Number], Any],
    step: Callable[[Any, Number], Any],
    finish: Callable[[Any], State],
    results: State,
    lanes: int,
) -> State:
    """Iterate many problems, each until its own state is `done`, about `lanes` of them at a time.

    A lane that has finished takes the next problem in the queue, so none waits for the slowest.

    Args:
        wanted: `[problem]`: which to solve.
        begin: the first states of the problems with these numbers.
        step: the next states, from the states and their problems' numbers.
        finish: the results of some states: a record like `results`.
        results: a record with the problems along each field's last axis. Those that are not wanted stay as they are.
    """
    through = _through_on_host if namespace(wanted, *jax.tree.leaves(results)) is np else _through_on_device
    return through(wanted, begin, step, finish, results, lanes)


def _through_on_host(wanted: Number, begin: Any, step: Any, finish: Any, results: State, lanes: int) -> State:
    """The batch shrinks as problems finish, and is filled up when half of its lanes are free."""
    waiting = np.flatnonzero(wanted)
    problems, state = waiting[:0], None
    while len(problems) or len(waiting):
        if len(waiting) and len(problems) <= lanes // 2:
            new, waiting = np.split(waiting, [lanes - len(problems)])
            begun = begin(new)
            state = jax.tree.map(lambda *both: np.concatenate(both, -1), state, begun) if len(problems) else begun
            problems = np.concatenate([problems, new])
        state = step(state, problems)
        if state.done.any():
            for field, found in zip(jax.tree.leaves(results), jax.tree.leaves(finish(state)), strict=True):
                field[..., problems[state.done]] = found[..., state.done]
            going = np.flatnonzero(~state.done)
            state, problems = jax.tree.map(lambda x, going=going: x.take(going, -1), (state, problems))
    return results


class _Lanes(NamedTuple):
    state: Any
    problems: Array
    """`[lane]`: its problem's number, or one past the last if it is free."""
    taken: Array
    """How many problems have left the queue."""
    results: Any
    """With the problems along the first axis, where XLA scatters quickest."""


def _through_on_device(wanted: Number, begin: Any, step: Any, finish: Any, results: State, lanes: int) -> State:
    """The batch keeps its shape, and a free lane is filled at once."""
    idle = len(wanted)
    (queue,) = jnp.nonzero(wanted, size=idle + 1, fill_value=idle)
    total = wanted.sum()

    def advance(before: _Lanes) -> _Lanes:
        is_free = before.problems == idle
        next_in_queue = queue[jnp.minimum(before.taken + is_free.cumsum() - 1, idle)]
        problems = jnp.where(is_free, next_in_queue, before.problems)
        real = jnp.minimum(problems, idle - 1)
        state = step(choose(is_free, begin(real), before.state), real)
        finished = jnp.where(state.done, problems, idle)
        filled = jax.tree.map(lambda field, found: put(field, finished, found.T), before.results, finish(state))
        return _Lanes(state, jnp.where(state.done, idle, problems), before.taken + is_free.sum(), filled)

    all_free = jnp.full(min(lanes, idle), idle, queue.dtype)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(begin, all_free))
    first = _Lanes(blank, all_free, jnp.zeros_like(total), jax.tree.map(jnp.transpose, results))
    last = lax.while_loop(lambda now: (now.taken < total) | (now.problems < idle).any(), advance, first)
    return jax.tree.map(jnp.transpose, last.results)
