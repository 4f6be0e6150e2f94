"""Evidence past the exact grids. `python benchmarks/scale.py [JOB...]`; needs the bench extra and the shared data."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from harness import SHARED, once, peak_megabytes, report, run_jobs, warm, warm_peer

import nlj

KALE = ["k/n ~ 1 + gene", "k/n ~ 1 + gene - treatment"]
MIXED, MIXED_VALUE = "k/n ~ 1 + x0 + x1 + x2 + x3 + x4 + x5 + x6 - x7 - x8 - x9", -1704.1158991980838


def prior_draws(events, misses, rng, draws=10_000):
    """Kale et al.'s method: both models of each stimulus, from draws of its own. Cells are gene × treatment."""
    support = np.empty(len(events))
    for stimulus, (k, m) in enumerate(zip(events, misses, strict=True)):
        base, gene, treatment = rng.random((3, draws))
        without = np.stack([base, base + gene - base * gene])
        treated = without * (1 - treatment)
        hits, fails = np.log(without), np.log1p(-without)
        null = k.sum(1) @ hits + m.sum(1) @ fails
        full = k[:, 0] @ hits + m[:, 0] @ fails + k[:, 1] @ np.log(treated) + m[:, 1] @ np.log1p(-treated)
        support[stimulus] = np.subtract(*(x.max() + np.log(np.exp(x - x.max()).sum()) for x in (full, null)))
    return support


def kale():
    data = pd.read_csv(SHARED / "data/human/kale_2021_exp1_long.csv")
    events, trials = (data[name].to_numpy(float).reshape(-1, 2, 2) for name in "kn")
    first = once(lambda: nlj.compare(KALE, data, by="stimulus"))
    ours = warm(lambda: nlj.compare(KALE, data, by="stimulus"), 3)
    peer = warm_peer(lambda: prior_draws(events, trials - events, np.random.default_rng(0)), seconds=3)
    found, exact = (nlj.compare(KALE, data, by="stimulus", tolerance=x) for x in (None, 0))
    assert set(exact.method) == {"exact"}
    published = pd.read_csv(SHARED / "data/human/kale_2021_exp1.csv").support_monte_carlo
    off = np.abs(published - exact.support[1::2].to_numpy())
    report("256 stimuli", first_s=first, ms=1e3 * ours, peer_ms=1e3 * peer, ratio=peer / ours)
    report("  our error", most=np.abs(found.log_evidence - exact.log_evidence).max(), stated=found.error.max())
    rough = nlj.compare(KALE, data, by="stimulus", tolerance=0.01)
    seconds = warm(lambda: nlj.compare(KALE, data, by="stimulus", tolerance=0.01), 3)
    most = np.abs(rough.log_evidence - exact.log_evidence).max()
    report("  with a tolerance of 0.01", ms=1e3 * seconds, ratio=peer / seconds, most_error=most)
    report("  published values", median=off.median(), most=off.max(), over_a_tenth=int((off > 0.1).sum()))


def large_table():
    small, large = (warm(lambda n=n: nlj.causal_support(0.4 * n, n, 0.3 * n, n)) for n in (500, 5 * 10**6))
    report("one table", ms_1e3=1e3 * small, ms_1e7=1e3 * large, ratio=large / small)


def mixed_gates():
    import nautilus
    import vegas
    from scipy.optimize import minimize
    from scipy.special import expit, log_expit, ndtri

    data = pd.read_csv(SHARED / "cases/mixed_gates.csv")
    on = np.c_[np.ones(len(data)), data.filter(like="x")].T
    events, misses = data.k.to_numpy(float), (data.n - data.k).to_numpy(float)

    def log_likelihood(w):
        log_keep = np.log1p(-w)
        p = -np.expm1(log_keep[:, :8] @ on[:8]) * np.exp(log_keep[:, 8:] @ on[8:])
        return np.log(p) @ events + np.log1p(-p) @ misses

    def log_density(x):
        """Of the logits."""
        return log_likelihood(expit(x.clip(-30, 30))) + (log_expit(x) + log_expit(-x)).sum(1)

    def with_vegas(seed, draws):
        """In coordinates whitened by Laplace's approximation. On the plain cube it is at 0.07 after a million draws."""
        steps = 1e-6 * np.r_[np.zeros((1, 11)), np.eye(11)]

        def loss(x):
            values = -log_density(x + steps)
            return values[0], (values[1:] - values[0]) / 1e-6

        top = minimize(loss, np.full(11, -1.0), jac=True, options={"gtol": 0.01})
        root = 1.1 * np.linalg.cholesky(top.hess_inv)

        @vegas.lbatchintegrand
        def integrand(u):
            z = ndtri(u)
            return np.exp(log_density(top.x + z @ root.T) + top.fun + (z**2).sum(1) / 2)

        integrator = vegas.Integrator([[1e-12, 1 - 1e-12]] * 11, ran_array_generator=np.random.default_rng(seed).random)
        integrator(integrand, nitn=1, neval=draws // 2)
        mean = integrator(integrand, nitn=1, neval=draws, adapt=False).mean
        return np.log(mean) - top.fun + np.log(np.diag(root)).sum() + 5.5 * np.log(2 * np.pi)

    def with_nautilus():
        sampler = nautilus.Sampler(lambda u: u, log_likelihood, 11, n_live=500, n_networks=0, vectorized=True, seed=0)
        sampler.run(n_eff=2500, discard_exploration=True)
        values.append(sampler.log_z)

    def rms(method):
        return float(np.sqrt(np.mean([(method(seed) - MIXED_VALUE) ** 2 for seed in range(16)])))

    first, values = once(lambda: nlj.evidence(MIXED, data, tolerance=0.02)), []
    ours = warm(lambda: nlj.evidence(MIXED, data, tolerance=0.02))
    error = rms(lambda seed: nlj.evidence(MIXED, data, tolerance=0.02, seed=seed).log_evidence)
    report("mixed gates", first_s=first, ms=1e3 * ours, rms_error=error)
    draws = 1000
    while (error := rms(lambda seed, draws=draws: with_vegas(seed, draws))) > 0.02 and draws < 10**5:
        draws = int(1.5 * draws)
    peer = warm_peer(lambda: with_vegas(0, draws))
    report("  vegas", draws=draws, s=peer, rms_error=error, ratio=peer / ours)
    peer = once(with_nautilus)
    report("  nautilus", s=peer, error=abs(values[0] - MIXED_VALUE), ratio=peer / ours)


def hundred_weights(preventers=0):
    rng = np.random.default_rng(0)
    x, weights = rng.random((100_000, 99)) < 0.1, rng.random(99) * 0.3 * (rng.random(99) < 0.5)
    keep = np.log1p(-weights)
    p = (1 - 0.95 * np.exp(x[:, preventers:] @ keep[preventers:])) * np.exp(x[:, :preventers] @ keep[:preventers])
    data = pd.DataFrame(x).add_prefix("x").assign(y=rng.random(len(x)) < p)
    formula, found = "y ~ (1 + .)" + "".join(f" - x{i}" for i in range(preventers)), []
    seconds = [once(lambda s=s: found.append(nlj.evidence(formula, data, tolerance=0.1, seed=s))) for s in (0, 1)]
    report(
        f"100 weights, {preventers} preventive",
        first_s=seconds[0],
        s=seconds[1],
        error=found[0].error,
        between_seeds=abs(found[0].log_evidence - found[1].log_evidence),
        peak_mb=peak_megabytes(),
    )


def hundred_mixed_weights():
    hundred_weights(preventers=20)


def calibration():
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from known_integrals import FAMILIES

    _calibrate("within 3 stated errors", FAMILIES, range(1000, 1200))


def hidden_calibration():
    """Like hidden causes with shared weights, on large counts."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from known_integrals import like_hidden_causes

    _calibrate("hidden causes, within 3 stated errors", [like_hidden_causes], range(60))


def _calibrate(job, families, seeds):
    problems, covered = Counter(), Counter()
    for seed in seeds:
        formula, data, options, value = families[seed % len(families)](np.random.default_rng(seed))
        found = nlj.evidence(formula, data, seed=seed, **options)
        problems[found.method] += 1
        covered[found.method] += bool(abs(found.log_evidence - value) <= (3 * found.error or 1e-9))
    report(job, **{method: f"{covered[method]} of {count}" for method, count in problems.items()})


if __name__ == "__main__":
    run_jobs([kale, large_table, mixed_gates, hundred_weights, hundred_mixed_weights, calibration, hidden_calibration])
