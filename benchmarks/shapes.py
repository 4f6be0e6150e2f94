"""Fits, intervals, evidence and sweeps on shapes that are drawn at random: `python benchmarks/shapes.py [JOB...]`.

$NLJ_SEED is the first shape's seed, and $NLJ_SHAPES their number. Each job reports the median ratio and the worst, with
the seed of the worst.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import load_peers, released, report, run_jobs, warm, warm_peer
from scipy.optimize import minimize
from scipy.special import ndtr

import nlj

FIRST_SEED, SHAPES = int(os.environ.get("NLJ_SEED", 0)), int(os.environ.get("NLJ_SHAPES", 60))
SEEDS = range(FIRST_SEED, FIRST_SEED + SHAPES)
BRIEFLY = {"seconds": 0.1, "at_least": 3}


class Shape(NamedTuple):
    formula: str
    data: pd.DataFrame
    peer: Callable
    """Gives the greatest log-likelihood that it finds."""
    options: tuple = ()

    def fit(self):
        return nlj.fit(self.formula, self.data, **dict(self.options))


def frame(x, y):
    return pd.DataFrame({**{f"x{i}": column.copy() for i, column in enumerate(x.T)}, "y": y})


def terms(names, generative):
    return "".join(f" {'-+'[sets]} {name}" for name, sets in zip(names, generative.tolist(), strict=True))


def chance_of_chain(rng, background, on, generative):
    p = background
    for column, sets in zip(on.T, generative, strict=True):
        p = p + column * rng.uniform(0.05, 0.6) * (sets - p)
    return p


def plain(seed, peers):
    right, x, y, generative = peers.random_chain(seed)
    return Shape(f"y ~ {right}", frame(x, y), lambda: peers.fit_chain(x, y, generative)[1])


def correlated(seed, peers):
    """The causes share three factors."""
    (right, x, _, generative), rng = peers.random_chain(seed), np.random.default_rng([seed, 1])
    loading = rng.uniform(0.3, 0.85)
    factors = rng.normal(size=(len(x), 3))[:, rng.integers(3, size=x.shape[1])]
    x = ndtr(loading * factors + (1 - loading**2) ** 0.5 * rng.normal(size=x.shape)) < x.mean(0)
    y = rng.random(len(x)) < chance_of_chain(rng, rng.uniform(0.05, 0.4), x, generative)
    return Shape(f"y ~ {right}", frame(x, y), lambda: peers.fit_chain(x, y, generative)[1])


def conjunctions(seed, peers):
    """About a third of the gates have a second cause, which is on half of the time."""
    (_, x, _, generative), rng = peers.random_chain(seed), np.random.default_rng([seed, 2])
    size = x.shape[1]
    pairs = np.flatnonzero(rng.random(size) < 1 / 3)
    x = np.hstack([x, rng.random((len(x), len(pairs))) < 0.5])
    names = [f"x{i}" for i in range(size)]
    for second, first in enumerate(pairs, size):
        names[first] += f":x{second}"

    def features():
        on = x[:, :size].copy()
        on[:, pairs] &= x[:, size:]
        return on

    y = rng.random(len(x)) < chance_of_chain(rng, rng.uniform(0.05, 0.4), features(), generative)
    return Shape("y ~ 1" + terms(names, generative), frame(x, y), lambda: peers.fit_chain(features(), y, generative)[1])


def gaps(seed, peers):
    """Up to a third of the rows have a gap, and are dropped."""
    (right, x, y, generative), rng = peers.random_chain(seed), np.random.default_rng([seed, 3])
    x = np.where(rng.random(x.shape) < rng.uniform(0, 0.4) / x.shape[1], np.nan, x)

    def peer():
        is_whole = ~np.isnan(x).any(1)
        return peers.fit_chain(x[is_whole], y[is_whole], generative)[1]

    return Shape(f"y ~ {right}", frame(x, y), peer, (("missing", "drop"),))


def groups(seed, peers):
    """From 2 to 30 uneven groups, with 50 rows or more for each cause in a typical one."""
    (right, x, y, generative), rng = peers.random_chain(seed), np.random.default_rng([seed, 4])
    count = int(np.clip(rng.integers(2, 31), 2, max(2, len(y) // (50 * x.shape[1]))))
    group = rng.choice(count, len(y), p=rng.dirichlet([5] * count))

    def peer():
        return sum(peers.fit_chain(x[group == own], y[group == own], generative)[1] for own in np.unique(group))

    return Shape(f"y ~ {right}", frame(x, y).assign(group=group), peer, (("by", "group"),))


def nested(seed, peers):
    """A background, or any of several branches: each is some causes and then the preventers of those alone."""
    (_, x, _, _), rng = peers.random_chain(seed), np.random.default_rng([seed, 5])
    branches = np.array_split(np.arange(x.shape[1]), rng.integers(1, min(x.shape[1] // 2, 6) + 1))
    branches = [np.split(own, [rng.integers(1, len(own))]) for own in branches]
    q, right = 1 - rng.uniform(0.05, 0.4), "1"
    for causes, preventers in branches:
        generative = np.r_[causes, preventers] <= causes[-1]
        q = q * (1 - chance_of_chain(rng, 0, x[:, np.r_[causes, preventers]], generative))
        right += f" + ({terms([f'x{i}' for i in np.r_[causes, preventers]], generative)[3:]})"
    y = rng.random(len(x)) > q
    return Shape(f"y ~ {right}", frame(x, y), lambda: fit_branches(x, y, branches))


def fit_branches(x, y, branches, starts=4):
    """As `peers.fit_chain`, for `nested`. The background's θ comes last."""
    columns = [[np.asfortranarray(x[:, own], float) for own in branch] for branch in branches]

    def loss(theta):
        idle = [
            [np.exp(-(on @ theta[own])) for on, own in zip(*both, strict=True)]
            for both in zip(columns, branches, strict=True)
        ]
        fails = [1 - (1 - unmade) * unblocked + 1e-300 for unmade, unblocked in idle]
        q = np.exp(-theta[-1]) * np.prod(fails, axis=0)
        seen = np.maximum(np.where(y, 1 - q, q), 1e-300)
        back, gradient = np.where(y, -q, q) / seen, np.empty(len(theta))
        gradient[-1] = back.sum()
        for (causes, preventers), on, (unmade, unblocked), fail in zip(branches, columns, idle, fails, strict=True):
            own = back * unblocked / fail
            gradient[causes], gradient[preventers] = (own * unmade) @ on[0], (own * (unmade - 1)) @ on[1]
        return -np.log(seen).mean(), gradient / len(y)

    rng, bounds = np.random.default_rng(0), [(0, 30)] * x.shape[1] + [(1e-9, 30)]
    options = {"jac": True, "method": "L-BFGS-B", "bounds": bounds, "options": {"ftol": 1e-11, "gtol": 1e-9}}
    return -len(y) * min(minimize(loss, rng.uniform(0.05, 0.6, len(bounds)), **options).fun for _ in range(starts))


def report_ratios(job, ratios, seeds=SEEDS, **figures):
    ratios = np.array(ratios)
    worst = {"worst": ratios.min(), "at_seed": seeds[ratios.argmin()]}
    report(job, median=np.median(ratios), **worst, share_at_1x=np.mean(ratios >= 1), **figures)


def beside_scipy(kind):
    logging.disable()
    peers, ratios, leads = load_peers(), [], []
    for seed in SEEDS:
        shape = kind(seed, peers)
        ratios.append(warm_peer(shape.peer, **BRIEFLY) / warm(shape.fit, **BRIEFLY))
        leads.append(np.sum(shape.fit().log_likelihood) - shape.peer())
    report_ratios(f"fit, {kind.__name__}", ratios, least_above_peer=min(leads))


def chains():
    beside_scipy(plain)


def harder_chains():
    for kind in (correlated, conjunctions, gaps, groups, nested):
        beside_scipy(kind)


def own_times():
    """The seconds of each shape's summary and evidence, and that evidence with its error, as JSON."""
    logging.disable()
    peers, records = load_peers(), []
    for seed in SEEDS[: SHAPES // 2]:
        shape = plain(seed, peers)
        jobs = (lambda s=shape: s.fit().summary()), (lambda s=shape: nlj.evidence(s.formula, s.data))
        found = jobs[1]()
        records.append([*(warm(job, seconds=0, at_least=1) for job in jobs), found.log_evidence, found.error])
    print(json.dumps(records))


def intervals_and_evidence():
    """Beside release 0.3.0, on half as many shapes."""
    command = [sys.executable, __file__, "own_times"]
    with released("0.3.0") as theirs:
        old, new = (np.array(json.loads(subprocess.check_output(command, env=env))).T for env in (theirs, os.environ))
    for place, job in enumerate(("summary", "evidence")):
        times = {"summed": old[place].sum() / new[place].sum(), "most_s": new[place].max()}
        report_ratios(job, old[place] / new[place], **times)
    errors_apart = abs(old[2] - new[2]) / np.hypot(old[3], new[3]).clip(1e-9)
    report("evidence", most_errors_apart=errors_apart.max(), largest_error=new[3].max(), theirs=old[3].max())


def random_sweep(seed, replicates, analysis):
    """Three truths, four sizes and three models, of two or three causes."""
    rng = np.random.default_rng([seed, 6])
    causes = ["A", "B", "C"][: rng.integers(2, 4)]
    rights = set()
    while len(rights) < 3:
        own = rng.permutation(causes)[: rng.integers(1, len(causes) + 1)]
        rights.add("1" + terms(own, np.sort(rng.random(len(own)) < 0.7)[::-1]))
    formulas = [f"y ~ {right}" for right in sorted(rights)]
    truths = [
        {"formula": formula, "weights": {term: rng.uniform(0.2, 0.7) for term in formula.split()[2::2]}}
        for formula in formulas
    ]
    trials = (rng.integers(2, 9) * 2 ** np.arange(4)).tolist()
    design = dict.fromkeys(causes, (0, 1))
    return {
        "replicates": replicates,
        "trials": trials,
        "design": design,
        "truth": truths,
        "analysis": {analysis: formulas},
    }


SWEEP = """
import json, sys, time, nlj
start = time.perf_counter()
nlj.sweep(json.loads(sys.argv[1]), sys.argv[2], progress=False)
print(time.perf_counter() - start)
"""
DIRECTLY = """
import json, sys, time, nlj
start = time.perf_counter()
((analysis, formulas),) = json.loads(sys.argv[1])["analysis"].items()
formulas, by = [formula.replace("y ~", "y/trials ~") for formula in formulas], "data_set"
if analysis == "compare":
    nlj.compare(formulas, sys.argv[2], by=by)
for formula in formulas * (analysis == "fit"):
    nlj.fit(formula, sys.argv[2], by=by).summary()
print(time.perf_counter() - start)
"""


def sweeps():
    """Each in a fresh process, beside the same analysis of the same data sets from a file. The aim is a ratio of 1."""
    seeds = SEEDS[: max(SHAPES // 12, 1)]
    for analysis in ("compare", "fit"):
        for replicates in (10, 1000):
            times = []
            for seed in seeds:
                spec = json.dumps(random_sweep(seed, replicates, analysis))
                with tempfile.TemporaryDirectory() as folder:
                    out, data = f"{folder}/sweep", f"{folder}/data.parquet"
                    ours = float(subprocess.check_output([sys.executable, "-c", SWEEP, spec, out]))
                    nlj.Sweep(out).data(np.arange(12 * replicates)).to_parquet(data)
                    times.append((ours, float(subprocess.check_output([sys.executable, "-c", DIRECTLY, spec, data]))))
            ours, direct = np.transpose(times)
            figures = {"median_s": np.median(ours), "direct_s": np.median(direct)}
            report_ratios(f"{analysis}, {12 * replicates:,} data sets", (1.5 * direct + 1) / ours, seeds, **figures)


if __name__ == "__main__":
    run_jobs([chains, harder_chains, intervals_and_evidence, sweeps]) if sys.argv[1:] != ["own_times"] else own_times()
