"""Fits of networks, with and without gaps, beside pyAgrum's EM, an EM written for one model, and release 0.2.0."""

import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
from harness import SHARED, once, peak_megabytes, released, report, run_jobs, warm

import nlj


def layer(causes, effects, links, rows, seed=0):
    """Formulas, and complete rows drawn from them. Each effect has `links` causes."""
    rng, names = np.random.default_rng(seed), [f"c{i}" for i in range(causes)]
    formulas = [f"{name} ~ 1" for name in names]
    formulas += [
        f"e{j} ~ 1 + " + " + ".join(np.roll(names, j)[:links] if links < causes else names) for j in range(effects)
    ]
    net = nlj.network(formulas)
    strengths = rng.uniform(0.3, 0.9, len(net.terms)) * (rng.random(len(net.terms)) < 5 / links)
    rates = rng.uniform(0.05, 0.3, len(net.terms))
    return formulas, net.with_weights(np.where([t.endswith("~ 1") for t in net.terms], rates, strengths)).sample(rows)


def with_gaps(data, columns, seed=1):
    return data.mask((np.random.default_rng(seed).random(data.shape) < 0.2) & data.columns.isin(columns)[None])


def two_layer_em(data, linked):
    """The log-likelihood at convergence. `linked[effect, cause]`; every state of the causes is listed."""
    rows = data.fillna(-1).value_counts()
    values, counts, causes = np.array(rows.index.tolist()), rows.to_numpy(), linked.shape[1]
    states = np.indices((2,) * causes).reshape(causes, -1).T
    barred = -1e9 * (values[:, None, :causes] == 1 - states[None]).any(2)
    present, absent = ((values[:, causes:] == value) * 1.0 for value in (1, 0))
    on, rates, last = np.c_[np.ones(len(states)), states], np.full(causes, 0.3), -np.inf
    weights = 0.3 * np.c_[np.ones(len(linked)), linked]
    while True:
        log_q = on @ np.log1p(-weights).T
        p, prior = -np.expm1(log_q), states @ np.log(rates) + (1 - states) @ np.log1p(-rates)
        joint = np.exp(barred + prior + present @ np.log(p).T + absent @ log_q.T)
        sums = joint.sum(1)
        if (value := counts @ np.log(sums)) - last < 1e-7:
            return value
        mass, last = joint * (counts / sums)[:, None], value
        rates = mass.sum(0) @ states / counts.sum()
        weights = weights * ((present.T @ mass / p.T) @ on) / ((present + absent).T @ mass @ on)


def small_with_gaps():
    import pyagrum

    formulas, data = layer(3, 6, 2, 2000)
    data = with_gaps(data, data.columns)
    first = once(lambda: nlj.fit(formulas, data, missing="keep"))
    ours, found = warm(lambda: nlj.fit(formulas, data, missing="keep")), nlj.fit(formulas, data, missing="keep")
    linked = np.array([[f"c{i}" in formula for i in range(3)] for formula in formulas[3:]])
    template = nlj.to_pyagrum(found.network)

    def by_pyagrum():
        learner = pyagrum.BNLearner(data.replace({0: "absent", 1: "present"}).fillna("?"), template, ["?"])
        learner.useEM(1e-4)
        learner.useSmoothingPrior(1e-6)
        learner.learnParameters(template.dag())

    peer, by_hand = once(by_pyagrum), warm(lambda: two_layer_em(data, linked))
    figures = {"first_s": first, "ms": 1e3 * ours, "pyagrum_s": peer, "ratio": peer / ours, "own_em_ms": 1e3 * by_hand}
    report("3 causes, 6 effects, 20% gaps", **figures, over_em=found.log_likelihood - two_layer_em(data, linked))


def complete_layer():
    formulas, data = layer(40, 60, 40, 20_000)
    first, ours = once(lambda: nlj.fit(formulas[40:], data)), warm(lambda: nlj.fit(formulas[40:], data))
    loop = (
        "import sys, time, nlj, pandas; data = pandas.read_parquet(sys.argv[1])\n"
        "for _ in range(2):\n"
        "    start = time.perf_counter(); total = sum(nlj.fit(f, data).log_likelihood for f in sys.argv[2:])\n"
        "print(time.perf_counter() - start, total)"
    )
    with released() as environment, tempfile.TemporaryDirectory() as folder:
        data.to_parquet(path := f"{folder}/layer.parquet")
        command = [sys.executable, "-c", loop, path, *formulas[40:]]
        peer, total = map(float, subprocess.check_output(command, env=environment, cwd=folder).split())
    gain = nlj.fit(formulas[40:], data).log_likelihood - total
    report("40 causes, 60 effects, 20,000 rows", first_s=first, s=ours, release_s=peer, ratio=peer / ours, over_it=gain)


def layer_with_gaps():
    formulas, data = layer(40, 60, 40, 20_000)
    data, fits = with_gaps(data, [*data.columns[:10], *data.columns[40:]]), []
    seconds = once(lambda: fits.append(nlj.fit(formulas, data, missing="keep")))
    report("the same with gaps", first_s=seconds, summary_s=once(fits[0].summary), peak_mb=peak_megabytes())


def house_votes():
    data = pd.read_csv(SHARED / "data" / "real" / "house_votes_blanks.csv")
    votes = data.columns.drop("republican")
    model = ["republican ~ 1", *(f"{vote} ~ republican + republican[0]" for vote in votes)]
    chained = [model[0], model[1], *(f"{each} + {vote}" for each, vote in zip(model[2:], votes, strict=False))]
    for name, formulas in (("each vote by party", model), ("and by the vote before", chained)):
        fits = []
        seconds = once(lambda formulas=formulas, fits=fits: fits.append(nlj.fit(formulas, data, missing="keep")))
        report(
            f"house votes, {name}",
            first_s=seconds,
            summary_s=once(fits[0].summary),
            log_likelihood=fits[0].log_likelihood,
        )


def calibration():
    """Sampled evidence against the exact grid, on random states with gaps or a hidden cause."""
    from nlj.inference import incomplete

    models = [
        "A ~ 1; B ~ 1{0.2} + A; C ~ 1 - B",
        "A ~ 1; B, C ~ 1{b} + A{w}",
        "A ~ 1{0.4}; B ~ 1 - A; C ~ 1{0.1} + A:B + B{0.5}",
    ]
    ratios, most_nodes = [], incomplete._MAX_NODES
    for seed in range(120):
        rng = np.random.default_rng(seed)
        states = rng.choice(8, rng.integers(10, 50), p=rng.dirichlet(np.ones(8)))
        data = pd.DataFrame(states[:, None] >> np.arange(3) & 1, columns=list("ABC"))
        options = {"missing": "keep", "hidden": "A" if seed % 2 else None, "seed": seed}
        found = []
        for incomplete._MAX_NODES in (most_nodes, 0):
            found.append(nlj.evidence(models[seed % 3], with_gaps(data, list("ABC"), seed), **options))
        if (found[0].method, found[1].method) == ("exact", "sampled"):
            ratios.append(abs(found[1].log_evidence - found[0].log_evidence) / found[1].error)
    report("errors with gaps", problems=len(ratios), within_3_errors=int(np.less(ratios, 3).sum()), worst=max(ratios))


if __name__ == "__main__":
    run_jobs([small_with_gaps, complete_layer, layer_with_gaps, house_votes, calibration])
