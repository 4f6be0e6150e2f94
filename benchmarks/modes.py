"""Data that the models fit badly, against EM over the hidden states: `python benchmarks/modes.py [JOB...]`.

$NLJ_DATA_SETS sets how many there are.
"""

import logging
import os
import sys
from pathlib import Path

import numpy as np
from harness import once, report, run_jobs

import nlj

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from hidden_states import MODELS, Problems

DATA_SETS, STARTS, EM_STEPS = int(os.environ.get("NLJ_DATA_SETS", 20_000)), 48, 120
ALONE = 300
"""So many of each model's data sets are also fitted one at a time, which has shortcuts of its own."""
PRIORS = ["uniform", "beta(0.001,1)", "beta(0.5,0.5)", "beta(200,2)", "logical(0.5)"]


def against_em():
    """The evidence has a loose tolerance, for time's sake: its search for modes does not depend on that."""
    for number, model in enumerate(MODELS):
        rng, count = np.random.default_rng([2030, number]), DATA_SETS // len(MODELS)
        problems, blocks = Problems(model, count, rng), [slice(start, start + 20) for start in range(0, count, 20)]
        ends = [problems.em(problems.starts(STARTS, rng, some), EM_STEPS, some) for some in blocks]
        best = np.concatenate([value for value, _ in ends])
        least = np.concatenate(
            [problems.least_evidence(x, rng, some) for (_, x), some in zip(ends, blocks, strict=True)]
        )
        fitted = nlj.fit(problems.formula, problems.frame, by="set").log_likelihood.to_numpy(copy=True)
        for place, (_, own) in enumerate(problems.frame.query(f"set < {ALONE}").groupby("set")):
            fitted[place] = min(fitted[place], nlj.fit(problems.formula, own).log_likelihood)
        found = nlj.evidence(problems.formula, problems.frame, by="set", tolerance=0.2)
        report(
            problems.formula,
            data_sets=count,
            fits_under=int((fitted < best - 1e-6 - 1e-12 * abs(best)).sum()),
            fits_over=int((fitted > best + 1).sum()),
            evidence_under=int((found.log_evidence + 3 * found.error < least - 0.3).sum()),
            largest_error=found.error.max(),
        )


def slowest():
    """Warm times of single problems of up to six weights, under the defaults and under awkward priors."""
    logging.disable()
    times = []
    for seed in range(150):
        rng = np.random.default_rng([2028, seed])
        problems, prior = Problems(MODELS[seed % len(MODELS)], 1, rng), rng.choice(PRIORS)
        formula, data = problems.formula, problems.frame
        jobs = {
            "fit": lambda: nlj.fit(formula, data).summary(),  # noqa: B023
            "evidence": lambda: nlj.evidence(formula, data, prior=prior),  # noqa: B023
            "posterior": lambda: nlj.posterior(formula, data, prior=prior).summary(),  # noqa: B023
        }
        for name, job in jobs.items():
            try:
                seconds = once(job)
                times.append((once(job) if seconds > 3 else seconds, name, seed, prior))
            except nlj.ConvergenceError:
                times.append((np.inf, name, seed, prior))
    for name in jobs:
        own = sorted(time for time in times if time[1] == name)
        refused = [time for time in own if time[0] == np.inf]
        own = own[: len(own) - len(refused)]
        report(
            name,
            median_s=own[len(own) // 2][0],
            most_s=own[-1][0],
            over_5_s=sum(t[0] > 5 for t in own),
            refused=len(refused),
        )


if __name__ == "__main__":
    run_jobs([against_em, slowest])
