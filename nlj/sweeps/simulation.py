"""Seeded data sets from a circuit or a background model."""

import logging
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from nlj.background.hyperparameters import declare_levels, encode_features
from nlj.background.model import Background
from nlj.background.panels import ASKED, from_arrays
from nlj.background.worlds import Law, draw_worlds, law_of
from nlj.dataset.causes import read_causes
from nlj.formats.results import model_in
from nlj.interop.probability_tables import as_rows
from nlj.io.table import Data, Marks, Names, Table, as_list, with_results
from nlj.model.circuits import Circuit
from nlj.model.graph import Graph
from nlj.queries.findings import Values
from nlj.queries.network import Network, determined_weights
from nlj.queries.samples import WorldSampler, check_sample_size, every_state
from nlj.util.backend import on_device
from nlj.util.errors import InputError, TooLargeError, check_seed
from nlj.util.limits import MAX_CELL_TRIALS, MAX_SIMULATED_EFFECTS, MAX_SIMULATED_ROWS
from nlj.util.random_counts import binomial, data_set_key
from nlj.util.values import fold

logger = logging.getLogger(__name__)


def simulate(
    model: Circuit | Network | Background,
    design: Data = None,
    *,
    trials: int | str = 1,
    replicates: int = 1,
    seed: int = 0,
    do: Values = None,
    cause: Any = 1,
    features: Names = None,
    categories: str | None = None,
    na: Marks = None,
) -> pd.DataFrame:
    """Data sets drawn from a model, numbered by `replicate`. More replicates leave the earlier ones as they are.

    >>> import nlj
    >>> simulate(nlj.circuit("y ~ 1 + A", [0.1, 0.8]), trials=20, replicates=2, seed=1)
       replicate  A   y  trials
    0          0  0   4      20
    1          0  1  17      20
    2          1  0   1      20
    3          1  1  17      20

    Args:
        design: a table with one cell a row, by default every state of the causes that have no formula. For a network
            it may have `do_A` columns. For a background model, a table with one effect a row, or their number.
        trials: in each cell, or the design's column of them; for a background model, of each world.
        do: for a network, variables that are set in every cell.
        cause: for a background model, its state on every trial: 0, 1, or `?` to draw it.
        features, categories: columns of a background model's design. Other features in its `levels` are drawn.
        na: the marks of a missing value in the design, as in `evidence`.

    Returns:
        From a circuit, the design's columns, the effect's events and the `trials`. From a network, a row for
        each trial. From a background model, long rows of `trial`, `effect`, its `category` and features, `cause` and
        `state`.
    """
    model = model_in(model)
    check_seed(seed)
    _check_count("replicates", replicates, MAX_SIMULATED_ROWS)
    if not isinstance(trials, str):
        _check_count("trials", trials, MAX_CELL_TRIALS)
    if isinstance(model, Circuit | Network) and (features or categories):
        raise InputError("features and categories are for a background model")
    if do is not None and len(do) and not isinstance(model, Network):
        raise InputError("do is for a network: a circuit's or a background model's causes are given by a design")
    if isinstance(model, Circuit):
        return _from_circuit(model, design, trials, replicates, seed, na)
    if isinstance(model, Network):
        return _from_network(model, design, do, trials, replicates, seed, na)
    if not isinstance(model, Background):
        raise InputError(f"simulate takes a Circuit, a Network or a Background, not {type(model).__name__}")
    if isinstance(trials, str) or design is None:
        raise InputError("a background model needs a number of trials, and a design: its effects, or their number")
    return _from_background(model, design, trials, replicates, seed, cause, as_list(features), categories, na)


def _check_count(name: str, value: Any, most: int) -> None:
    if not isinstance(value, int | np.integer) or not 1 <= value <= most:
        raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")


def _check_rows(rows: int) -> None:
    if rows > MAX_SIMULATED_ROWS:
        raise TooLargeError(
            f"that is {rows:,} rows, and the limit is {MAX_SIMULATED_ROWS:,}: a sweep needs none of them kept"
        )


def _from_circuit(
    model: Circuit, design: Data, trials: int | str, replicates: int, seed: int, na: Marks
) -> pd.DataFrame:
    if design is None:
        _check_rows(2 ** len(model.causes) * replicates)
        if any(variable.level is not None for variable in model.structure.inputs):
            raise InputError("this circuit has causes with levels, so it needs a design: a table of its cells")
        if isinstance(trials, str):
            raise InputError(f"trials must be a number, or a column of a design; not {trials!r}")
        column = " ".join([*model.causes, "trials"])
        design = as_rows(model).iloc[:, :-1].assign(**{column: trials})
        trials = column
    causes = read_causes(Graph.of([model.structure]), design, [trials] if isinstance(trials, str) else [], na=na)
    table = causes.table
    _check_rows(len(table) * replicates)
    n = table[trials].counts().astype(int) if isinstance(trials, str) else np.full(len(table), trials)
    _check_count("trials", max(n.max(), 1), MAX_CELL_TRIALS)
    if np.ndim(model.weights) > 1:
        raise InputError("data are drawn from one vector of weights: for a grid of them, use a sweep")
    p = model.on_host().with_gap_states(causes.with_gaps)(causes.of_node(0)[0])
    if (is_set := causes.observations.where_set(0)) is not None:
        p = np.where(is_set, causes.observations.values_of(0), p)
    if np.isnan(p).any():
        model.check_determined(f"row {table.frame.index[np.isnan(p).argmax()]} of the design")
    with on_device():
        events = np.asarray(_counts(seed, np.arange(replicates), n, p, int(n.max())))
    own = [(name, np.tile(cells, replicates)) for name, cells in table.own_columns() if fold(name) != fold(trials)]
    frame = with_results(own, {"replicate": np.arange(replicates).repeat(len(n)), "trials": np.tile(n, replicates)})
    effect = model.structure.effect
    name = effect.column if effect.level is None else f"{effect.column} {'not ' * effect.negated}{effect.level}"
    frame = with_results(frame.items(), {name: events.ravel()})
    # By place, since a name that the effect has taken is changed.
    *of_design, replicate_column, trials_column, events_column = frame.columns
    return frame[[replicate_column, *of_design, events_column, trials_column]]


def _from_network(
    net: Network, design: Data, do: Values, trials: int | str, replicates: int, seed: int, na: Marks
) -> pd.DataFrame:
    if design is None and not isinstance(trials, str):
        design = every_state(net.graph, trials * replicates, do)
    sampler = WorldSampler(net.graph, design, do, na)
    table = sampler.findings.table
    if not isinstance(trials, str):
        n = np.full(sampler.size, trials)
        if table is not None and "trials" in table:
            logger.warning("The design's column trials is only copied. To draw so many, use --trials trials.")
    elif table is not None:
        n = table[trials].counts().astype(int)
    else:
        raise InputError(f"trials must be a number, or a column of a design; not {trials!r}")
    rows = int(n.sum(dtype=float)) * replicates
    _check_rows(rows)
    check_sample_size(net.graph, rows)
    cells = np.tile(np.repeat(np.arange(sampler.size), n), replicates)
    frame = sampler.table(cells, determined_weights(net, "a sample"), [seed])
    if table is not None and isinstance(trials, str):
        frame = frame.drop(columns=table[trials].name)
    numbered = with_results(frame.items(), {"replicate": np.arange(replicates).repeat(n.sum())})
    return numbered[["replicate", *numbered.columns[:-1]]]


@partial(jax.jit, static_argnames="most")
def _counts(seed: Array, replicates: Array, trials: Array, p: Array, most: int) -> Array:
    return jax.vmap(lambda replicate: binomial(data_set_key(seed, 0, replicate), trials, p, most))(replicates)


def law_for_design(model: Background, table: Table, cause: Any, features: list[str], categories: str | None) -> Law:
    if len(model.settings) > 1:
        raise InputError("data are drawn from one setting of a background model, not from lists of them")
    if model.shared and categories is not None:
        raise InputError("known categories and one shared preventer are two models: choose one")
    given = {name: table[name].series.to_numpy() for name in features}
    known = None if categories is None else table[categories].series.to_numpy()
    if model.shared:
        known = np.zeros(len(table))
    observations = from_arrays(cause, [None] * len(table), given, known)
    objects = observations.objects
    setting = model.settings[0]
    declared = {name: levels for name, levels in model.levels.items() if fold(name) in map(fold, features)}
    encoded = encode_features(objects.features, declare_levels(objects, declared), len(table))
    rate = setting.cause_rate if observations.cause[0] == ASKED else float(observations.cause[0])
    return law_of(setting, encoded, objects.categories, rate)


def _from_background(
    model: Background,
    design: Data,
    trials: int,
    replicates: int,
    seed: int,
    cause: Any,
    features: list[str],
    categories: str | None,
    na: Marks,
) -> pd.DataFrame:
    if isinstance(design, int | np.integer):
        _check_count("the number of effects", design, MAX_SIMULATED_EFFECTS)
        design = {"effect": np.arange(design)}
    names = [*features, *as_list(categories)]
    table = Table.read(design, names, na).without_blank_rows().complete(names)
    _check_rows(len(table) * trials * replicates)
    law = law_for_design(model, table, cause, features, categories)
    drawn = {
        name: np.arange(levels) if isinstance(levels, int | np.integer) else np.array(list(levels))
        for name, levels in model.levels.items()
        if fold(name) not in map(fold, features)
    }
    level_counts = tuple(map(len, drawn.values()))
    with on_device():
        worlds = jax.device_get(draw_worlds(law, seed, 0, np.arange(replicates), len(table), trials, level_counts))
    replicate, trial, effect = np.indices(worlds.states.shape).reshape(3, -1)
    own = {name: cells.to_numpy()[effect] for name, cells in table.own_columns()}
    own |= {
        name: levels[codes[replicate, effect]]
        for (name, levels), codes in zip(drawn.items(), worlds.features, strict=True)
    }
    first = {
        "replicate": replicate,
        "trial": trial,
        "effect": own.pop(table["effect"].name) if "effect" in table else effect,
    }
    last = {"cause": worlds.cause[replicate, trial].astype(int), "state": worlds.states.ravel().astype(int)}
    if categories is None:
        last = {"category": worlds.category[replicate, effect], **last}
    frame = with_results(own.items(), first | last)
    return frame[[*first, *frame.columns.drop(list(first))]]
