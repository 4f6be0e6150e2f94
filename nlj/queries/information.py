"""The next test: what each unknown variable T would tell of those asked.

The mutual information with an asked variable A is Σ P(a)·P(t | a)·log₂ P(t | a) / P(t). One case for each state a
gives P(t | a) for every test at once.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlj.model.cases import Cases
from nlj.queries.findings import Findings
from nlj.queries.options import SAMPLED, Route
from nlj.queries.questions import Questions
from nlj.queries.unknowns import Unknown, unknowns_among
from nlj.util.errors import InputError
from nlj.util.progress import tracked

_NEGLIGIBLE = 1e-12
"""A state with less chance adds nothing, and may be impossible but for rounding."""


class _Belief(NamedTuple):
    variable: Unknown
    chances: np.ndarray
    """`[state, case]`"""
    errors: np.ndarray
    """`[indicator, case]`"""


def next_test_records(questions: Questions, findings: Findings, asked: np.ndarray, route: Route) -> pd.DataFrame:
    graph, case = questions.graph, findings.cases
    if not (targets := unknowns_among(graph, case, asked)):
        raise InputError("every variable that is asked is given or set, so no test can tell more")
    is_asked = graph.with_siblings(asked.tolist())
    tests = unknowns_among(graph, case, (node for node in range(len(graph.nodes)) if node not in is_asked))
    route = replace(route, skips_rows=False)

    beliefs, is_sampled = _beliefs(questions, case, targets, route)
    information, variance = np.zeros((2, len(tests)))
    for target in tracked(beliefs if tests else [], "Tests"):
        chances = target.chances[:, 0]
        if len(states := np.flatnonzero(chances > _NEGLIGIBLE)) < 2:
            continue
        each_state = target.variable.observed(case.select(0 * states), states)
        of_tests, were_sampled = _beliefs(questions, each_state, tests, route)
        is_sampled |= were_sampled
        bits, squares = np.transpose([_bits(chances[states], target.errors.max(), test) for test in of_tests])
        information, variance = information + bits, variance + squares

    records = pd.DataFrame(
        {"variable": pd.Series([test.name for test in tests], dtype=str), "information": information}
    )
    if is_sampled:
        records = records.assign(error=np.sqrt(variance), method=SAMPLED)
    return records.sort_values("information", ascending=False, kind="stable", ignore_index=True)


def _beliefs(questions: Questions, cases: Cases, variables: list[Unknown], route: Route) -> tuple[list[_Belief], bool]:
    """Each variable's marginals in the cases, and whether they were sampled."""
    indicators = np.concatenate([variable.indicators for variable in variables])
    found = questions.marginals(Findings(cases, None), indicators, {}, route)
    errors = np.zeros(found.probabilities.shape) if found.errors is None else found.errors
    ends = np.cumsum([len(variable.indicators) for variable in variables])[:-1]
    parts = zip(variables, np.split(found.probabilities, ends), np.split(errors, ends), strict=True)
    beliefs = [_Belief(variable, variable.by_state(own), own_errors) for variable, own, own_errors in parts]
    return beliefs, found.errors is not None


def _bits(prior: np.ndarray, prior_error: float, test: _Belief) -> tuple[float, float]:
    """The mutual information, and its variance by the delta method, with the square of the bias that noise gives."""
    conditional = test.chances
    overall = (conditional @ prior / prior.sum())[:, None]
    logs = np.log2(np.divide(conditional, overall, out=np.ones_like(conditional), where=conditional > 0))
    gains = (conditional * logs).sum(0)
    noise = test.errors.max(0) ** 2
    bias = (prior * noise / np.maximum(overall, np.sqrt(noise) + _NEGLIGIBLE)).sum()
    variance = (prior**2 * noise * np.ptp(logs, axis=0) ** 2).sum() + (prior_error * np.ptp(gains)) ** 2 + bias**2
    return max(float(gains @ prior), 0), variance
