"""The parts of `learn`, each against a direct computation."""

from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nlj
from nlj.io.table import Table
from nlj.learning import candidates, literals, projection, sampling, scores
from nlj.learning import rule_kernel as rule_sampler
from nlj.learning.hypotheses import BACKGROUND, EMPTY, RuleList, Term
from nlj.model.priors import Beta
from nlj.model.variables import term_name

PRIOR = sampling.ChainPrior(Beta(2, 2), gates=0.6)


def rows_of(data):
    table, events = Table(data), data.y.to_numpy(float)
    return literals.read_rows([table[name] for name in data if name != "y"], [], events, 1 - events)


def messy(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "dose": np.where(rng.random(80) < 0.2, np.nan, rng.normal(size=80).round(2)),
            "stage": rng.integers(1, 4, 80),
            "site": rng.choice(["a", "b", "<5", None], 80),
            "male": rng.integers(0, 2, 80),
            "treated": rng.choice(["yes", "no", None], 80),
        }
    )
    return data.assign(y=rng.integers(0, 2, 80))


def log_likelihood(rows, chain, data):
    """By the public route: through the chain's formula, on the raw table."""
    names = [term_name(tuple(map(rows.literals.written, term.literals))) for term in chain.terms]
    links = (f"{'+' if term.generative else '-'} {name}{{{w}}}" for name, term, w in zip(names, *chain, strict=True))
    return nlj.fit(f"y ~ {' '.join(links)}", data, missing="level").log_likelihood


def some_chain(rows, rng):
    pairs = [frozenset(rng.choice(rows.literals.scanned, 2, replace=False).tolist()) for _ in range(3)]
    return RuleList((BACKGROUND, *map(Term, pairs, (True, False, True))), (0.3, 0.6, 0.5, 0.2))


def test_every_literal_means_what_it_says():
    data = messy(0).drop_duplicates(["dose", "stage", "site", "male", "treated"])
    rows, table = rows_of(data), Table(data)
    sums = dict(zip(rows.scanned, rows.scan.sums(np.array([rows.events, rows.misses])).T, strict=True))
    for number in range(2, len(rows.literals.column)):
        name, level, negated = rows.literals.written(number)
        on = table[name].holds(level, negated)
        expected = [data.y[on].sum(), (1 - data.y[on]).sum()]
        assert [counts[rows.holds(number)].sum() for counts in (rows.events, rows.misses)] == expected
        assert list(sums.get(number, expected)) == expected
    priors = np.bincount(rows.literals.column[2:], np.exp(rows.literals.log_priors[2:]))
    assert (priors <= 1 / 5 + 1e-12).all()


@pytest.mark.parametrize(("seed", "generative"), [(0, True), (1, False)])
def test_a_scan_gives_the_likelihood_with_one_more_gate(seed, generative):
    data, rng = messy(seed), np.random.default_rng(seed)
    rows = rows_of(data)
    chain = some_chain(rows, rng)
    context, before = candidates.Context(rows, chain), log_likelihood(rows, chain, data)
    sums = rows.scan.sums(context.gains(context.leverage(2, generative)))
    for place in rng.choice(np.flatnonzero(rows.scanned > literals.NEVER), 4):
        longer = chain.inserting(2, Term(frozenset([rows.scanned[place]]), generative), 0.55)
        assert sums[3, place] == pytest.approx(log_likelihood(rows, longer, data) - before, abs=1e-4)


def test_the_sampler_draws_from_the_posterior():
    """With one slot, every structure's posterior is an integral over two weights."""
    cells = pd.DataFrame(product((0, 1), repeat=2), columns=["A", "B"]).assign(k=[1, 2, 3, 6], n=7)
    data = (
        cells.loc[cells.index.repeat(7)].assign(y=np.tile(np.arange(7), 4) < cells.k.repeat(7)).drop(columns=["k", "n"])
    )
    rows, grid = rows_of(data), (np.arange(200) + 0.5) / 200
    base, weight, density = grid[:, None, None], grid[None, :, None], stats.beta(2, 2).pdf(grid)
    prior = {x: np.exp(rows.literals.log_priors[x]) for x in rows.literals.scanned.tolist()}
    later = {x: rule_sampler.FILLED * p for x, p in prior.items()} | {literals.ALWAYS: 1 - rule_sampler.FILLED}

    def evidence(on, generative):
        p = base + weight * on[None, None] * (generative - base)
        return density @ np.exp((rows.events * np.log(p) + rows.misses * np.log1p(-p)).sum(2)) @ density

    exact = Counter({(): (1 - PRIOR.gates) * evidence(np.zeros(len(rows)), True)})
    for *chosen, generative in product(prior, later, later, (True, False)):
        on, term = rows.on(chosen), Term(frozenset(chosen) - {literals.ALWAYS}, generative)
        mass = PRIOR.gates / 2 * prior[chosen[0]] * later[chosen[1]] * later[chosen[2]]
        exact[(term,) if on.any() else ()] += mass * evidence(on, generative)
    draws = sampling.sample(rows, EMPTY, PRIOR, 1, sampling.Effort(100, 150, 200), 0, lambda _: None).chains
    found = Counter(chain.terms[1:] for chain in draws)
    for terms, mass in exact.items():
        assert found[terms] / len(draws) == pytest.approx(mass / exact.total(), abs=0.02)


def test_an_accelerator_scores_and_draws_as_numpy_does(compiled, kernel_calls, monkeypatch):
    def work():
        rows = rows_of(messy(0))
        chain = some_chain(rows, np.random.default_rng(0))
        options = list(candidates.additions(candidates.Context(rows, chain), False, candidates.Beam(width=2, kept=2)))
        draws = sampling.sample(rows, EMPTY, PRIOR, 5, sampling.Effort(2, 1, 1), 0, lambda _: None)
        return [x.terms for x in options], [x.score for x in scores.evidences(rows, options)], draws.pooled

    monkeypatch.setattr("nlj.inference.optimise.newton._MOST_FACTORED", 0)  # so that both take the same rough steps
    monkeypatch.setattr("nlj.util.devices.on_cpu", lambda: True)
    expected = work()
    assert not kernel_calls
    monkeypatch.setattr("nlj.util.devices.on_cpu", lambda: False)
    found = work()
    assert len(set(kernel_calls)) == 3
    assert found[0] == expected[0]
    assert found[1] == pytest.approx(expected[1], abs=1e-6)
    assert found[2] == pytest.approx(expected[2], abs=1e-5)


def test_a_projection_finds_its_target_where_a_chance_rounds_to_1():
    x = np.vstack([np.eye(9, 8), np.ones(8)])
    rows = rows_of(pd.DataFrame(x.repeat(500, axis=0)).add_prefix("x").assign(y=1))
    terms = BACKGROUND, *(Term(frozenset([x]), True) for x in rows.literals.scanned[::2].tolist())
    target = RuleList(terms, (0.1, *[0.999] * 8))
    expected = rows.expecting(candidates.Context(rows, target).chance)
    found = projection.project(expected, EMPTY, [target], projection.Price.on(rows), 40)
    assert set(found.terms) == set(terms)
    assert found.weights == pytest.approx(target.weights, abs=0.01)
