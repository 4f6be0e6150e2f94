"""Queries of networks, beside pyAgrum's exact engines and a recursion written for two layers of noisy-ORs."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pgmpy
import pyagrum
from harness import SHARED, load_peers, once, peak_megabytes, report, run_jobs, warm

import nlj

NETWORKS = SHARED / "data" / "networks"
EXAMPLES = Path(pgmpy.__file__).parent / "utils" / "example_models"
ENGINES = pyagrum.LazyPropagation, pyagrum.ShaferShenoyInference


def as_mappings(cases):
    return [{name: value for name, value in row.items() if not pd.isna(value)} for row in cases.to_dict("records")]


def peer_seconds(bayes_net, cases, asked):
    """For one case, by the quicker engine; and the last case's marginals."""

    def run(inference):
        for given in cases:
            inference.setEvidence(given)
            inference.makeInference()
            found = [inference.posterior(name).toarray() for name in asked]
        return found

    engines = [engine(bayes_net) for engine in ENGINES]
    for inference in engines:
        inference.setTargets(set(asked))
    seconds = min(warm(partial(run, inference), seconds=0.3, at_least=1) for inference in engines) / len(cases)
    return seconds, dict(zip(asked, run(engines[0]), strict=True))


def beside_pyagrum(name, rows=1000, singly=20, share=0.7):
    """All marginals, on cases drawn from the network, in which each leaf is seen with the chance `share`."""
    path = EXAMPLES / f"{name}.bif.gz"
    start = time.perf_counter()
    net = nlj.network(path)
    loading, graph = time.perf_counter() - start, net.graph
    causes = {graph.indicators[parent].column for parents in graph.parents for parent in parents}
    states = {each.column: each.states for each in graph.indicators}
    drawn = net.sample(rows)[[column for column in states if column not in causes]]
    drawn = drawn.apply(lambda x: x.map(dict(enumerate(states[x.name]))) if x.dtype.kind == "i" else x)
    cases = drawn.where(np.random.default_rng(0).random(drawn.shape) < share)
    some = as_mappings(cases[:singly])
    first = once(lambda: net.query(some[0]))
    alone = warm(lambda: list(map(net.query, some)), seconds=0.3, at_least=1) / len(some)
    together = warm(lambda: net.query(cases), seconds=0.5, at_least=1) / rows
    peer, posteriors = peer_seconds(bayes_net := nlj.to_pyagrum(net, form="table"), some, list(states))
    expected = [
        posteriors[each.column][bayes_net[each.column].index(each.level or each.states[1])] for each in graph.indicators
    ]
    figures = {"first_answer_s": loading + first, "peer_ms": 1e3 * peer, "ms": 1e3 * alone, "ratio": peer / alone}
    figures |= {"cases": rows, "ms_a_case": 1e3 * together, "ratio_together": peer / together}
    report(name, **figures, error=np.abs(net.query(some[-1]) - expected).max(), peak_mb=peak_megabytes())


def standard():
    for name in ("alarm", "child", "hailfinder", "hepar2", "insurance", "win95pts", "andes", "pathfinder"):
        beside_pyagrum(name)


def larger():
    for name in ("pigs", "water", "mildew", "barley", "diabetes", "munin2", "munin3", "munin4", "munin"):
        beside_pyagrum(name, rows=8, singly=2, share=1)


def promedas():
    for case in (11, 13, 18):
        net = nlj.network(NETWORKS / f"promedas_{case}_links.csv.gz")
        answer = pd.read_csv(NETWORKS / f"promedas_{case}_answer.csv.gz", index_col=0)
        ask = partial(net.query, answer.given.dropna().to_dict(), method="exact")
        first, error = once(ask), (ask() - answer.probability).abs().max()
        report(f"Promedas {case}", first_s=first, ms=1e3 * warm(ask), error=error)


def links_of(rates, backgrounds, weights):
    finding, disease = np.nonzero(weights)
    diseases, findings = (np.array([f"{kind}{i}" for i in range(len(x))]) for kind, x in (("d", rates), ("f", weights)))
    causes = np.r_[["1"] * (len(rates) + len(weights)), diseases[disease]]
    effects = np.r_[diseases, findings, findings[finding]]
    return pd.DataFrame(
        {"cause": causes, "effect": effects, "weight": np.r_[rates, backgrounds, weights[finding, disease]]}
    )


def recursion(rates, backgrounds, weights, present, absent):
    """The diseases' posteriors, with one axis for each present finding from its first shared cause to its last."""
    on = rates * np.prod(1 - weights[absent], axis=0)
    on, own = on / (on + 1 - rates), weights[present]
    links = (own > 0).sum(0)
    idle = np.where(links == 1, 1 - on * own, 1)
    off = (1 - backgrounds[present]) * idle.prod(1)
    waiting = {d: set(np.flatnonzero(own[:, d]).tolist()) for d in np.flatnonzero(links > 1).tolist()}
    left, axes, state, tape = (own[:, links > 1] > 0).sum(1), [], np.ones(()), []
    while waiting:
        d = min(waiting, key=lambda d: len(waiting[d].difference(axes)) - sum(left[f] == 1 for f in waiting[d]))
        for f in waiting[d].difference(axes):
            tape.append(("open", f, state))
            state, axes = np.multiply.outer([off[f], 1 - off[f]], state), [f, *axes]
        gates = [(axes.index(f), own[f, d]) for f in waiting[d]]
        fired = state.copy()
        for axis, weight in gates:
            halves = fired.reshape(2**axis, 2, -1)
            halves[:, 1] += weight * halves[:, 0]
            halves[:, 0] *= 1 - weight
        tape.append(("cause", (d, gates), fired))
        state = (1 - on[d]) * state + on[d] * fired
        for f in waiting.pop(d):
            left[f] -= 1
            if not left[f]:
                tape.append(("close", axes.index(f), state.shape))
                state = state.take(1, axes.index(f))
                axes.remove(f)
    posterior, back, if_on, if_off = on.copy(), 1 / state, 1 / (1 - off), np.zeros(len(off))
    for step, what, saved in reversed(tape):
        if step == "close":
            back, narrow = np.zeros(saved), back
            back[(slice(None),) * what + (1,)] = narrow
        elif step == "open":
            if_off[what], if_on[what] = np.vdot(back[0], saved), np.vdot(back[1], saved)
            back = off[what] * back[0] + (1 - off[what]) * back[1]
        else:
            (d, gates), through = what, back.copy()
            posterior[d] = on[d] * np.vdot(back, saved)
            for axis, weight in gates:
                halves = through.reshape(2**axis, 2, -1)
                halves[:, 0] += weight * (halves[:, 1] - halves[:, 0])
            back = (1 - on[d]) * back + on[d] * through
    f, d = np.nonzero((own > 0) & (links == 1))
    off_with = off[f] / idle[f, d] * (1 - own[f, d])
    posterior[d] = on[d] * (off_with * if_off[f] + (1 - off_with) * if_on[f])
    return posterior


def given_in(present, absent):
    return {f"f{f}": 1 for f in present} | {f"f{f}": 0 for f in absent}


def diagnosis():
    peers = load_peers()
    problem = peers.diagnostic_network()
    links, diseases = links_of(*problem), [f"d{i}" for i in range(len(problem[0]))]
    loading, net = once(lambda: nlj.network(links)), nlj.network(links)
    report("a network of links", nodes=len(net.variables), links=len(links), load_s=loading)
    for positives in (16, 20, 24):
        ours, theirs, errors = [], [], []
        for seed in range(10):  # each is timed once: a plan is kept, and would not be made again
            present, absent = peers.diagnostic_case(problem, positives, seed)
            given = given_in(present, absent)
            ours.append(once(partial(net.query, given, ask=diseases)))
            theirs.append(once(partial(recursion, *problem, present, absent)))
            errors.append(np.abs(net.query(given, ask=diseases) - recursion(*problem, present, absent)).max())
        figures = {"ms": 1e3 * statistics.median(ours[1:]), "recursion_ms": 1e3 * statistics.median(theirs[1:])}
        figures |= {"slowest_ms": 1e3 * max(ours[1:]), "recursion_slowest_ms": 1e3 * max(theirs[1:])}
        report(f"{positives} present", first_s=ours[0], **figures, error=max(errors), peak_mb=peak_megabytes())
    present, absent = peers.diagnostic_case(problem, 16, 10)
    given = given_in(present, absent)
    report("16 present, and all 4,600 marginals", seconds=once(lambda: net.query(given)))


def diagnosis_in_pyagrum():
    """It gets chains of the present findings alone, with the absent ones in the base rates. Only inference is timed."""
    peers = load_peers()
    rates, backgrounds, weights = problem = peers.diagnostic_network()
    net, diseases = nlj.network(links_of(*problem)), [f"d{i}" for i in range(len(rates))]
    net.query(given_in(*peers.diagnostic_case(problem, 16, 10)), ask=diseases)
    ours, theirs, too_wide = [], [], 0
    for seed in range(6):
        present, absent = peers.diagnostic_case(problem, 16, seed)
        on = rates * np.prod(1 - weights[absent], axis=0)
        reduced = nlj.network(links_of(on / (on + 1 - rates), backgrounds[present], weights[present]))
        inference = pyagrum.LazyPropagation(nlj.to_pyagrum(reduced, form="chain"))
        inference.setEvidence({f"f{i}": 1 for i in range(len(present))})
        tree = inference.junctionTree()
        if max(len(tree.clique(node)) for node in tree.nodes()) > 26:  # it would run out of memory
            too_wide += 1
            continue
        ours.append(once(partial(net.query, given_in(present, absent), ask=diseases)))
        theirs.append(once(lambda inference=inference: [inference.posterior(name) for name in diseases]))
    ms, peer_ms = 1e3 * statistics.median(ours), 1e3 * statistics.median(theirs)
    report("16 present", cases=len(ours), too_wide_for_it=too_wide, ms=ms, peer_ms=peer_ms, ratio=peer_ms / ms)


def random_noisy_ors(nodes, parents, seed=0):
    rng, rows = np.random.default_rng(seed), []
    for node in range(nodes):
        rows.append(("1", f"v{node}", rng.uniform(0.05, 0.3)))
        rows += [(f"v{cause}", f"v{node}", rng.uniform(0.2, 0.8)) for cause in rng.permutation(node)[:parents]]
    return pd.DataFrame(rows, columns=["cause", "effect", "weight"])


def twin_network(links, cause):
    """With a node for every coin, and `cause` absent in the second world."""
    twinned, formulas = {cause: None}, []
    for effect, own in links.groupby("effect", sort=False):
        coins = {parent: f"{parent}_{effect}".replace("1_", "leak_", parent == "1") for parent in own.cause}
        formulas += [f"{coins[parent]} ~ 1{{{weight}}}" for parent, weight in zip(own.cause, own.weight, strict=True)]
        terms = [coin if parent == "1" else f"{coin}:{parent}" for parent, coin in coins.items()]
        formulas.append(f"{effect} ~ " + " + ".join(f"{term}{{1}}" for term in terms))
        if twinned.keys() & set(own.cause):
            kept = [
                term + "_" * (parent in twinned) for term, parent in zip(terms, coins, strict=True) if parent != cause
            ]
            formulas.append(f"{effect}_ ~ " + " + ".join(f"{term}{{1}}" for term in kept))
            twinned[effect] = None
    return nlj.to_pyagrum(nlj.network(formulas), form="table")


def necessity():
    net = nlj.network(links := random_noisy_ors(20, 2))
    drawn = net.sample(400)
    causes = net.why("v19", {"v19": 1}).cause.tolist()
    cause = causes[0]
    cases = as_mappings(drawn[(drawn.v19 == 1) & (drawn[cause] == 1)][[cause, "v7", "v11", "v13", "v16", "v19"]][:30])
    peer, posteriors = peer_seconds(twin_network(links, cause), cases, ["v19_"])
    stays = posteriors["v19_"][1]
    first = once(lambda: net.why("v19", cases[0], ask=cause))
    ours = warm(lambda: [net.why("v19", given, ask=cause) for given in cases]) / len(cases)
    error = abs(net.why("v19", cases[-1], ask=cause).necessity[0] - (1 - stays))
    report("necessity of one cause", first_s=first, ms=1e3 * ours, peer_ms=1e3 * peer, ratio=peer / ours, error=error)
    ours = warm(lambda: [net.why("v19", given) for given in cases]) / len(cases)
    report(f"necessity of all {len(causes)} ancestors", ms=1e3 * ours)


def loading():
    links = random_noisy_ors(5000, 7)
    text = str(net := nlj.network(links))
    with tempfile.TemporaryDirectory() as folder:
        nlj.save(net, path := f"{folder}/network.json")
        sources = {"links": links, "formulas": text, "saved": path}
        seconds = {name: once(partial(nlj.network, source)) for name, source in sources.items()}
    report(f"loading 5,000 nodes and {len(links):,} links", **seconds)


def health_problem():
    """Each disease has a base rate of 0.002, and each symptom a background of 0.005."""
    table = pd.read_csv(NETWORKS / "health_knowledge_graph.csv")
    weights = table.pivot(index="symptom", columns="disease", values="weight").fillna(0).to_numpy()
    return np.full(weights.shape[1], 0.002), np.full(len(weights), 0.005), weights


def health_case(problem, positives, seed):
    """The symptoms present and ten absent, of a patient with two diseases, or with one for every ten symptoms."""
    weights, rng = problem[2], np.random.default_rng(seed)
    likely = weights[:, rng.choice(weights.shape[1], max(2, positives // 10), False)].sum(1) + 0.001
    return np.split(rng.choice(len(weights), positives + 10, False, likely / likely.sum()), [positives])


def patients():
    problem, rng = health_problem(), np.random.default_rng(0)
    diseases = [f"d{i}" for i in range(len(problem[0]))]
    net, twin = (nlj.network(links_of(*problem)[::step]) for step in (1, -1))  # they share no plan
    for each in (net, twin):
        each.query(pd.DataFrame({"f1": [0, 1]}), ask=diseases)
    for least, most in ((2, 6), (3, 12), (8, 14)):
        cases = [
            given_in(*health_case(problem, rng.integers(least, most + 1), rng.integers(10**6))) for _ in range(100)
        ]
        batch = once(partial(net.query, pd.DataFrame(cases), ask=diseases))
        loop = once(lambda cases=cases: [twin.query(given, ask=diseases) for given in cases])
        report(f"100 patients with {least} to {most} symptoms", batch_s=batch, loop_s=loop, ratio=loop / batch)


def too_wide():
    """The reference is another run with a tenth of the tolerance, which is at least 100 times the least."""
    peers = load_peers()
    kinds = {
        "diagnostic": (peers.diagnostic_network(), peers.diagnostic_case, 100),
        "health": (health_problem(), health_case, 60),
    }
    for name, (problem, case_of, most) in kinds.items():
        net, diseases = nlj.network(links_of(*problem)), [f"d{i}" for i in range(len(problem[0]))]
        counts = np.random.default_rng(0).integers(40, most + 1, 13)
        first, *cases = (given_in(*case_of(problem, positives, seed)) for seed, positives in enumerate(counts))
        report(
            name,
            first_s=once(partial(net.query, first, ask=diseases)),
            first_explain_s=once(partial(net.explain, first, top=1)),
        )
        jobs = {"marginals": {"ask": diseases}, "the best explanation": {"top": 1}, "the best five": {"top": 5}}
        for job, options in jobs.items():
            times = [once(partial(net.query if "ask" in options else net.explain, given, **options)) for given in cases]
            report(f"{name}, {job}", median_s=statistics.median(times), slowest_s=max(times))
        errors = [
            (net.query(given, ask=diseases) - net.query(given, ask=diseases, tolerance=0.003, seed=1)).abs().max()
            for given in cases[:3]
        ]
        report(f"{name}, beside longer runs", largest_error=max(errors))


def calibration():
    """Sampled marginals beside exact ones. In half of the cases, the likeliest disease has a near twin."""
    peers, scores, errors = load_peers(), [], []
    for seed in range(24):
        rates, backgrounds, weights = problem = peers.diagnostic_network()
        given, diseases = given_in(*peers.diagnostic_case(problem, 16 + seed % 8, seed)), [f"d{i}" for i in range(600)]
        if seed % 2:
            likeliest = nlj.network(links_of(*problem)).query(given, ask=diseases).argmax()
            weights[:, likeliest - 1], rates[likeliest - 1] = 0.95 * weights[:, likeliest], rates[likeliest]
        net = nlj.network(links_of(rates, backgrounds, weights))
        exact, found = (net.query(given, ask=diseases, method=method, seed=seed) for method in ("exact", "sampled"))
        errors.append((found - exact).abs().max())
        scores.append(
            pd.DataFrame({"exact": exact, "within": (found - exact).abs() <= 3 * np.array(found.attrs["error"])})
        )
    scores = pd.concat(scores)
    in_doubt = scores.within[scores.exact.between(0.01, 0.99)]
    report(
        "within three errors",
        share=scores.within.mean(),
        in_doubt=len(in_doubt),
        of_those=in_doubt.mean(),
        worst=max(errors),
    )


def health():
    import mpmath

    mpmath.mp.dps = 50
    rates, backgrounds, weights = problem = health_problem()
    present, absent = health_case(problem, 12, 0)
    net, given = nlj.network(links_of(rates, backgrounds, weights)), given_in(present, absent)
    ask = partial(net.query, given, ask=[f"d{i}" for i in range(len(rates))])
    first = once(ask)
    passes, leaks, rate = 1 - np.vectorize(mpmath.mpf)(weights), 1 - mpmath.mpf(backgrounds[0]), mpmath.mpf(rates[0])

    def quickscore(rest, on, factor):
        if len(rest):
            return quickscore(rest[1:], on, factor) + quickscore(rest[1:], on * passes[rest[0]], -factor * leaks)
        sums = on + (1 - rate)
        return np.append(on / sums, 1) * (factor * sums.prod())

    exact = quickscore(present, passes[absent].prod(0) * rate, 1)
    error = np.abs(ask().to_numpy() / (exact[:-1] / exact[-1]).astype(float) - 1).max()
    report("health knowledge graph, 12 present and 10 absent", first_s=first, ms=1e3 * warm(ask), relative_error=error)


if __name__ == "__main__":
    run_jobs(
        [
            standard,
            larger,
            promedas,
            diagnosis,
            diagnosis_in_pyagrum,
            too_wide,
            calibration,
            patients,
            necessity,
            loading,
            health,
        ]
    )
