"""One cause and one effect: what many 2×2 tables say about the link between them."""

from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nlj.analysis.comparisons import note_errors
from nlj.analysis.tables_2x2 import COUNTS, DIRECTION_NAMES, parse_directions, read_tables
from nlj.analysis.two_graphs import PlannedIntegrals, averaged_strength, link_strength, link_support
from nlj.dataset.options import DataOptions
from nlj.inference.results import METHODS, Accuracy
from nlj.io.columns import check_counts, check_events
from nlj.io.table import Data, Marks, with_results
from nlj.model.named_priors import PriorText, parse_prior
from nlj.util.errors import InputError
from nlj.util.progress import spinner


@spinner("Integrating")
def causal_support(
    events_present: ArrayLike,
    trials_present: ArrayLike,
    events_absent: ArrayLike,
    trials_absent: ArrayLike,
    direction: str | ArrayLike = "generative",
    *,
    prior: PriorText = "uniform",
    tolerance: float | None = None,
) -> np.ndarray:
    """The log evidence for `1 + cause` over `1` (Griffiths & Tenenbaum 2005), for arrays that broadcast together.

    >>> causal_support([8, 6], 8, [0, 4], 8).round(4)
    array([8.0192, 0.374 ])

    Args:
        events_present, trials_present: how often the effect occurred, and in how many trials, with the cause.
        events_absent, trials_absent: the same without it.
        direction: `generative`; `preventive`, for `1 - cause`; `either`, which averages those two evidences; or an
            array of these.
        prior, tolerance: as for `evidence`. The terms are `1` and `cause`.
    """
    choice = parse_prior(prior)
    codes = parse_directions(direction)
    accuracy = Accuracy(tolerance)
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
    integrals = PlannedIntegrals(accuracy, counts.shape[1])
    found = link_support(counts, directions.ravel(), choice, integrals)
    note_errors("a table", integrals.error, accuracy)
    return found.reshape(directions.shape)


@spinner("Integrating")
def support(
    data: Data,
    *,
    direction: str | None = None,
    prior: PriorText = "uniform",
    cells: Sequence[str] | None = None,
    missing: str = "error",
    na: Marks = None,
    tolerance: float | None = None,
) -> pd.DataFrame:
    """ΔP, causal power, causal support and posterior strength, for one 2×2 table a row.

    >>> support({"a": [6], "b": [2], "c": [2], "d": [6]}).loc[:, "direction":"strength"].round(3)
        direction  delta_p  power  support  strength
    0  generative      0.5  0.667    1.597     0.556

    Args:
        data: a path or a data frame, with columns `a, b, c, d` or named as the arguments of `causal_support`.
        direction: `generative`, `preventive`, `either`, or the name of a column of these. The default is
            generative, unless the data have such a column: then there is none.
        prior, tolerance: as for `evidence`. The terms are `1` and `cause`.
        cells: other names for the columns `a, b, c, d`, or two of the form `events/trials`: present, then absent.
        missing: `error`, or `drop` to leave out rows with a missing value.
        na: the marks of a missing value, in place of the usual ones such as `NA`. An empty cell is always missing.

    Returns:
        The rows' own columns, then `direction`, `delta_p`, `power`, `support`, `strength`, `averaged_strength`
        (strength times the link's probability), and the `error` and `method` of the support.
    """
    choice = parse_prior(prior)
    accuracy = Accuracy(tolerance)
    table, counts, directions, direction_column = read_tables(
        data, cells, direction, DataOptions(missing=missing, na=na)
    )
    integrals = PlannedIntegrals(accuracy, counts.shape[1])
    found = link_support(counts, directions, choice, integrals)
    error = integrals.error.copy()
    method = METHODS[integrals.method]
    note_errors("a table", error, accuracy)
    strength = link_strength(counts, directions, choice, integrals)
    delta_p, power = delta_p_and_power(counts, directions)
    results = {
        "direction": DIRECTION_NAMES[directions],
        "delta_p": delta_p,
        "power": power,
        "support": found,
        "strength": strength,
        "averaged_strength": averaged_strength(counts, directions, choice, integrals),
        "error": error,
        "method": method,
    }
    kept = [(name, column) for name, column in table.own_columns() if not name == direction_column == "direction"]
    frame = with_results(kept, results)
    return frame.set_axis(table.frame.index) if isinstance(data, pd.DataFrame) else frame


def delta_p_and_power(counts: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cheng's (1997) power is ΔP over the room that the base rate leaves, and undefined where it leaves none."""
    with np.errstate(invalid="ignore", divide="ignore"):
        present, absent = counts[0::2] / counts[1::2]
        delta_p = present - absent
        generative = np.where(absent == 1, np.nan, np.maximum(delta_p, 0) / (1 - absent))
        preventive = np.where(absent == 0, np.nan, np.maximum(absent - present, 0) / absent)
    either = np.select([delta_p > 0, delta_p < 0], [generative, -preventive], delta_p)
    return delta_p, np.choose(directions, [generative, preventive, either])
