"""Hidden causes that `learn` recovers, and how soon: python benchmarks/hidden.py [JOB...]"""

import statistics
import sys
import time

import numpy as np
import pandas as pd
from harness import ROOT, SHARED, load_peers, report, run_jobs
from scipy.optimize import linear_sum_assignment

import nlj

sys.path.append(str(ROOT / "tests"))
from planted_causes import as_arrays, draw, planted, recovered

TRAINING_ROWS = 9000


def frame_of(rates, weights, rows, rng):
    return pd.DataFrame(draw(rates, weights, rows, rng)).add_prefix("x")


def timed(frame, hidden=10, **options):
    wall, cpu = time.perf_counter(), time.process_time()
    fit = nlj.learn(frame, hidden=hidden, progress=False, **options)
    return fit, time.perf_counter() - wall, time.process_time() - cpu


def network_of(rates, weights, effects):
    causes = [f"h{number}" for number in range(len(rates))]
    links = pd.DataFrame(weights, ["1", *causes], effects).stack().rename_axis(["cause", "effect"])
    base_rates = pd.DataFrame({"cause": "1", "effect": causes, "weight": rates})
    return nlj.network(pd.concat([base_rates, links[links > 0].reset_index(name="weight")]))


def images():
    """Buhai et al.'s 8 causes of 64 pixels, in ten seeds."""
    frame = pd.read_csv(SHARED / "data/networks/buhai_img.csv.gz")
    truth, held_out = nlj.network(SHARED / "data/networks/buhai_img_links.csv"), frame[TRAINING_ROWS:]
    fits, walls, cpus = zip(*(timed(frame[:TRAINING_ROWS], seed=seed) for seed in range(10)), strict=True)
    weights = as_arrays(truth, frame.columns)[1]
    report(
        "images, 10 seeds",
        all_8_recovered=sum(recovered(weights, *as_arrays(fit, frame.columns)) == 8 == len(fit.causes) for fit in fits),
        median_s=statistics.median(walls),
        longest_s=max(walls),
        median_cpu_s=statistics.median(cpus),
        worst_held_out=f"{min(fit.network.log_prob(held_out).mean() for fit in fits):.3f}",
        truth=f"{truth.log_prob(held_out).mean():.3f}",
    )


def overlapping():
    """8 weak or overlapping causes of 64 effects. The last problem has gaps in a fifth of its cells."""
    for seed, kind in enumerate(["weak", "faint", "dense", "nested", "twins", "regions", "weak"], 100):
        rng = np.random.default_rng(seed)
        rates, weights = planted(kind, rng)
        frame, held_out = (frame_of(rates, weights, rows, rng) for rows in (TRAINING_ROWS, 3000))
        has_gaps = seed == 106
        fit, wall, cpu = timed(frame.astype(float).mask(rng.random(frame.shape) < 0.2 * has_gaps))
        truth = network_of(rates, weights, frame.columns)
        report(
            kind + ", with gaps" * has_gaps,
            found=len(fit.causes),
            recovered=recovered(weights, *as_arrays(fit, frame.columns)),
            held_out_loss=truth.log_prob(held_out).mean() - fit.network.log_prob(held_out).mean(),
            seconds=wall,
            cpu_s=cpu,
        )


def words():
    """Postings by 100 words. Held out are the other rows that have at most 12 words."""
    frame = pd.read_csv(SHARED / "data/networks/tiny20.csv.gz")
    training, rest = frame[:11_369], frame[11_369:]
    fit, wall, _ = timed(training, hidden=44)
    rates, weights = as_arrays(fit, frame.columns)
    held_out = load_peers().layer_log_likelihood(rest[rest.sum(axis=1) <= 12], rates, weights[0], weights[1:].T)
    report("words", seconds=wall, causes=len(rates), held_out=f"{held_out.mean():.3f}", error=fit.error)


def many():
    """50 planted causes of 300 effects, each with about 12 links, on 10,000 rows."""
    for seed in range(2):
        rng = np.random.default_rng(seed)
        links = (rng.random((50, 300)) < 0.04) * rng.uniform(0.3, 0.9, (50, 300))
        rates, weights = rng.uniform(0.025, 0.1, 50), np.vstack([rng.uniform(0.001, 0.02, 300), links])
        frame = frame_of(rates, weights, 10_000, rng)
        fit, wall, _ = timed(frame, hidden=70)
        found = recovered(weights, *as_arrays(fit, frame.columns))
        report("50 planted causes", seconds=wall, causes=len(fit.causes), recovered=found, error=fit.error)


def independent():
    rng, found = np.random.default_rng(0), []
    for rows, effects in [(50, 10), (200, 100), (1000, 5), (2000, 30), (9000, 64)] * 4:
        backgrounds = rng.uniform(0, rng.choice([0.03, 0.3, 1]), (1, effects))
        frame = frame_of(np.zeros(0), backgrounds, rows, rng)
        found.append(len(timed(frame, hidden=int(rng.choice([10, 50])))[0].causes))
    report("independent columns", data_sets=len(found), causes_found=sum(found))


def intervals():
    """How often the 95% interval of a weight that was kept covers its true value."""
    for kind, rows in [("strong", 300), ("weak", 2000)]:
        covered = []
        for seed in range(8):
            rng = np.random.default_rng(seed)
            rates, weights = planted(kind, rng, causes=3, effects=30)
            frame = frame_of(rates, weights, rows, rng)
            fit = timed(frame)[0]
            distances = np.abs(as_arrays(fit, frame.columns)[1][1:, None] - weights[None, 1:]).sum(2)
            true = {("1", effect): weight for effect, weight in zip(frame.columns, weights[0], strict=True)}
            for found, cause in zip(*linear_sum_assignment(distances), strict=True):
                true["1", fit.causes[found]] = rates[cause]
                true |= {(fit.causes[found], x): w for x, w in zip(frame.columns, weights[1 + cause], strict=True)}
            records = fit.summary().itertuples()
            covered += [row.lower <= true.get((row.term, row.effect), 0) <= row.upper for row in records]
        report(f"95% intervals, {kind} causes, {rows} rows", weights=len(covered), covered=np.mean(covered))


if __name__ == "__main__":
    run_jobs([images, overlapping, words, many, independent, intervals])
