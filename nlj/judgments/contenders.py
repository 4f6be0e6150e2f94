"""The theories that compete for a table of ratings, with their values in each group's conditions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlj.analysis.two_graphs import PlannedIntegrals
from nlj.inference.results import Accuracy
from nlj.judgments import theories
from nlj.judgments.agreement import Folds
from nlj.judgments.conditions import Conditions, RatedRows
from nlj.judgments.fitted_prior import Group, Surface, fit_priors, tabulate
from nlj.model.named_priors import Named
from nlj.util.distinct import distinct
from nlj.util.errors import InputError


class Theory(NamedTuple):
    """One theory, as it is applied to one group."""

    name: str
    prior: str | None
    values: np.ndarray
    """`[fit, condition]`, as `agreement.score` takes them."""
    shown: np.ndarray
    """`[condition]`: as the user knows them."""


class Contenders(NamedTuple):
    """Our theories' values are computed once for each distinct 2×2 table, whatever the groups."""

    own_names: list[str]
    table_of_row: np.ndarray
    values: dict[tuple[str, str | None], np.ndarray]
    """`[table]`, by theory and prior."""
    surfaces: dict[str, Surface]
    """Each theory's values over a prior's parameters, if one is to be fitted."""

    def by_group(self, groups: Sequence[Conditions], folds: Sequence[Folds]) -> Iterator[list[Theory]]:
        problems = [
            Group(conditions, self.table_of_row[conditions.first_row], own.training)
            for conditions, own in zip(groups, folds, strict=True)
        ]
        fits = {name: fit_priors(surface, problems) for name, surface in self.surfaces.items()}
        for conditions, tables, _ in problems:
            ours = [_ours(name, prior, x[None, tables], conditions) for (name, prior), x in self.values.items()]
            fitted = [_with_fitted_prior(name, *next(each), conditions) for name, each in fits.items()]
            pairs = zip(self.own_names, conditions.own_theories, strict=True)
            yield [*ours, *fitted, *(_users(name, x, conditions) for name, x in pairs)]


def _ours(name: str, prior: str | None, values: np.ndarray, conditions: Conditions) -> Theory:
    values = np.where(conditions.unsigned, abs(values), values)
    return Theory(name, prior, values, values[0])


def _with_fitted_prior(name: str, prior: Named, values: np.ndarray, conditions: Conditions) -> Theory:
    if not conditions.can_be_fitted:
        return _ours(name, "fitted", values * np.nan, conditions)
    return _ours(name, f"fitted {prior}", values, conditions)


def _users(name: str, values: np.ndarray, conditions: Conditions) -> Theory:
    unit = abs(values).max() or 1  # the transform takes what is under 1e-9 for rounding
    return Theory(name, None, (values * conditions.sign / unit)[None], values)


def find_contenders(rows: RatedRows, priors: list[Named], family: str | None, accuracy: Accuracy) -> Contenders:
    if rows.counts is None:
        if family:
            raise InputError("a prior is fitted to support and strength, which need a 2×2 table in each row")
        return Contenders(rows.columns.theories, np.zeros(len(rows.rating), int), {}, {})
    cells = [pd.factorize(cell)[0] for cell in rows.counts]
    table_of_row, examples = distinct([rows.direction, *cells], len(rows.rating))
    tables = rows.counts[:, examples], rows.direction[examples]
    values: dict[tuple[str, str | None], np.ndarray] = {
        (name, None): x for name, x in theories.without_prior(*tables).items()
    }
    integrals = PlannedIntegrals(accuracy, len(examples))
    for prior in priors:
        for name in theories.BAYESIAN:
            values[name, str(prior)] = x = theories.bayesian(name, *tables, prior, integrals)
            if (impossible := ~np.isfinite(x)[table_of_row]).any():
                row = rows.table.frame.index[impossible.argmax()]
                raise InputError(f"row {row} cannot occur under the prior {prior}")
    taken = {name for name, _ in values}
    own_names = [f"input_{name}" if name in taken else name for name in rows.columns.theories]
    return Contenders(own_names, table_of_row, values, tabulate(family, *tables, accuracy) if family else {})
