"""Fit the background's hyperparameters to judgments of one variable given others, by least squares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from nlj.background.exact import Plan
from nlj.background.hyperparameters import Gamma, Hyperparameters
from nlj.background.model import Background
from nlj.background.panel_kernel import Setting
from nlj.dataset.options import DataOptions
from nlj.io.table import Data, Marks, as_list
from nlj.judgments.probabilities import errors, fit_probabilities, question_means
from nlj.judgments.questions import QUERY, Judgments, read_judgments
from nlj.model.priors import Beta, Fixed
from nlj.model.variables import Indicator
from nlj.util.backend import Number, namespace, on_device
from nlj.util.display import as_html, as_text
from nlj.util.errors import InputError, check_seed
from nlj.util.gauss_rules import traced_gauss_beta
from nlj.util.limits import MAX_JUDGED_EFFECTS
from nlj.util.messages import suggestion
from nlj.util.progress import spinner
from nlj.util.values import fold

_TOLERANCE = 1e-4
"""The fit's tolerance in the mean square error, on a scale of 100."""
_POSITIVE = ("alpha", "concentration")
"""The hyperparameters that are no probabilities."""
_REACH = 8.0
"""Parameters stay within this of 0 on the log or logit scale: the best fit is often a limit, such as a fixed weight."""
_TITLE = "The background, fitted to judgments"


@dataclass(frozen=True, repr=False)
class BackgroundFit:
    """The result of `fit_background`. Errors are root mean squares, in the ratings' own units."""

    background: Background
    queries: pd.DataFrame
    """Each distinct `question`, with its `count` of ratings, their mean `rating`, the `sd` of `n` people's own means,
    and the mean that is `predicted`."""
    error: float
    held_out_error: float
    """The error of each rating, predicted by a fit that has not seen its participant."""
    held_out_mean_error: float
    """The error of each question's mean rating among the participants that a fit has not seen."""
    free: tuple[str, ...]
    """The hyperparameters that were fitted."""

    @property
    def scores(self) -> pd.DataFrame:
        """One record: the three errors, and each hyperparameter that was fitted, as `Background` takes it."""
        errors = {name: getattr(self, name) for name in ("error", "held_out_error", "held_out_mean_error")}
        values = {name: getattr(self.background, name) for name in self.free}
        return pd.DataFrame([errors | {name: str(x) if isinstance(x, Beta) else x for name, x in values.items()}])

    @property
    def _tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return self.scores.iloc[0].to_frame("value"), self.queries[["question", "rating", "predicted"]]

    def __repr__(self) -> str:
        return as_text(_TITLE, *self._tables)

    def _repr_html_(self) -> str:
        return as_html(_TITLE, *self._tables)


class _Shape(NamedTuple):
    """What is compiled: the model's form, and which hyperparameters are free."""

    start: Hyperparameters
    free: tuple[str, ...]
    kernel: Callable[..., Any]
    """The exact route's."""


@spinner("Fitting")
def fit_background(
    start: Background,
    data: Data,
    *,
    cause: str,
    effects: Sequence[str],
    features: Any = None,
    categories: Any = None,
    free: Sequence[str] | None = None,
    scale: float | None = None,
    folds: int = 5,
    seed: int = 0,
    na: Marks = None,
) -> BackgroundFit:
    """The hyperparameters whose exact probabilities are nearest to people's ratings, by least squares.

    Args:
        start: the model and its starting values. A prior's two parameters are fitted; a number is fitted as a number.
        data: one judgment a row: `participant`, `query` (the variable that was judged), `rating`, and a column for the
            cause and for each effect, 0 or 1 where it was given and else empty.
        features, categories: those of the effects, in their order, as `Background.predict` takes them.
        free: the hyperparameters to fit; by default all that bear on the answers, but for those fixed at 0 or 1.
        scale: the rating that means certainty: by default 100, if some rating passes 25.
        folds: participants are split at random into this many groups, each held out once.
        na: the marks of a missing value, as in `evidence`.
    """
    check_seed(seed)
    if len(start.settings) > 1 or start.as_printed or isinstance(start.settings[0].alpha, Gamma):
        raise InputError("fitting starts from one setting, with a number for alpha and without as_printed")
    effects = as_list(effects)
    if not 1 <= len(effects) <= MAX_JUDGED_EFFECTS:
        raise InputError(f"fitting takes from 1 to {MAX_JUDGED_EFFECTS} effects, not {len(effects)}")
    if len({fold(name) for name in (cause, *effects)}) <= len(effects):
        raise InputError("the cause and each effect need a column of their own")
    free = _free(start, None if free is None else as_list(free), features is not None, categories is not None)
    variables = [Indicator(name) for name in (cause, *effects)]
    judgments = read_judgments(data, variables, DataOptions(missing=None, na=na), scale, participant="participant")
    table = judgments.table
    if not 2 <= folds <= (people := len(table["participant"].levels[1])):
        raise InputError(f"folds must be from 2 to the number of participants, {people}, not {folds}")
    plan = _plan(start, judgments, features, categories)
    shape = _Shape(start.settings[0], free, plan.job.kernel)
    target = np.r_[0, 1 + np.argsort(np.argsort(plan.type_of, kind="stable"))][judgments.target]

    first = np.concatenate([_unconstrained(name, getattr(shape.start, name)) for name in shape.free])
    bounds = np.outer([-_REACH, _REACH], np.ones(len(first)))
    with on_device():
        model = partial(_model, shape, (plan.grid, plan.panels, plan.job.arrays, target))
        fitted = fit_probabilities(model, judgments, first[:, None, None], bounds, _TOLERANCE, folds, seed)

    values = _constrained(_by_name(shape, fitted.points[:, 0]))
    found: dict[str, Any] = {name: Beta(*x.tolist()) if len(x) == 2 else x.item() for name, x in values.items()}
    columns = [table[name].series.name for name in (QUERY, cause, *effects) if name in table]
    queries = table.frame.iloc[judgments.first_row][columns].reset_index(drop=True)
    queries = queries.assign(question=judgments.labels(), **question_means(judgments, fitted).reset_index(drop=True))
    error, held_out_error, held_out_mean_error = (each.item() for each in errors(judgments, fitted).values())
    return BackgroundFit(replace(start, **found), queries, error, held_out_error, held_out_mean_error, shape.free)


def _plan(start: Background, judgments: Judgments, features: Any, categories: Any) -> Plan:
    """The exact route's plan, with a panel for each question."""
    if judgments.given.is_set.any():
        raise InputError("the background has no interventions: leave out the do_ columns, or use fit_judgments")
    as_given = np.array([0, 1, None])[judgments.given.values.T]
    return start.plan(as_given[:, 0], as_given[:, 1:], features, categories)


def _free(start: Background, names: Sequence[str] | None, has_features: bool, has_categories: bool) -> tuple[str, ...]:
    setting = start.settings[0]
    usable = [*setting.weights, "cause_rate"]
    usable += ["alpha"] * (not start.shared and not has_categories) + ["concentration"] * has_features
    at_an_end = [
        name for name in usable if name not in _POSITIVE and getattr(setting, name) in (Fixed(0), Fixed(1), 0, 1)
    ]
    for name in names or []:
        if name not in usable:
            raise InputError(f"{name!r} cannot be fitted in this model: {suggestion(name, usable, 'choices')}")
        if name in at_an_end:
            raise InputError(f"to be fitted, {name} must start inside 0 to 1")
    if not (free := tuple(name for name in usable if name not in at_an_end and (names is None or name in names))):
        raise InputError("there is no hyperparameter to fit")
    return free


def _unconstrained(name: str, value: Any) -> np.ndarray:
    """The logarithms of a Beta's shapes or of a positive number, or the logit of a probability."""
    if isinstance(value, Beta):
        return np.log([value.a, value.b])
    number = value.mean if isinstance(value, Fixed) else value
    return np.log([number if name in _POSITIVE else number / (1 - number)])


def _constrained(parameters: dict[str, Number]) -> dict[str, Number]:
    odds = {name: namespace(x).exp(x) for name, x in parameters.items()}
    return {name: x if name in _POSITIVE or len(x) == 2 else x / (1 + x) for name, x in odds.items()}


def _setting(shape: _Shape, parameters: dict[str, Array], grid: Setting) -> Setting:
    """The start's, with the free hyperparameters in their places."""
    fixed: Setting = jax.tree.map(lambda field: field[0], grid)
    changes = {}
    for name, value in _constrained(parameters).items():
        old = getattr(fixed, name)
        is_prior = len(value) == 2
        if not old.ndim:  # only its mean matters
            changes[name] = value[0] / value.sum() if is_prior else value[0]
        elif is_prior:
            changes[name] = traced_gauss_beta(value[0], value[1], old.shape[1])
        else:
            changes[name] = jnp.stack([value, 1 - value, jnp.zeros(1)])
    return fixed._replace(**changes)


def _probabilities(shape: _Shape, parameters: dict[str, Array], arrays: Any) -> Array:
    """`[question]`: of the variable that each asks about."""
    grid, panels, of_kernel, target = arrays
    grid = jax.tree.map(lambda field: field[None], _setting(shape, parameters, grid))
    beliefs, _ = shape.kernel(grid, panels, of_kernel)
    return jnp.column_stack([beliefs.cause[0], beliefs.effect[0]])[jnp.arange(len(target)), target]


def _by_name(shape: _Shape, parameters: Any) -> dict[str, Any]:
    """A prior has two parameters, and a number one."""
    ends = np.cumsum([1 + isinstance(getattr(shape.start, name), Beta) for name in shape.free])
    return {name: parameters[start:end] for name, start, end in zip(shape.free, [0, *ends], ends, strict=False)}


@partial(jax.jit, static_argnums=0)
def _with_slopes(shape: _Shape, parameters: Array, arrays: Any) -> tuple[Array, Array]:
    def twice(point: Array) -> tuple[Array, Array]:
        probabilities = _probabilities(shape, _by_name(shape, point), arrays)
        return probabilities, probabilities

    return jax.jacfwd(twice, has_aux=True)(parameters)


def _model(shape: _Shape, arrays: Any, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slopes, probabilities = zip(*(_with_slopes(shape, point, arrays) for point in points.T), strict=True)
    return np.stack(probabilities, axis=-1), np.stack(slopes, axis=-1)
