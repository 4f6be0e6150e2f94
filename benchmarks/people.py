"""Pooled weights, choices, theories' shares, and the background fitted with categories."""

import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import ROOT, SHARED, once, report, run_jobs, warm

import nlj

sys.path.insert(0, str(ROOT / "tests"))
from pooled_reference import one_rate, random_groups
from simulated_raters import alien_judgments

GROUPS = {
    "rat_tumours": "k/n ~ 1",
    "catheters": "k/n ~ 1 - treated",
    "beta_blockers": "k/n ~ 1 - treated",
    "bramley_links": "k/n ~ 1 + indirect + direct",
}


def nuts(data):
    """Four non-centred chains of 500 + 1,000 steps, compiled once, two at a time. It returns the groups' means."""
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS

    group, names = pd.factorize(data.group)
    on = np.column_stack([np.ones(len(data)), data.drop(columns=["group", "k", "n"])]).astype(np.float32)
    k, n = data.k.to_numpy(np.float32), data.n.to_numpy(np.float32)

    def model():
        mean = numpyro.sample("mean", dist.Logistic().expand([on.shape[1]]))
        spread = numpyro.sample("spread", dist.HalfNormal().expand([on.shape[1]]))
        logits = mean + spread * numpyro.sample("z", dist.Normal().expand([len(names), on.shape[1]]))
        numpyro.deterministic("weights", jax.nn.sigmoid(logits))
        log_failures = on * jax.nn.log_sigmoid(-logits)[group]
        if "treated" in data:
            present = jax.nn.log_sigmoid(logits[:, 0])[group] + log_failures[:, 1]
            absent = jnp.log(-jnp.expm1(present))
        else:
            absent = log_failures.sum(1)
            present = jnp.log(-jnp.expm1(absent))
        numpyro.factor("trials", k @ present + (n - k) @ absent)

    @jax.jit
    def chain(seed):
        run = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)
        run.run(jax.random.key(seed))
        return run.get_samples()["weights"].mean(0)

    chain(0).block_until_ready()

    def job():
        with ThreadPoolExecutor(2) as threads:
            return np.mean(list(threads.map(lambda seed: np.asarray(chain(seed)), range(4))), axis=0)

    return job


def pooling():
    from nlj.inference.pooling import grids

    for name, formula in GROUPS.items():
        data = pd.read_csv(SHARED / f"data/groups/{name}.csv")

        def means(formula=formula, data=data):
            return nlj.posterior(formula, data, pool="group").mean.to_numpy()

        ours, peer = warm(means, 0.3, 1), once(nuts(data))
        usual = means()
        with patch.object(grids, "_FINER", 1.6), patch.object(grids, "POOLING_BUDGET", 2**32):
            apart = abs(means() - usual).max()
        report(name, seconds=ours, nuts=peer, ratio=peer / ours, from_a_finer_grid=apart)


def thousand():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"person": np.arange(1000).repeat(2), "A": [0, 1] * 1000, "n": 20})
    weights = 1 / (1 + np.exp(-rng.normal([-1.5, 0.5], 0.7, (1000, 2)))).repeat(2, axis=0)
    data["k"] = rng.binomial(20, 1 - (1 - weights[:, 0]) * (1 - data.A * weights[:, 1]))
    for vary in ("A", None):
        seconds = warm(lambda vary=vary: nlj.posterior("k/n ~ 1 + A", data, pool="person", vary=vary).summary(), 0, 1)
        report(f"1,000 people, {vary or 'both weights'} varying", seconds=seconds)


def calibration():
    rng, within, misses = np.random.default_rng(1), 0, []
    for _ in range(100):
        data = random_groups(rng, most=1000)
        found = nlj.evidence("k/n ~ 1", data, pool="group")
        misses.append(abs(found.log_evidence - one_rate(data["k"], data["n"], (70, 32, 121))[0]))
        within += misses[-1] <= 3 * found.error
    report("pooled evidence against nested rules", within_three_errors=within, worst=max(misses))


def choices():
    data = pd.read_csv(SHARED / "data/human/bramley_2017_exp1.csv").query("nodes == 3")

    def job():
        found = nlj.graphs(data, list("ABC"), background="w_background", link="w_link", by=["participant", "problem"])
        return found.choices("judged_graph", "participant")

    report("Bramley's choices, each person alone", first=once(job), warm=warm(job), people=job().participant.nunique())


def shares(runs=20):
    """Fifty people rate the conditions of the example, with noise of half the theory's own spread."""
    example = (
        nlj.ratings(ROOT / "examples/raters.csv").predictions.fillna({"prior": "uniform"}).query("prior == 'uniform'")
    )
    conditions = pd.read_csv(ROOT / "examples/raters.csv").loc[lambda rows: rows.participant == rows.participant[0]]
    values = example.assign(row=example.row - 2).pivot(index="row", columns="theory", values="value")
    values = values.reindex(conditions.index).apply(lambda x: (x - x.mean()) / x.std())
    rng = np.random.default_rng(0)
    for halves in (("strength", "strength"), ("strength", "support")):
        differ = 0
        for _ in range(runs):
            ratings = [values[halves[i % 2]] + rng.normal(0, 0.5, len(values)) for i in range(50)]
            data = pd.concat([conditions.assign(participant=i, rating=own) for i, own in enumerate(ratings)])
            differ += nlj.ratings(data).shares.people_differ[0]
        report(" and ".join(halves), said_to_differ=int(differ), runs=runs)


def aliens():
    objects = {"categories": ["green", "yellow", "green", "yellow"]}
    fixed = {"cause_strength": 0.9, "preventer_strength": 0.8}
    data, effects = alien_judgments(nlj.Background(**fixed, preventer_rate=0.3), objects, people=60, noise=10)
    for name, shared, own in (("categories", False, objects), ("one shared preventer", True, {})):
        start = nlj.Background(**fixed, base_rate=0.25, preventer_rate=0.5, shared=shared)
        free = ["base_rate", "cause_strength", "preventer_strength", "preventer_rate"]
        for some in (free, free[-1:]):
            found = nlj.fit_background(start, data, cause="c", effects=effects, free=some, **own)
            report(name, free=len(some), rate_for_0_3=found.background.preventer_rate, held_out=found.held_out_error)


if __name__ == "__main__":
    run_jobs([pooling, thousand, calibration, choices, shares, aliens])
