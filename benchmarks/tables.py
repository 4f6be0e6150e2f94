"""Tables over all 2^N states beside their peers: python benchmarks/tables.py [JOB...]"""

import subprocess
import sys
import tempfile
import time
import tracemalloc

import jax
import numpy as np
import pandas as pd
from harness import SHARED, load_peers, once, report, run_jobs, warm

import nlj


def peak_tables(job):
    tracemalloc.start()
    result = job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / result.nbytes


def by_pyagrum(leak, weights):
    import pyagrum

    net, plain = pyagrum.BayesNet(), pyagrum.Tensor()
    net.addNoisyORNet(pyagrum.LabelizedVariable("y", "", 2), leak)
    for i, weight in reversed(list(enumerate(weights))):
        net.add(pyagrum.LabelizedVariable(f"x{i}", "", 2))
        net.addWeightedArc(f"x{i}", "y", weight)
    for name in net.cpt("y").names:
        plain.add(net.variable(name))
    return plain.fillWith(net.cpt("y")).toarray()[..., 1].copy()


def noisy_or():
    by_hand = load_peers().noisy_or_table
    for size in (20, 24):
        weights = np.random.default_rng(size).uniform(0.01, 0.3, size + 1)
        names = [f"x{i}" for i in range(size)]
        model = nlj.circuit("1 + .", weights, names)
        ours, peer = (lambda m=model: nlj.table(m)), (lambda w=weights: by_hand(w[0], w[1:]))
        first = once(ours)
        seconds, peer_seconds = np.median([(warm(ours, 0.3), warm(peer, 0.3)) for _ in range(5)], axis=0)
        report(
            f"noisy-OR, N = {size}",
            ms=1e3 * seconds,
            first_ms=1e3 * first,
            error=np.abs(ours() - peer()).max(),
            peak_tables=peak_tables(ours),
        )
        report("  peers.noisy_or_table", ms=1e3 * peer_seconds, speed_up=peer_seconds / seconds)
        start = time.perf_counter()
        theirs = by_pyagrum(weights[0], weights[1:])
        elapsed = time.perf_counter() - start
        report("  pyAgrum", ms=1e3 * elapsed, difference=np.abs(theirs - ours()).max(), speed_up=elapsed / seconds)


def all_conjunctions():
    import numba

    @numba.njit(parallel=True)
    def over_each_states_subsets(keep, decided, sizes, causes):
        """Subsets come in descending order, so one affine map for each size keeps the paper's order."""
        p = np.empty(len(keep))
        for step in numba.prange(len(keep)):
            state = step * 2654435761 % len(keep)  # spreads the large states over the threads
            slopes, offsets, subset = np.ones(causes + 1), np.zeros(causes + 1), np.int64(state)
            while True:
                size = sizes[subset]
                slopes[size] *= keep[subset]
                offsets[size] = offsets[size] * keep[subset] + decided[subset]
                if subset == 0:
                    break
                subset = (subset - 1) & np.int64(state)
            value = 0.0
            for size in range(causes + 1):
                value = value * slopes[size] + offsets[size]
            p[np.int64(state)] = value
        return p

    target = np.random.default_rng(0).uniform(0.4, 0.6, (2,) * 20)
    model = nlj.represent(target)
    masks, keep, decided = model.structure.present[:, 0], np.ones(2**20), np.zeros(2**20)
    keep[masks], decided[masks] = 1 - model.weights, model.weights * (model.structure.gate == 0)
    sizes = np.bitwise_count(np.arange(2**20))
    over_each_states_subsets(keep[:4], decided[:4], sizes[:4], 2)
    peers = {}
    for name, threads in (("one core", 1), ("all cores", numba.get_num_threads())):
        numba.set_num_threads(threads)
        start = time.perf_counter()
        theirs = over_each_states_subsets(keep, decided, sizes, 20)
        peers[f"against {name}"] = time.perf_counter() - start
        report(f"Numba on {name}", seconds=peers[f"against {name}"], error=np.abs(theirs - target.ravel()).max())
    for name, job in (("table of 2^20 gates", lambda: nlj.table(model)), ("represent", lambda: nlj.represent(target))):
        seconds = warm(job)
        report(f"  {name}", seconds=seconds, **{against: peer / seconds for against, peer in peers.items()})
    error = np.abs(nlj.table(model) - target).max()
    report("  the table", error=error, peak_tables=peak_tables(lambda: nlj.table(model)))


def likelihood():
    with jax.enable_x64(True):
        for size in (14, 19, 24):
            rng = np.random.default_rng(0)
            model = nlj.circuit("1 + .", np.full(size + 1, 0.1), [f"x{i}" for i in range(size)])
            arguments = jax.device_put((rng.uniform(0.01, 0.3, (4, size + 1)), rng.binomial(4, nlj.table(model))))
            one = jax.value_and_grad(lambda w, events, m=model: m.with_weights(w).log_likelihood(events, 4))
            mapped = jax.jit(jax.vmap(one, (0, None)))
            seconds = warm(lambda f=mapped, a=arguments: jax.block_until_ready(f(*a)))
            report(
                f"log-likelihood and gradient, 4 weight vectors, N = {size}",
                ms=1e3 * seconds,
                ns_a_state=1e9 * seconds / 2**size / 4,
            )


def networks():
    for path in sorted((SHARED / "data/networks").glob("*.bif")):
        start = time.perf_counter()
        circuits = nlj.from_network(path).values()
        seconds = time.perf_counter() - start
        rows, gates = sum(2 ** len(c.causes) for c in circuits), sum(c.structure.size for c in circuits)
        report(path.name, seconds=seconds, rows=rows, gates=gates, error=max(c.error for c in circuits))


def predictions_file():
    """Whole processes: a million predictions written as CSV, and pandas reading and writing each of the two files."""
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(20)]
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(rng.integers(2, size=(10**6, 20)), columns=names).to_csv(f"{folder}/rows.csv", index=False)
        nlj.save(nlj.circuit("y ~ 1 + .", rng.random(21) / 2, names), f"{folder}/model.json")

        def seconds(*words):
            return warm(lambda: subprocess.run([sys.executable, *words], cwd=folder, check=True, capture_output=True))

        ours = seconds("-m", "nlj", "predict", "model.json", "rows.csv", "--out", "out.csv")
        copy = "import sys, pandas; pandas.read_csv(sys.argv[1]).to_csv('copy.csv', index=False)"
        of_output, of_input = (seconds("-c", copy, name) for name in ("out.csv", "rows.csv"))
    report("a million predictions", s=ours, pandas_on_them_s=of_output, pandas_on_the_input_s=of_input)


if __name__ == "__main__":
    run_jobs([noisy_or, all_conjunctions, likelihood, networks, predictions_file])
