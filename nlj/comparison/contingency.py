"""One cause and one effect: what many 2×2 tables say about the link between them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nlj.data.cells import Cells
from nlj.data.columns import check_counts, check_events
from nlj.data.table import Data, with_results
from nlj.data.tables_2x2 import COUNTS, DIRECTIONS, parse_directions, read_tables
from nlj.errors import InputError, TooLargeError
from nlj.integration import exact
from nlj.integration.limits import TooCostlyError
from nlj.model.priors import Beta, parse_prior
from nlj.model.wiring import wire_binary

GENERATIVE, PREVENTIVE, EITHER = (DIRECTIONS[name] for name in ("generative", "preventive", "either"))


_NO_LINK = wire_binary("1")
_LINK = {GENERATIVE: wire_binary("1 + cause"), PREVENTIVE: wire_binary("1 - cause")}
_PRESENT_THEN_ABSENT = np.array([[True, True], [True, False]])


def causal_support(
    events_present: ArrayLike,
    trials_present: ArrayLike,
    events_absent: ArrayLike,
    trials_absent: ArrayLike,
    direction: str | ArrayLike = "generative",
    *,
    prior: str = "uniform",
) -> np.ndarray:
    """The log evidence for `1 + cause` over `1` (Griffiths & Tenenbaum 2005), for arrays that broadcast together.

    >>> causal_support([8, 6], 8, [0, 4], 8).round(4)
    array([8.0192, 0.374 ])

    Args:
        events_present, trials_present: how often the effect occurred, and in how many trials, with the cause.
        events_absent, trials_absent: the same without it.
        direction: `generative`; `preventive`, for `1 - cause`; `either`, which averages those two evidences; or an
            array of these.
        prior: on both weights: `uniform` or `beta(a,b)`.
    """
    beta, codes = parse_prior(prior), parse_directions(direction)
    given = (events_present, trials_present, events_absent, trials_absent)
    try:
        *arrays, directions = np.broadcast_arrays(*map(np.asarray, given), codes)
        counts = np.array(arrays, float).reshape(4, -1)
    except (TypeError, ValueError) as error:
        raise InputError(f"the counts must be numbers whose shapes broadcast together: {error}") from None

    def refuse(argument: int, position: int, problem: str) -> NoReturn:
        raise InputError(f"{COUNTS[argument]}, table {position}: {counts[argument, position]:.15g} {problem}")

    for argument in range(4):
        check_counts(counts[argument], partial(refuse, argument))
    for argument in (0, 2):
        check_events(counts[argument], counts[argument + 1], COUNTS[argument + 1], partial(refuse, argument))
    try:
        return _weigh(counts, directions.ravel(), beta, with_strength=False).support.reshape(directions.shape)
    except TooCostlyError as error:
        raise TooLargeError(f"table {error.data_set} is {error}") from None


def support(
    data: Data,
    *,
    direction: str | None = None,
    prior: str = "uniform",
    cells: Sequence[str] | None = None,
    missing: str = "error",
) -> pd.DataFrame:
    """ΔP, causal power, causal support and posterior strength, for one 2×2 table a row.

    >>> support({"a": [6], "b": [2], "c": [2], "d": [6]}).round(3)
       a  b  c  d   direction  delta_p  power  support  strength
    0  6  2  2  6  generative      0.5  0.667    1.597     0.556

    Args:
        data: a path or a data frame, with columns `a, b, c, d` or named as the arguments of `causal_support`.
        direction: `generative`, `preventive`, `either`, or the name of a column of these. The default is
            generative, unless the data have such a column: then there is none.
        prior: on both weights: `uniform` or `beta(a,b)`.
        cells: other names for the columns `a, b, c, d`, or two of the form `events/trials`: present, then absent.
        missing: `error`, or `drop` to leave out rows with a missing value.

    Returns:
        The rows' own columns, then `direction`, `delta_p`, `power`, `support` and `strength`.
    """
    beta = parse_prior(prior)
    table, counts, directions, direction_column = read_tables(data, cells, direction, missing)
    try:
        link = _weigh(counts, directions, beta, with_strength=True)
    except TooCostlyError as error:
        raise TooLargeError(f"row {table.frame.index[error.data_set]} is {error}") from None
    delta_p, power = _delta_p_and_power(counts, directions)
    names = np.array(["generative", "preventive", "either"], object)
    results = {"direction": names[directions], "delta_p": delta_p, "power": power, **link._asdict()}
    kept = [(name, column) for name, column in table.own_columns() if not name == direction_column == "direction"]
    frame = with_results(kept, results)
    return frame.set_axis(table.frame.index) if isinstance(data, pd.DataFrame) else frame


class _Link(NamedTuple):
    support: np.ndarray
    strength: np.ndarray


def _weigh(counts: np.ndarray, directions: np.ndarray, prior: Beta, with_strength: bool) -> _Link:
    """Support, and if asked the posterior mean of the cause's weight, from `counts` in the order of `COUNTS`."""
    tables = Cells(_PRESENT_THEN_ABSENT, counts[0::2], counts[1::2])
    with_link, strength = np.full(tables.size, -np.inf), np.zeros(tables.size)
    for direction, graph in _LINK.items():
        if not len(rows := np.flatnonzero((directions == direction) | (directions == EITHER))):
            continue
        chosen = slice(None) if len(rows) == tables.size else rows
        cells, either = tables.select(chosen), directions[chosen] == EITHER
        try:
            evidence = exact.log_evidence(graph, cells, (prior, prior))
        except TooCostlyError as error:
            error.data_set = int(rows[error.data_set])
            raise
        share = evidence - np.log(2) * either
        total = np.logaddexp(with_link[chosen], share) if either.any() else share
        if with_strength:
            mean = prior.mean * np.exp(exact.log_evidence(graph, cells, (prior, prior.size_biased())) - evidence)
            signed = np.where(either & (direction == PREVENTIVE), -mean, mean)
            strength[chosen] = strength[chosen] * np.exp(with_link[chosen] - total) + signed * np.exp(share - total)
        with_link[chosen] = total
    if not tables.size:
        return _Link(with_link, strength)
    pooled = Cells(np.ones((1, 1), bool), *(x.sum(0, keepdims=True) for x in (tables.events, tables.trials)))
    return _Link(with_link - exact.log_evidence(_NO_LINK, pooled, (prior,)), strength)


def _delta_p_and_power(counts: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cheng's (1997) power is ΔP over the room that the base rate leaves, and undefined where it leaves none."""
    with np.errstate(invalid="ignore", divide="ignore"):
        present, absent = counts[0::2] / counts[1::2]
        delta_p = present - absent
        generative = np.where(absent == 1, np.nan, np.maximum(delta_p, 0) / (1 - absent))
        preventive = np.where(absent == 0, np.nan, np.maximum(absent - present, 0) / absent)
    either = np.select([delta_p > 0, delta_p < 0], [generative, -preventive], delta_p)
    return delta_p, np.choose(directions, [generative, preventive, either])
