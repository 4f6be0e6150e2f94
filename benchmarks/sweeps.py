"""Simulation sweeps. `python benchmarks/sweeps.py [JOB...]`; needs the bench extra and the shared peers."""

import tempfile

import numpy as np
from harness import experiment_2, load_peers, once, peak_megabytes, report, run_jobs, warm_peer

import nlj


def timed(spec):
    with tempfile.TemporaryDirectory() as folder:
        return once(lambda: nlj.sweep(spec, folder, progress=False))


def million():
    peers, rng = load_peers(), np.random.default_rng(0)
    base = np.array([2 / 3, 1 / 3, 0])

    def with_numpy():
        """One graph, and nothing written."""
        absent, present = (rng.binomial(24, p, (2000, 3)) for p in (base, base + 0.75 * (1 - base)))
        return list(map(peers.three_studies, absent, present))

    first, again = (timed(experiment_2(10**6)) for _ in range(2))
    memory, peer = peak_megabytes(), warm_peer(with_numpy) * 500
    report(
        "a million data sets",
        first_s=first,
        s=again,
        peer_s=peer,
        first_ratio=peer / first,
        ratio=peer / again,
        peak_mb=memory,
    )


def ten_million():
    report("ten million", first_s=timed(experiment_2(10**7)), s=timed(experiment_2(10**7)), peak_mb=peak_megabytes())


def all_states():
    truth = {"formula": "y ~ 1 + .", "weights": {".": "beta(1,9)"}}
    for causes in (14, 16, 18, 20, 22, 24):
        spec = {"replicates": 2 ** (27 - causes), "trials": 8, "causes": causes, "truth": truth}
        first, again = (timed(spec | {"analysis": {"likelihood": True}}) for _ in range(2))
        report(f"{causes} causes", first_s=first, ns_a_state=1e9 * again / 2**27, peak_mb=peak_megabytes())


if __name__ == "__main__":
    run_jobs([million, ten_million, all_states])
