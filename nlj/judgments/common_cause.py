"""Fit the background's hyperparameters to judgments of one variable given others, by least squares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from nlj.background.exact import make_panels, stack_settings
from nlj.background.hyperparameters import CIRCUIT, WEIGHTS, Gamma, Hyperparameters, encode_features
from nlj.background.model import Background
from nlj.data.columns import suggestion
from nlj.data.distinct import distinct
from nlj.data.panels import ASKED, Objects, Observations, column_states
from nlj.data.table import Data, Marks, Table
from nlj.display import as_html
from nlj.errors import ConvergenceError, InputError
from nlj.inference.newton import least_squares
from nlj.kernels.backend import Number, namespace, on_device
from nlj.kernels.panel import Panel, Setting, known_categories, unknown_categories
from nlj.kernels.partitions import make_lattice
from nlj.kernels.quadrature import traced_gauss_beta
from nlj.model.priors import Beta, Fixed
from nlj.values import fold

MAX_EFFECTS = 20
_TOLERANCE = 1e-4
"""Of the mean square error, on a scale of 100."""
_REACH = 8.0
"""Parameters stay within this of 0 on the log or logit scale: the best fit is often a limit, such as a fixed weight."""


@dataclass(frozen=True)
class BackgroundFit:
    """The result of `fit_background`. Errors are root mean squares, in the ratings' own units."""

    background: Background
    queries: pd.DataFrame
    """Each distinct question, with its `count` of ratings, their mean `rating` and the `predicted` one."""
    error: float
    held_out_error: float
    """Of each rating, predicted by a fit that has not seen its participant."""
    held_out_mean_error: float
    """Of each question's mean rating among the participants that a fit has not seen."""

    def _repr_html_(self) -> str:
        return as_html(f"{self.background}\nerror {self.error:.4g}, held out {self.held_out_error:.4g}", self.queries)


class _Shape(NamedTuple):
    """What is compiled: the model's form, and which hyperparameters are free."""

    start: Hyperparameters
    free: tuple[str, ...]
    shared: bool


def fit_background(
    start: Background,
    data: Data,
    *,
    cause: str,
    effects: Sequence[str],
    free: Sequence[str] | None = None,
    scale: float = 100,
    folds: int = 5,
    seed: int = 0,
    na: Marks = None,
) -> BackgroundFit:
    """The hyperparameters whose exact probabilities are nearest to people's ratings, by least squares.

    Args:
        start: the model and its starting values. A prior's two parameters are fitted; a number is fitted as a number.
        data: one judgment a row: `participant`, `query` (the variable that was judged), `rating`, and a column for the
            cause and for each effect, 0 or 1 where it was given and else empty.
        free: the hyperparameters to fit; by default all that bear on the answers, but for those fixed at 0 or 1.
        scale: the rating that means certainty.
        folds: participants are split at random into this many groups, each held out once.
        na: the marks of a missing value, as in `evidence`.
    """
    if len(start.settings) > 1 or start.as_printed or isinstance(start.settings[0].alpha, Gamma):
        raise InputError("fitting starts from one setting, with a number for alpha and without as_printed")
    if not 1 <= len(effects) <= MAX_EFFECTS:
        raise InputError(f"fitting takes from 1 to {MAX_EFFECTS} effects, not {len(effects)}")
    shape = _Shape(start.settings[0], _free(start, free), start.shared)
    table = Table.read(data, ["participant", "query", "rating", cause, *effects], na)
    table = table.complete(["participant", "query", "rating"])
    states, target, ratings = _judgments(table, [cause, *effects], scale)
    person, people = table["participant"].levels
    if not 2 <= folds <= len(people):
        raise InputError(f"folds must be from 2 to the number of participants, {len(people)}, not {folds}")
    fold_of = np.random.default_rng(seed).permutation(len(people))[person] % folds
    query, examples = distinct([target, *states.T], len(table))
    place = fold_of * len(examples) + query
    counts, sums = (np.bincount(place, x, folds * len(examples)).reshape(folds, -1) for x in (None, ratings))
    # Fit 0 sees everyone, and fit i + 1 all but fold i.
    seen_counts, seen_sums = (x.sum(0) - np.pad(x, ((1, 0), (0, 0))) for x in (counts, sums))

    asked = Observations(Objects(list(effects), {}, {}, None), states[examples, 1:], states[examples, 0])
    start.infer(*(np.array([0, 1, None])[x] for x in (asked.cause, asked.states)))  # refuses what is impossible
    with on_device():
        means = seen_sums / np.maximum(seen_counts, 1) / scale
        shares = seen_counts / seen_counts.sum(1, keepdims=True)
        values, predicted, settled = _fit(shape, make_panels(asked), target[examples], means, shares)
    if not settled.all():
        raise ConvergenceError("the least-squares fit has not settled: start from other values, or free fewer of them")
    predicted = predicted * scale

    def rms(residuals: np.ndarray, weights: np.ndarray | None = None) -> float:
        return float(np.sqrt(np.average(residuals**2, weights=weights)))

    queries = table.frame.iloc[examples][[table[name].series.name for name in ("query", cause, *effects)]]
    return BackgroundFit(
        replace(start, **{name: _as_given(getattr(shape.start, name), value) for name, value in values.items()}),
        queries.reset_index(drop=True).assign(count=seen_counts[0], rating=means[0] * scale, predicted=predicted[0]),
        rms(predicted[0, query] - ratings),
        rms(predicted[1 + fold_of, query] - ratings),
        rms(predicted[1:] - sums / np.maximum(counts, 1), counts),
    )


def _free(start: Background, names: Sequence[str] | None) -> tuple[str, ...]:
    setting = start.settings[0]
    usable = [*WEIGHTS[: 6 if start.generative else 4], "cause_rate", *["alpha"] * (not start.shared)]
    at_an_end = [name for name in usable if name != "alpha" and getattr(setting, name) in (Fixed(0), Fixed(1), 0, 1)]
    for name in names or []:
        if name not in usable:
            raise InputError(f"{name!r} cannot be fitted in this model: {suggestion(name, usable, 'choices')}")
        if name in at_an_end:
            raise InputError(f"to be fitted, {name} must start inside 0 to 1")
    if not (free := tuple(name for name in usable if name not in at_an_end and (names is None or name in names))):
        raise InputError("there is no hyperparameter to fit")
    return free


def _judgments(table: Table, variables: list[str], scale: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's states `[row, variable]`, the variable that it asks about, and its rating."""
    states = np.minimum(np.stack([column_states(table[name]) for name in variables], axis=1), ASKED)
    codes, asked = table["query"].levels
    places = {fold(name): place for place, name in enumerate(variables)}
    target = np.array([places.get(fold(name), -1) for name in asked])[codes]
    if (target < 0).any():
        table["query"].refuse(int(target.argmin()), f"is none of the variables {', '.join(variables)}")
    if (given := states[np.arange(len(table)), target] != ASKED).any():
        table["query"].refuse(int(given.argmax()), "is asked about, but its own column gives its state")
    ratings = table["rating"].numbers()
    if (outside := (ratings < 0) | (ratings > scale)).any():
        table["rating"].refuse(int(outside.argmax()), f"is not from 0 to {scale:g}")
    return states, target, ratings


def _unconstrained(name: str, value: Any) -> np.ndarray:
    if isinstance(value, Beta):
        return np.log([value.a, value.b])
    number = value.mean if isinstance(value, Fixed) else value
    return np.log([number if name == "alpha" else number / (1 - number)])


def _constrained(parameters: dict[str, Number]) -> dict[str, Number]:
    odds = {name: namespace(x).exp(x) for name, x in parameters.items()}
    return {name: x if name == "alpha" or len(x) == 2 else x / (1 + x) for name, x in odds.items()}


def _as_given(start: Any, value: np.ndarray) -> Any:
    return Beta(*value.tolist()) if isinstance(start, Beta) else value.item()


def _probabilities(shape: _Shape, parameters: dict[str, Array], panels: Panel, target: Array) -> Array:
    size = panels.on.shape[1]
    fixed: Setting = jax.tree.map(
        lambda x: jnp.asarray(x[0]), stack_settings((shape.start,), size, 1 if shape.shared else size)
    )
    changes = {}
    for name, value in _constrained(parameters).items():
        if not (old := getattr(fixed, name)).ndim:
            changes[name] = value[0] / value.sum() if len(value) == 2 else value[0]
        elif len(value) == 2:
            changes[name] = traced_gauss_beta(value[0], value[1], old.shape[1])
        else:
            changes[name] = jnp.stack([value, 1 - value, jnp.zeros(1)])
    setting = fixed._replace(**changes)
    if shape.shared:
        beliefs = jax.vmap(lambda panel: known_categories(CIRCUIT, setting, panel, jnp.zeros(size, int), 1, 2**20))(
            panels
        )
    else:
        lattice, types = make_lattice((size,), 0), encode_features({}, {}, 1)
        beliefs, _ = unknown_categories(CIRCUIT, setting, panels, types, lattice, (size,), 2**20, together=False)
    return jnp.column_stack([beliefs.cause, beliefs.effect])[jnp.arange(len(target)), target]


def _by_name(shape: _Shape, parameters: Any) -> dict[str, Any]:
    """A prior has two parameters, and a number one."""
    ends = np.cumsum([1 + isinstance(getattr(shape.start, name), Beta) for name in shape.free])
    return {name: parameters[start:end] for name, start, end in zip(shape.free, [0, *ends], ends, strict=False)}


@partial(jax.jit, static_argnums=0)
def _with_slopes(shape: _Shape, parameters: Array, panels: Panel, target: Array) -> tuple[Array, Array]:
    return jax.jacfwd(lambda x: (_probabilities(shape, _by_name(shape, x), panels, target),) * 2, has_aux=True)(
        parameters
    )


def _fit(
    shape: _Shape, panels: Panel, target: np.ndarray, means: np.ndarray, shares: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """The values fitted to the first row of `means`; each row's predictions; and whether each fit has settled."""
    start = np.concatenate([_unconstrained(name, getattr(shape.start, name)) for name in shape.free])

    def residuals(parameters: np.ndarray, fit: int) -> tuple[np.ndarray, np.ndarray]:
        (slopes, predicted), weights = (
            jax.device_get(_with_slopes(shape, parameters, panels, target)),
            100 * np.sqrt(shares[fit]),
        )
        return weights[:, None] * slopes, weights * (predicted - means[fit])

    bounds = np.outer([-_REACH, _REACH], np.ones(len(start)))
    found, _, settled = least_squares(residuals, np.tile(start[:, None], len(means)), bounds, _TOLERANCE)
    predicted = np.array([_with_slopes(shape, parameters, panels, target)[1] for parameters in found.T])
    return _constrained(_by_name(shape, found[:, 0])), predicted, settled
