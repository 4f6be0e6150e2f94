"""Effects of one cause, seen on one trial or many, from arrays or from a table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nlj.io.columns import Column
from nlj.io.notation import Notation
from nlj.io.table import Table
from nlj.util.distinct import distinct
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_PANEL_EFFECTS, MAX_PANEL_STATES
from nlj.util.messages import listing
from nlj.util.values import as_truths, find_missing, parse_value

OFF, ON, ASKED, UNSEEN = range(4)
_SYMBOLS = {OFF: "0", ON: "1", ASKED: "?"}
_NO_STATE = -1
COLUMNS = ("trial", "effect", "cause", "state")
_LITERAL = Notation(na=())
"""In arrays a gap is None or NaN, so every word is a level."""


@dataclass(frozen=True)
class Objects:
    """The effects' own properties, which hold on every trial."""

    names: list[Any]
    features: dict[str, np.ndarray]
    """Each object's level."""
    levels: dict[str, list[Any]]
    categories: np.ndarray | None


@dataclass(frozen=True)
class PanelData:
    objects: Objects
    states: np.ndarray
    """`[trial, effect]`: OFF, ON, ASKED or UNSEEN."""
    cause: np.ndarray
    """`[trial]`: OFF, ON or ASKED."""
    trials: Sequence[Any] | None = None
    """The trials' names, if they have any."""

    def trial(self, position: int) -> "PanelData":
        return replace(self, states=self.states[position, None], cause=self.cause[position, None], trials=None)

    def describe(self, trial: int) -> str:
        """One trial's observations, for a message."""
        seen = []
        for state, word in ((ON, "present"), (OFF, "absent")):
            if names := [str(self.objects.names[effect]) for effect in np.flatnonzero(self.states[trial] == state)]:
                seen.append(f"{word}: {listing(names)}")
        where = "" if self.trials is None else f"trial {self.trials[trial]}; "
        return f"{where}cause {_SYMBOLS[self.cause[trial]]}; effects {'; '.join(seen)}"


def state_codes(cells: Any, na: Collection[str] | None = None) -> np.ndarray:
    """The code of each 0, 1, ? or empty cell, and `_NO_STATE` for anything else."""
    array = np.asarray(cells, object)
    places, spellings = pd.factorize(array.ravel())
    values = [parse_value(spelling) for spelling in spellings]
    is_gap = dict(zip(values, find_missing(values, na), strict=True))
    stated = [value for value in values if value != "?" and not is_gap[value]]
    of_truth = {False: OFF, True: ON, None: _NO_STATE}
    meanings = {value: of_truth[truth] for value, truth in zip(stated, as_truths(stated), strict=True)} | {"?": ASKED}
    codes = [meanings.get(value, UNSEEN) for value in values]
    return np.array([*codes, UNSEEN])[places].reshape(array.shape)


def _checked(cells: Any, name: str) -> np.ndarray:
    codes = state_codes(cells)
    if (wrong := codes == _NO_STATE).any():
        raise InputError(f"{name} must be 0, 1, '?' or None, not {np.asarray(cells, object)[wrong][0]!r}")
    return codes


def from_arrays(cause: Any, effects: Any, features: Any, categories: Any) -> PanelData:
    """Panels of the same effects: `effects` is `[effect]` or `[panel, effect]`, and `cause` one state or `[panel]`."""
    names = list(effects.keys()) if isinstance(effects, Mapping | pd.Series | pd.DataFrame) else None
    states = _checked(list(effects.values()) if isinstance(effects, Mapping) else effects, "an effect's state")
    causes = np.minimum(_checked(cause, "the cause"), ASKED)
    if states.ndim not in (1, 2) or not states.size or causes.ndim > 1:
        raise InputError("give one state for each effect, or rows of them; and one cause, or one for each row")
    size = states.shape[-1]
    _check_size(1, size)
    if states.ndim == 2 and causes.ndim == 1 and len(causes) != len(states):
        raise InputError(f"there are {len(causes)} causes for {len(states)} panels")
    panels = np.broadcast_shapes(states.shape[:-1], causes.shape)
    columns = [] if features is None else _feature_columns(features)
    category = None if categories is None else Column("categories", pd.Series(categories), _LITERAL)
    for column in [*columns, *([] if category is None else [category])]:
        if len(column) != size:
            raise InputError(f"{column.name!r} has {len(column)} values for {size} effects")
    objects = _objects(names or list(range(size)), np.arange(size), columns, category)
    states = np.broadcast_to(states, (*panels, size)).reshape(-1, size)
    causes = np.broadcast_to(causes, panels).ravel()
    return PanelData(objects, states, causes, range(len(states)) if panels else None)


def _feature_columns(features: Any) -> list[Column]:
    if not isinstance(features, Mapping | pd.DataFrame):
        if isinstance(features, str) or np.ndim(features) not in (1, 2):
            raise InputError("features must give each effect's values, as in {'colour': ['green', 'red', …]}")
        features = pd.DataFrame(features)
    return [Column(str(name), pd.Series(values), _LITERAL) for name, values in features.items()]


def from_table(
    table: Table, cause: Any, features: list[str], categories: str | None
) -> tuple[PanelData, np.ndarray, np.ndarray]:
    """Rows of `state`, with `effect`, `trial` and `cause` if there are many; and each row's trial and effect."""
    many = "trial" in table
    trial_of, trials = table["trial"].levels if many else (np.zeros(len(table), int), [None])
    if many or "effect" in table:
        effect_of, names = table["effect"].levels
    else:
        effect_of = np.arange(len(table))
        names = table.frame.index.tolist()
    _check_size(len(trials), len(names))
    pair, example = distinct([trial_of, effect_of], len(table))
    if len(example) < len(table):
        is_second = pd.Index(pair).duplicated()
        table["effect"].refuse_any(is_second, "has a second row for one trial. Many trials need a column called trial")
    states = np.full((len(trials), len(names)), UNSEEN)
    states[trial_of, effect_of] = column_states(table["state"])
    causes = _causes(table, cause, trial_of, len(trials))
    category = None if categories is None else table[categories]
    objects = _objects(names, effect_of, [table[name] for name in features], category)
    return PanelData(objects, states, np.minimum(causes, ASKED), trials if many else None), trial_of, effect_of


def _causes(table: Table, cause: Any, trial_of: np.ndarray, trials: int) -> np.ndarray:
    """`[trial]`, from the option or from the table."""
    if cause is not None and "cause" in table:
        raise InputError("the cause is given twice, by --cause and by the column cause: keep one")
    if cause is not None:
        return np.full(trials, _checked(cause, "the cause"))
    if "cause" not in table:
        raise InputError("say whether the cause is present: --cause 1, 0 or ?, or a column called cause")
    codes = column_states(table["cause"])
    return _one_value_each(table["cause"], np.where(codes == UNSEEN, -1, codes), trial_of, "trial")


def _check_size(trials: int, effects: int) -> None:
    if effects > MAX_PANEL_EFFECTS or trials * effects > MAX_PANEL_STATES:
        raise TooLargeError(
            f"there are {effects:,} effects and {trials:,} trials; the limits are {MAX_PANEL_EFFECTS:,} effects and "
            f"{MAX_PANEL_STATES:,} for effects × trials"
        )


def column_states(column: Column) -> np.ndarray:
    codes = state_codes(column.series, column.notation.na)
    column.refuse_any(codes == _NO_STATE, "is not 0, 1, ? or empty")
    return codes


def _objects(names: list[Any], effect_of: np.ndarray, features: list[Column], category: Column | None) -> Objects:
    def levels(column: Column) -> np.ndarray:
        return _one_value_each(column, column.levels.codes.astype(int), effect_of, "effect")

    return Objects(
        names,
        {column.name: levels(column) for column in features},
        {column.name: column.levels.values for column in features},
        None if category is None else levels(category),
    )


def _one_value_each(column: Column, codes: np.ndarray, owner: np.ndarray, noun: str) -> np.ndarray:
    """The value that an owner's rows agree on. It need stand in only one of them."""
    values = np.full(owner.max() + 1, -1)
    last_first = np.flatnonzero(codes >= 0)[::-1]  # of several assignments to one place, the last stays
    values[owner[last_first]] = codes[last_first]
    column.refuse_any(values[owner] < 0, f"is missing, and no other row of this {noun} has it")
    column.refuse_any((codes >= 0) & (codes != values[owner]), f"differs from an earlier row of the same {noun}")
    return values
