"""The next test: what each unknown variable T would tell of those asked.

The mutual information with an asked variable A is Σ P(a)·P(t | a)·log₂ P(t | a) / P(t). One case for each state a
gives P(t | a) for every test at once.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from nlj.model.cases import Cases
from nlj.queries.findings import Findings
from nlj.queries.options import SAMPLED, Route
from nlj.queries.questions import Marginals, Questions
from nlj.queries.unknowns import Unknown, unknowns_among
from nlj.util.errors import InputError
from nlj.util.progress import tracked

_NEGLIGIBLE = 1e-12
"""A state with less chance adds nothing, and may be impossible but for rounding."""


def next_test_records(questions: Questions, findings: Findings, asked: np.ndarray, route: Route) -> pd.DataFrame:
    graph, case = questions.graph, findings.cases
    if not (targets := unknowns_among(graph, case, asked)):
        raise InputError("every variable that is asked is given or set, so no test can tell more")
    is_asked = graph.with_siblings(asked.tolist())
    tests = unknowns_among(graph, case, (node for node in range(len(graph.nodes)) if node not in is_asked))
    indicators = np.array([indicator for test in tests for indicator in test.indicators], np.intp)
    ends = np.cumsum([len(test.indicators) for test in tests], dtype=int)[:-1]
    route = replace(route, skips_rows=False)

    def marginals(cases: Cases, wanted: np.ndarray) -> Marginals:
        return questions.marginals(Findings(cases, None), wanted, {}, route)

    own = np.concatenate([target.indicators for target in targets])
    before = marginals(case, own)
    of_targets = np.split(before.probabilities, np.cumsum([len(target.indicators) for target in targets])[:-1])
    information, variance, is_sampled = np.zeros(len(tests)), np.zeros(len(tests)), before.errors is not None
    for target, of_target in tracked(list(zip(targets, of_targets, strict=True)) if tests else [], "Tests"):
        chances = target.by_state(of_target)[:, 0]
        if len(states := np.flatnonzero(chances > _NEGLIGIBLE)) < 2:
            continue
        given = marginals(target.observed(case.select(0 * states), states), indicators)
        is_sampled |= given.errors is not None
        errors = np.zeros(given.probabilities.shape) if given.errors is None else given.errors
        of_prior = 0 if before.errors is None else before.errors[np.isin(own, target.indicators)].max()
        by_test = zip(tests, np.split(given.probabilities, ends), np.split(errors, ends), strict=True)
        bits, squares = np.transpose([_bits(chances[states], of_prior, *each) for each in by_test])
        information, variance = information + bits, variance + squares

    records = pd.DataFrame(
        {"variable": pd.Series([test.name for test in tests], dtype=str), "information": information}
    )
    if is_sampled:
        records = records.assign(error=np.sqrt(variance), method=SAMPLED)
    return records.sort_values("information", ascending=False, kind="stable", ignore_index=True)


def _bits(
    prior: np.ndarray, prior_error: float, test: Unknown, given: np.ndarray, errors: np.ndarray
) -> tuple[float, float]:
    """The mutual information, and its variance by the delta method, with the square of the bias that noise gives."""
    conditional = test.by_state(given)
    overall = (conditional @ prior / prior.sum())[:, None]
    logs = np.log2(np.divide(conditional, overall, out=np.ones_like(conditional), where=conditional > 0))
    gains = (conditional * logs).sum(0)
    noise = errors.max(0) ** 2
    bias = (prior * noise / np.maximum(overall, np.sqrt(noise) + _NEGLIGIBLE)).sum()
    variance = (prior**2 * noise * np.ptp(logs, axis=0) ** 2).sum() + (prior_error * np.ptp(gains)) ** 2 + bias**2
    return max(float(gains @ prior), 0), variance
