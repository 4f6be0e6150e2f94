"""Fits, posteriors and learned circuits beside their peers: python benchmarks/fitting.py [JOB...]"""

import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from harness import SHARED, load_peers, once, peak_megabytes, report, run_jobs, warm, warm_peer

import nlj

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import random_circuits

BEST_BASELINES = {
    "spect": 0.458,
    "house_votes": 0.203,
    "monks1": 0.017,
    "monks2": 0.522,
    "monks3": 0.105,
    "tictactoe": 0.071,
    "titanic": 0.488,
    "mushroom": 0.001,
}
"""The lowest test log-loss of logistic regression, a tree and gradient boosting, from the data's SOURCES.md."""


def noisy_or(rng, rows, causes, density=0.3, strongest=0.3):
    x, weights = (rng.random((rows, causes)) < density).astype(int), rng.uniform(0.02, strongest, causes)
    y = (rng.random(rows) < 1 - 0.9 * np.exp(x @ np.log1p(-weights))).astype(int)
    return x, y, pd.DataFrame({**{f"x{i}": x[:, i].copy() for i in range(causes)}, "y": y})


def many_rows():
    by_hand = load_peers().fit_noisy_or
    for density in (0.1, 0.3, 0.5):
        x, y, data = noisy_or(np.random.default_rng(0), 100_000, 20, density)
        ours, peer = (lambda d=data: nlj.fit("y ~ 1 + .", d).log_likelihood), (lambda x=x, y=y: by_hand(x, y)[1])
        first, seconds, peer_seconds = once(ours), warm(ours), warm_peer(peer)
        report(
            f"20 causes on in {density:.0%} of 100,000 rows",
            ms=1e3 * seconds,
            first_ms=1e3 * first,
            above_peer=ours() - peer(),
        )
        report("  peers.fit_noisy_or", ms=1e3 * peer_seconds, speed_up=peer_seconds / seconds)


def many_data_sets():
    rng, by_hand = np.random.default_rng(0), load_peers().fit_noisy_or
    sets = [noisy_or(rng, 200, 5, 0.5, 0.6) for _ in range(1000)]
    data = pd.concat([frame.assign(set=i) for i, (*_, frame) in enumerate(sets)], ignore_index=True)
    ours, peer = (
        (lambda: nlj.fit("y ~ 1 + .", data, by="set").log_likelihood),
        (lambda: [by_hand(x, y)[1] for x, y, _ in sets]),
    )
    first, seconds, peer_seconds = once(ours), warm(ours), warm_peer(peer)
    report("1,000 data sets", ms=1e3 * seconds, first_ms=1e3 * first, least_above_peer=(ours() - peer()).min())
    report("  peers.fit_noisy_or in a loop", ms=1e3 * peer_seconds, speed_up=peer_seconds / seconds)


def ten_million_rows():
    rng, weights = np.random.default_rng(0), np.linspace(0.02, 0.2, 50)
    for rows in (10**6, 10**7):
        columns, log_q = {}, np.full(rows, np.log(0.9))
        for i, weight in enumerate(weights):
            columns[f"x{i}"] = (rng.integers(0, 5, rows, np.int8) == 0).view(np.int8)
            log_q += columns[f"x{i}"] * np.log1p(-weight)
        data = pd.DataFrame({**columns, "y": rng.random(rows) > np.exp(log_q)}, copy=False)
        seconds = once(lambda d=data: nlj.fit("y ~ 1 + .", d))
        tracemalloc.start()
        found = nlj.fit("y ~ 1 + .", data).weights
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        report(
            f"{rows:,} rows by 50 one-byte causes",
            seconds=seconds,
            peak_over_input=1 + peak / (51 * rows),
            error=np.abs(found[1:] - weights).max(),
        )


def minibatch():
    from scipy import sparse

    rng, rows, causes = np.random.default_rng(0), 2_000_000, 5000
    x = sparse.random_array((rows, causes), density=10 / causes, format="csr", rng=rng, dtype=np.float32)
    x.data[:], weights = 1, rng.uniform(0, 0.2, causes)
    y = rng.random(rows) > 0.95 * np.exp(x @ np.log1p(-weights))
    start, began = nlj.circuit("1 + .", [0.1] * (causes + 1), [f"x{i}" for i in range(causes)]), time.perf_counter()
    error = np.sqrt(np.mean((nlj.fit_minibatch(start, x, y).weights[1:] - weights) ** 2))
    report(
        "2,000,000 sparse rows by 5,000 causes",
        seconds=time.perf_counter() - began,
        rms_error=error,
        peak_mb=peak_megabytes(),
    )


def coverage():
    rng, states = np.random.default_rng(0), np.indices((2, 2)).reshape(2, -1).T
    cases = [
        ("1 + A + B", [0.2, 0.5, 0.7]),
        ("1 + A - B", [0.3, 0.6, 0.4]),
        ("1 + A + B", [0.2, 0, 0.7]),
        ("1 + A - B", [0.3, 0.6, 1]),
    ]
    for terms, weights in cases:
        events = rng.binomial(200, nlj.circuit(terms, weights)(states), (4000, 4))
        data = pd.DataFrame(np.tile(states, (4000, 1)), columns=["A", "B"]).assign(
            k=events.ravel(), n=200, set=np.arange(16_000) // 4
        )
        found, truth = nlj.fit(f"k/n ~ {terms}", data, by="set").summary(), np.tile(weights, 4000)
        covered = ((found.lower <= truth) & (truth <= found.upper)).to_numpy().reshape(-1, 3).mean(0)
        report(
            f"95% intervals of {terms}, 4,000 data sets",
            **{f"at {w}": share for w, share in zip(weights, covered, strict=True)},
        )


def posterior():
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from numpyro.diagnostics import effective_sample_size
    from numpyro.infer import MCMC, NUTS

    x, y, data = noisy_or(np.random.default_rng(0), 2000, 20)
    found = []

    def ours():
        found.append(nlj.posterior("y ~ 1 + .", data).summary().ess.min())

    first, seconds = once(ours), warm(ours)
    report("posterior, 20 causes, 2,000 rows", seconds=seconds, first_s=first, least_ess_a_second=found[-1] / seconds)

    def model(x, y):
        weights = numpyro.sample("weights", dist.Uniform(jnp.zeros(21), 1))
        numpyro.sample("y", dist.Bernoulli(-jnp.expm1(x @ jnp.log1p(-weights))), obs=y)

    numpyro.enable_x64()
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=4000, progress_bar=False)

    def peer():
        mcmc.run(jax.random.key(0), np.c_[np.ones(len(x)), x], y)
        return effective_sample_size(np.asarray(mcmc.get_samples(group_by_chain=True)["weights"])).min()

    rate = peer() / warm(peer)
    report("  NumPyro's mcmc.run", least_ess_a_second=rate, speed_up=found[-1] / seconds / rate)


def real_data():
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import GridSearchCV, StratifiedKFold

    for name, baseline in BEST_BASELINES.items():
        train, test = (
            pd.read_csv(SHARED / f"data/real/{name}_{part}.csv", keep_default_na=False) for part in ("train", "test")
        )
        effect = train.columns[-1]
        first, seconds = (once(lambda t=train, e=effect: nlj.learn(t, e)) for _ in range(2))
        learned = nlj.learn(train, effect)
        p, y = learned.predict(test).clip(0.001, 0.999), test[effect].to_numpy()
        loss = -np.log(np.where(y, p, 1 - p)).mean()
        report(
            name,
            gates=len(learned.weights),
            accuracy=np.mean((p > 0.5) == y),
            log_loss=loss,
            best_baseline=baseline,
            seconds=seconds,
            first_s=first,
        )
        print(f"  {learned.formula}")
        grid = {"min_samples_leaf": [1, 5, 20], "max_depth": [2, 4, None]}
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        search = GridSearchCV(HistGradientBoostingClassifier(random_state=0), grid, scoring="neg_log_loss", cv=folds)
        x = pd.get_dummies(train.iloc[:, :-1]).to_numpy(float)
        peer = once(lambda s=search, x=x, y=train[effect]: s.fit(x, y))
        report("  boosting with a 5-fold search of 9 settings", seconds=peer, speed_up=peer / seconds)


def planted_circuits():
    found, times = [], []
    for seed in range(200, 220):  # the search was developed on other seeds
        truth, data = random_circuits.draw(seed)
        began = time.perf_counter()
        learned = nlj.learn(data)
        times.append(time.perf_counter() - began)
        found.append(random_circuits.recovered(truth, data, learned))
    report("random circuits", of_first_10=sum(found[:10]), of_20=sum(found), median_seconds=np.median(times))
    noise = (
        pd.DataFrame(np.random.default_rng(seed).integers(0, 2, (20_000, 31))).rename(columns={30: "y"})
        for seed in range(20)
    )
    report("pure noise", background_alone_of_20=sum(nlj.learn(data).formula == "y ~ 1" for data in noise))


if __name__ == "__main__":
    run_jobs([many_rows, many_data_sets, ten_million_rows, minibatch, coverage, posterior, real_data, planted_circuits])
