"""A network's answers as part of a caller's trace, so that JAX can compile, map and differentiate them.

A small tree is compiled with the caller's code. A large one would take XLA many seconds, so on a CPU the compiled code
calls back to NumPy for its values and scores, and is the same size for any network.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.elimination.engine import NOTHING, Answers, Engine
from nlj.elimination.junction_tree import LOGARITHMS
from nlj.elimination.primitives import Primitives
from nlj.elimination.propagation import Parameters, Propagation
from nlj.elimination.reduction import Pattern
from nlj.elimination.tree_plan import TreePlan, plan_of
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import box, with_true_zeros
from nlj.model.cases import UNKNOWN, Cases
from nlj.util.backend import Number, namespace, put
from nlj.util.devices import on_cpu
from nlj.util.operations import matmul

_MOST_COMPILED = 32
"""Cliques and tables. XLA takes about a second for so many."""
_MOST_LOGIT = 600
"""A larger one's complement would underflow."""


class TracedCases(NamedTuple):
    cases: Cases
    """Its arrays may be traced."""
    examples: Cases
    """Plain cases, among which each variable is known, set and present in every way that it may be there."""


class Tracing(NamedTuple):
    """A network whose `leaf` may be traced."""

    net: Primitives
    leaf: Number
    """Its weights, or their logits."""
    is_logits: bool = False
    always_compiles: bool = False
    """For a caller that maps many weights over few cases, which NumPy would take one at a time."""

    def plan(self, examples: Cases, asked: np.ndarray = NOTHING) -> TreePlan:
        net = self.net
        pattern = Pattern.of(net.levels.with_any_state(net.lowered(examples)), net.flags(net.variable_of[asked]))
        return plan_of(net, pattern, examples.size)

    def _kernels(self, examples: Cases, asked: np.ndarray = NOTHING) -> "_Kernels":
        plan = self.plan(examples, asked)
        is_small = plan.is_feasible and len(plan.cliques) + len(plan.factors.tables) <= _MOST_COMPILED
        calls_back = not (is_small or self.always_compiles) and on_cpu()
        if not calls_back or not len(asked):
            plan.check_feasible()
        return _kernels(plan, self.is_logits, calls_back, tuple(asked.tolist()))

    def log_prob(self, traced: TracedCases) -> Array:
        """`[case]`"""
        return self._kernels(traced.examples).log_prob(jnp.asarray(self.leaf), traced.cases)

    def marginals(self, traced: TracedCases, asked: np.ndarray) -> Answers:
        """Their derivatives are those of P(variable, findings) / P(findings)."""
        kernel = self._kernels(traced.examples, asked).answers

        def ratios(leaf: Array, cases: Cases) -> Answers:
            joint = TracedCases(_with_each_present(cases, asked), _with_each_present(traced.examples, asked))
            logs = self._replace(leaf=leaf).log_prob(joint).reshape(1 + len(asked), -1)
            is_open = (cases.values[asked] == UNKNOWN) & (logs[1:] > -np.inf)
            return Answers(logs[0], jnp.exp(jnp.where(is_open, logs[1:], 0) - jnp.where(is_open, logs[:1], 0)))

        def with_derivative(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Answers, Answers]:
            leaf, cases = primals
            inside = leaf if self.is_logits else _inside(leaf)
            return answers(*primals), jax.jvp(lambda at: ratios(at, cases), (inside,), tangents[:1])[1]

        answers: Any = jax.custom_jvp(kernel)
        answers.defjvp(with_derivative)
        return answers(jnp.asarray(self.leaf), traced.cases)


def _with_each_present(cases: Cases, asked: np.ndarray) -> Cases:
    """The cases, and then a copy for each asked variable in which it is present, unless it was known."""
    xp = namespace(*cases)
    values, is_set = (xp.tile(field, (1, 1 + len(asked))) for field in cases)
    places = asked[:, None], np.arange(cases.size, values.shape[1]).reshape(len(asked), -1)
    return Cases(put(values, places, xp.where(values[places] == UNKNOWN, 1, values[places])), is_set)


def _inside(weights: Number) -> Number:
    """The log of 0 has no derivative, so that at a weight of 0 or 1 is taken just inside."""
    least, most = box(weights.dtype)
    return weights + (weights == 0) * least - (weights == 1) * (1 - most)


class _Kernels:
    """Each takes the leaf and the cases."""

    def __init__(self, plan: TreePlan, is_logits: bool, calls_back: bool, asked: tuple[int, ...]) -> None:
        self._plan, self._net = plan, plan.reduction.net
        self._is_logits = is_logits
        self._asked = np.array(asked, np.intp)
        self.answers = jax.jit(partial(self._called_back, False) if calls_back else self._compiled)
        self._compiled_log_prob = self._differentiable(self._compiled, self._compiled_derivative)
        self._scores: Any = jax.custom_jvp(partial(self._called_back, True))
        self._scores.defjvp(self._derivative_of_scores)
        by_callback = self._differentiable(self.answers, self._derivative_by_scores)
        self.log_prob = by_callback if calls_back else self._compiled_log_prob

    @staticmethod
    def _differentiable(answers: Callable[..., Answers], with_derivative: Callable[..., Any]) -> Callable[..., Array]:
        log_prob: Any = jax.custom_jvp(lambda leaf, cases: answers(leaf, cases).log_prob)
        log_prob.defjvp(with_derivative)
        return jax.jit(log_prob)

    def _weights(self, leaf: Number) -> Weights:
        return Weights.of_logits(leaf) if self._is_logits else Weights.of(leaf)

    def _compiled(self, leaf: Array, cases: Cases) -> Answers:
        kinds, asked = self._plan.reduction, self._asked
        values, is_set = (jnp.asarray(field)[kinds.used] for field in self._net.lowered(cases))
        propagation = Propagation(self._plan, Parameters(self._net, self._weights(leaf)), LOGARITHMS)
        rows = kinds.rows_of_marginals(asked)
        found = (propagation.marginals if (rows >= 0).any() else propagation.log_prob)(values, is_set)
        marginals = (
            jnp.zeros((len(asked), cases.size), leaf.dtype) if found.marginals is None else found.marginals[rows]
        )
        given = cases.values[asked]
        return Answers(
            with_true_zeros(found.log_prob), jnp.where(given == UNKNOWN, marginals, given).astype(leaf.dtype)
        )

    def _compiled_derivative(self, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        leaf, cases = primals
        inside = leaf if self._is_logits else _inside(leaf)
        value, derivative = jax.jvp(lambda at: self._compiled(at, cases).log_prob, (inside,), tangents[:1])
        return value if self._is_logits else self._compiled_log_prob(*primals), derivative

    def _derivative_by_scores(self, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        log_prob, scores = self._scores(*primals)
        return log_prob, matmul(tangents[0], scores)

    def _derivative_of_scores(self, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Answers, Answers]:
        """A second derivative compiles the tree after all."""
        leaf, cases = primals

        def scored(at: Array) -> Answers:
            return Answers(self._compiled_log_prob(at, cases), jax.jacfwd(self._compiled_log_prob)(at, cases).T)

        return jax.jvp(scored, (leaf,), tangents[:1])

    def _called_back(self, wants_scores: bool, leaf: Array, cases: Cases) -> Answers:
        shapes = (cases.size,), (len(leaf) if wants_scores else len(self._asked), cases.size)
        like = Answers(*(jax.ShapeDtypeStruct(shape, leaf.dtype) for shape in shapes))  # type: ignore[arg-type]
        return jax.pure_callback(partial(self._mapped, wants_scores), like, leaf, *cases, vmap_method="expand_dims")

    def _mapped(self, wants_scores: bool, leaf: Number, values: Number, is_set: Number) -> Answers:
        """In NumPy, over any leading axes of `vmap`. Cases that share their weights are one batch."""
        leaf, values, is_set = map(np.asarray, (leaf, values, is_set))
        batch = np.broadcast_shapes(leaf.shape[:-1], values.shape[:-2], is_set.shape[:-2])
        size, (variables, cases) = math.prod(batch), values.shape[-2:]
        fields = [
            np.broadcast_to(x, (*batch, variables, cases)).reshape(size, variables, cases) for x in (values, is_set)
        ]
        own = np.broadcast_to(np.arange(math.prod(leaf.shape[:-1])).reshape(leaf.shape[:-1]), batch).ravel()
        rows = leaf.shape[-1] if wants_scores else len(self._asked)
        log_prob, by_row = np.empty((size, cases), leaf.dtype), np.empty((size, rows, cases), leaf.dtype)
        for place, weights in enumerate(leaf.reshape(-1, leaf.shape[-1]).astype(float)):
            some = np.flatnonzero(own == place)
            with np.errstate(all="ignore"):
                found = self._in_numpy(wants_scores, weights, Cases(*(np.hstack(list(x[some])) for x in fields)))
            log_prob[some] = found.log_prob.reshape(len(some), cases)
            by_row[some] = found.marginals.reshape(rows, len(some), cases).swapaxes(0, 1)
        return Answers(log_prob.reshape(*batch, cases), by_row.reshape(*batch, rows, cases))

    def _in_numpy(self, wants_scores: bool, leaf: np.ndarray, cases: Cases) -> Answers:
        def engine(weights: Weights) -> Engine:
            return Engine(self._net, weights, may_compile=False)

        if not wants_scores:
            return engine(self._weights(leaf)).answer(cases, self._asked)
        inside = leaf.clip(-_MOST_LOGIT, _MOST_LOGIT) if self._is_logits else _inside(leaf)
        weights = self._weights(inside)
        log_prob, scores = engine(weights).scores(cases)
        if (inside != leaf).any():
            log_prob = engine(self._weights(leaf)).answer(cases, NOTHING).log_prob
        scores *= (weights.p if self._is_logits else 1 / weights.q)[:, None]  # from θ
        return Answers(log_prob, np.where(log_prob > -np.inf, scores, 0))


_kernels = lru_cache(maxsize=16)(_Kernels)
