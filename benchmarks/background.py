"""The causal background beside its peers, and long checks of its sampler: python benchmarks/background.py [JOB...]"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import SHARED, once, peak_megabytes, report, run_jobs, warm, warm_peer
from scipy.stats import chisquare

import nlj
from nlj.papers import mayrhofer

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import background_reference as reference


def paper_cells():
    partitions = np.array(reference.partitions(5))
    prior = np.array([reference.partition_weight(z, mayrhofer.COLOURS) for z in partitions])
    rng, draws = np.random.default_rng(0), 50_000

    def monte_carlo():
        """Likelihood weighting, with one set of draws for all 18 cells."""
        z = partitions[rng.choice(len(prior), draws, p=prior / prior.sum())]
        base, (w_c, w_pn) = rng.beta(1, 3, (5, draws)), rng.beta(5, 1, (2, draws))
        prevented = np.take_along_axis(rng.random((5, draws)) < rng.random(draws), z.T, 0)
        cells = []
        for p in (base, 1 - (1 - base) * (1 - w_c * (1 - w_pn * prevented))):
            same, other = (np.stack([(1 - a) * (1 - b), a * (1 - b), a * b]) for a, b in (p[1:3], p[3:5]))
            cells.append(((same * p[0]) @ other.T) / (same @ other.T))
        return np.array(cells)

    causes = mayrhofer.CELLS.get_level_values("cause").to_numpy()

    def ours():
        return nlj.Background().predict(causes, mayrhofer.PANELS, mayrhofer.COLOURS).probability.to_numpy()

    first, seconds, peer = once(ours), warm(ours), warm_peer(monte_carlo)
    report("the paper's 18 cells", ms=1e3 * seconds, first_ms=1e3 * first)
    error = np.abs(monte_carlo().ravel() - ours()).max()
    report("  NumPy, 50,000 draws", ms=1e3 * peer, error=error, speed_up=peer / seconds)


def _one_panel(name, features):
    size = len(next(iter(features.values())))
    effects = [*np.random.default_rng(0).integers(0, 2, size - 1), "?"]

    def ours():
        assert nlj.Background().predict(1, effects, features).method[0] == "exact"

    first = once(ours)
    report(name, ms=1e3 * warm(ours), first_ms=1e3 * first, peak_mb=peak_megabytes())


def distinct_effects():
    _one_panel("14 effects that all differ", {f"f{bit}": np.arange(14) >> bit & 1 for bit in range(4)})


def two_colours():
    _one_panel("200 effects of two colours", {"colour": np.arange(200) % 2})


def adjusted_rand_index(left, right):
    table = pd.crosstab(np.asarray(left), np.asarray(right)).to_numpy()
    both, rows, columns, everything = ((x * (x - 1)).sum() for x in (table, table.sum(1), table.sum(0), table.sum()))
    chance = rows * columns / everything
    return (both - chance) / ((rows + columns) / 2 - chance)


def recovery():
    for seed in range(10):
        data, truth, features = reference.four_categories(seed)
        start = time.perf_counter()
        learned = nlj.Background().learn(data, features=features, sampling=nlj.Sampling(seed=seed))
        report(
            f"100 objects, seed {seed}",
            seconds=time.perf_counter() - start,
            rand_index=adjusted_rand_index(learned.partition, truth),
            ranked_first=set(learned.relevance.nlargest(2).index) == {"brand", "batch"},
            peak_mb=peak_megabytes(),
        )


def sampler_speed():
    from stock_mixture import effective_draws

    data, _, features = reference.four_categories(0)
    found = []

    def ours():
        found.append(nlj.Background().learn(data, features=features).summary().ess["log_likelihood"])

    first, seconds = once(ours), once(ours)
    report("sampler, warm-up included", seconds=seconds, first_s=first, ess=found[-1], ess_a_second=found[-1] / seconds)
    ess, peer_seconds = effective_draws(data, features)
    rate = ess / peer_seconds
    report(
        "  stock NumPyro, likewise",
        seconds=peer_seconds,
        ess=ess,
        ess_a_second=rate,
        speed_up=found[-1] / seconds / rate,
    )


def honest_errors():
    rng, scores = np.random.default_rng(0), []
    for seed in range(200):
        panel = (1, [*rng.integers(0, 2, 6), "?"], {name: rng.integers(0, 2, 7) for name in "ab"})
        model = nlj.Background(levels={"a": 2, "b": 2})
        sampled = model.predict(*panel, method="sampled", sampling=nlj.Sampling(seed=seed))
        scores.append((sampled.probability[0] - model.predict(*panel).probability[0]) / sampled.error[0])
    report(
        "sampled minus exact, in stated errors, 200 panels",
        rms=np.sqrt(np.mean(np.square(scores))),
        largest=np.abs(scores).max(),
    )


def calibration():
    ranks = pd.DataFrame([reference.calibration_ranks(nlj, seed) for seed in range(500)])
    report(
        "calibration, 500 worlds, p of uniform ranks",
        **{name: chisquare(np.bincount(x // 2)).pvalue for name, x in ranks.items()},
    )


def bootstrap_test():
    model = mayrhofer.predictions(nlj.Background())[0]
    for noise in (1.0, 1.5, 2.0):
        rates = {}
        for name, means in {"size": (model + model.swapaxes(1, 2)) / 2, "power": model}.items():
            simulated = (nlj.simulate_ratings(means, noise=noise, seed=seed) for seed in range(1000))
            rates[name] = np.mean(
                [nlj.variance_ratio_test(x, samples=999, seed=i).p_value <= 0.05 for i, x in enumerate(simulated)]
            )
        report(f"variance-ratio test at 5%, 60 participants, noise {noise}", **rates)


def human_judgments():
    models = {
        "Bayes net": nlj.Background(
            shared=True, base_rate=0.25, cause_strength=0.8, preventer_rate=0, preventer_strength=0
        ),
        "preventers": nlj.Background(),
        "preventers and a generative cause": nlj.Background(generative=True),
    }
    rehder = pd.read_csv(SHARED / "data/human/rehder_waldmann_2017_common_cause.csv")
    kolvoort = pd.read_csv(SHARED / "data/human/kolvoort_davis_common_cause.csv").query("excluded == 0")
    for name, model in models.items():
        for source, data in {"Rehder & Waldmann": rehder, "Kolvoort & Davis": kolvoort}.items():
            fit = nlj.fit_background(model, data, cause="c", effects=["e1", "e2"])
            report(
                f"{source}, {name}",
                fitted=fit.error,
                held_out=fit.held_out_error,
                held_out_means=fit.held_out_mean_error,
            )


if __name__ == "__main__":
    speed = [paper_cells, distinct_effects, two_colours, sampler_speed]
    run_jobs([*speed, recovery, honest_errors, calibration, bootstrap_test, human_judgments])
