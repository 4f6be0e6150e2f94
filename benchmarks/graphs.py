"""`graphs` and `design` on published experiments, and beside other learners: python benchmarks/graphs.py [JOB...]"""

import itertools
import logging
import os
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import pandas as pd
from harness import ROOT, SHARED, once, peak_megabytes, report, run_jobs, warm, warm_peer

import nlj

BRAMLEY = SHARED / "data/human/bramley_2017_exp1.csv"
BY_DEVICE = {"background": "w_background", "link": "w_link", "by": ["participant", "problem"], "by_trial": True}
NETWORKS = 100
BEST_LEARNERS = {"pyAgrum MIIC", "pyAgrum tabu, BDeu", "pgmpy GES, bic-d"}
EVERY_LEARNER = bool(os.environ.get("EVERY_LEARNER"))
"""With this set, all the learners run, of which those were the best. It takes some minutes."""


def numpy_by_trial(tests):
    """`[test, graph]`: the posterior over the 25 graphs on A, B and C, written for this one model and this file."""
    pairs, graphs = [(0, 1), (0, 2), (1, 2)], []
    for directions in itertools.product((0, 1, -1), repeat=3):
        has = np.zeros((3, 3))
        for pair, direction in zip(pairs, directions, strict=True):
            has[pair[:: direction or 1]] = abs(direction)
        if not np.linalg.matrix_power(has, 3).any():
            graphs.append(has)
    present, free = tests[["A", "B", "C"]].to_numpy(float), tests[["do_A", "do_B", "do_C"]].isna().to_numpy()
    background, link = (tests[name].to_numpy()[:, None, None] for name in ("w_background", "w_link"))
    absent = (1 - background) * (1 - link) ** np.tensordot(present, np.array(graphs), (1, 1))
    logs = (np.log(np.where(present[:, None], 1 - absent, absent)) * free[:, None]).sum(2)
    logs = pd.DataFrame(logs, tests.index).groupby([tests.participant, tests.problem]).cumsum().to_numpy()
    odds = np.exp(logs - logs.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def command_line(*arguments):
    command = [sys.executable, "-m", "nlj", *map(str, arguments)]
    return once(lambda: subprocess.run(command, cwd=ROOT, check=True, capture_output=True))


def bramley():
    everything = pd.read_csv(BRAMLEY)
    tests, nodes = everything[everything.nodes == 3], ["A", "B", "C"]
    first = once(lambda: nlj.graphs(tests, nodes, **BY_DEVICE).graphs)
    found = nlj.graphs(tests, nodes, **BY_DEVICE).graphs.sort_values("row", kind="stable").probability
    gap = abs(np.sort(found.to_numpy().reshape(-1, 25)) - np.sort(numpy_by_trial(tests))).max()
    ours, peer = warm(lambda: nlj.graphs(tests, nodes, **BY_DEVICE).graphs), warm_peer(lambda: numpy_by_trial(tests))
    report(f"{len(tests):,} three-node tests by trial", first_s=first, warm_s=ours, numpy_s=peer, difference=gap)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        tests.to_csv(file.name, index=False)
        options = "--nodes A,B,C --background w_background --link w_link --by participant,problem --by-trial --json"
        report("  on the command line", s=command_line("graphs", file.name, *options.split()))
    report("  with the next intervention", s=warm(lambda: nlj.graphs(tests, nodes, **BY_DEVICE).next()))
    for kind in ("shared", None):
        unknown = BY_DEVICE | {"background": kind, "link": kind}
        report(
            f"  with unknown weights, {kind or 'own'}", s=once(lambda u=unknown: nlj.graphs(tests, nodes, **u).graphs)
        )
    four = everything[everything.nodes == 4]
    report(
        f"{len(four):,} four-node tests by trial", s=warm(lambda: nlj.graphs(four, [*nodes, "D"], **BY_DEVICE).graphs)
    )


def random_network(seed, nodes, rows):
    """Its edges and a sample. Nodes come in a random order, and each has up to three of those before it as parents."""
    rng = np.random.default_rng(seed)
    order, edges, columns = [f"x{i}" for i in rng.permutation(nodes)], set(), {}
    for place, node in enumerate(order):
        parents = [order[i] for i in rng.permutation(place)[: rng.integers(4)]]
        absent = np.full(rows, 1 - (rng.uniform(0.02, 0.2) if parents else rng.uniform(0.2, 0.5)))
        for parent in parents:
            absent *= (1 - rng.uniform(0.4, 0.9)) ** columns[parent]
        columns[node] = (rng.random(rows) > absent).astype(int)
        edges |= {(parent, node) for parent in parents}
    return edges, pd.DataFrame(columns)[sorted(columns)]


def edges_of(records):
    return {tuple(edge.split(">")) for edge in records.graph[0].split() if edge != "none"}


def best_edges(result):
    return edges_of(result.graphs)


def wrong_edges(found, truth):
    """Pairs of nodes whose edge is missing, extra or reversed; and those whose edge is missing or extra."""
    return len(set(map(frozenset, found ^ truth))), len(set(map(frozenset, found)) ^ set(map(frozenset, truth)))


def twelve_nodes():
    truth, data = random_network(12, 12, 2000)
    first, result = once(lambda: nlj.graphs(data).edges), nlj.graphs(data)
    report(
        "edges of 12 nodes on 2,000 rows",
        first_s=first,
        warm_s=once(lambda: nlj.graphs(data).edges),
        megabytes=peak_megabytes(),
        largest_error=result.edges.error.max(),
        wrong_edges=f"{wrong_edges(best_edges(result), truth)[0]} of {len(truth)}",
    )


def other_learners():
    import pyagrum
    from pgmpy import causal_discovery, config

    config.set_show_progress(False)
    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")

    def of_pyagrum(search, score):
        def learn(data):
            learner = pyagrum.BNLearner(data)
            getattr(learner, search)()
            if score:
                getattr(learner, score)()
                learner.setMaxIndegree(3)
            return {(learner.nameFromId(a), learner.nameFromId(b)) for a, b in learner.learnDAG().arcs()}

        return learn

    def of_pgmpy(name, **options):
        search = getattr(causal_discovery, name)
        return lambda data: set(search(return_type="dag", **options).fit(data.astype("category")).causal_graph_.edges())

    searches = {"hill climbing": "useGreedyHillClimbing", "tabu": "useLocalSearchWithTabuList"}
    return {
        "pyAgrum MIIC": of_pyagrum("useMIIC", None),
        **{
            f"pyAgrum {name}, {score}": of_pyagrum(search, f"useScore{score}")
            for name, search in searches.items()
            for score in ("BIC", "BDeu", "K2")
        },
        **{
            f"pgmpy hill climbing, {score}": of_pgmpy("HillClimbSearch", scoring_method=score, max_indegree=3)
            for score in ("bic-d", "bdeu", "k2")
        },
        "pgmpy GES, bic-d": of_pgmpy("GES", scoring_method="bic-d"),
        "pgmpy PC": of_pgmpy("PC", ci_test="chi_square", significance_level=0.05),
    }


def eight_nodes():
    problems = [random_network(seed, 8, 200) for seed in range(NETWORKS)]
    report(f"{NETWORKS} networks of 8 nodes, 200 rows each", mean_edges=np.mean([len(edges) for edges, _ in problems]))

    def score(name, found, seconds):
        wrong = np.array([wrong_edges(edges, truth) for edges, (truth, _) in zip(found, problems, strict=True)])
        mean, undirected = wrong.mean(0)
        standard_error = wrong[:, 0].std(ddof=1) / NETWORKS**0.5
        report(f"  {name}", wrong_edges=mean, se=standard_error, ignoring_direction=undirected, s_each=seconds)

    def timed(learn):
        start = time.perf_counter()
        return [learn(data) for _, data in problems], (time.perf_counter() - start) / NETWORKS

    results, seconds = timed(nlj.graphs)
    score("nlj, the most probable graph", map(best_edges, results), seconds)
    score("nlj, the consensus", [edges_of(result.consensus) for result in results], seconds)
    report("    which expected", wrong_edges=np.mean([result.consensus.wrong_edges[0] for result in results]))
    likely = [result.edges.query("probability > 0.5") for result in results]
    score("nlj, edges over 1/2", [set(zip(edges.cause, edges.effect, strict=True)) for edges in likely], seconds)
    if EVERY_LEARNER:
        score("nlj, links beta(2,2)", *timed(lambda data: best_edges(nlj.graphs(data, prior={"link": "beta(2,2)"}))))
    for name, learn in other_learners().items():
        if EVERY_LEARNER or name in BEST_LEARNERS:
            score(name, *timed(learn))


if __name__ == "__main__":
    run_jobs([bramley, twelve_nodes, eight_nodes])
