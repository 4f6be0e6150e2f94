"""Exact evidence and causal support beside their peers: python benchmarks/evidence.py [JOB...]"""

import os
import statistics
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from harness import SHARED, load_peers, once, peak_megabytes, report, run_jobs, warm, warm_peer

import nlj
from nlj.papers.yuille_lu import EXPERIMENTS

FORMULA = "headache/n ~ C(study) + A + study[2]:A + study[3]:A"


def experiments(absent, present):
    """`[data set, study]` counts as one long frame."""
    events = np.stack([absent, present], axis=-1)
    data_set, study, cause = np.indices(events.shape).reshape(3, -1)
    return pd.DataFrame({"set": data_set, "study": study + 1, "A": cause, "headache": events.ravel(), "n": 24})


def three_studies_exactly(absent, present):
    """The same integral in rational arithmetic: expand each cell in powers of its q, and integrate term by term."""
    from fractions import Fraction
    from math import comb, log

    def expand(k):
        return [(24 - k + j, (-1) ** j * comb(int(k), j)) for j in range(k + 1)]

    by_power = {0: Fraction(1)}
    for study, (k0, k1) in enumerate(zip(absent.tolist(), present.tolist(), strict=True)):
        factor = {
            e1: c1 * sum(Fraction(c0, e0 + e1 + 1) for e0, c0 in expand(k0)) / (e1 + 1 if study else 1)
            for e1, c1 in expand(k1)
        }
        product = {}
        for e, c in by_power.items():
            for e1, c1 in factor.items():
                product[e + e1] = product.get(e + e1, 0) + c * c1
        by_power = product
    return log(sum(c / (e + 1) for e, c in by_power.items()))


def one_evidence():
    absent, present = np.array([16, 8, 0]), np.array([22, 20, 18])
    data, truth = experiments(absent[None], present[None]), three_studies_exactly(absent, present)

    def ours():
        return nlj.evidence(FORMULA, data).log_evidence

    first, time = once(ours), warm(ours)
    report("one evidence", ms=1e3 * time, first_ms=1e3 * first, error=abs(ours() - truth), peak_mb=peak_megabytes())
    by_hand = load_peers().three_studies
    report("  by hand, for this model alone", ms=1e3 * warm_peer(lambda: by_hand(absent, present)))
    if find_spec("memo"):
        from memo_models import three_studies

        peer = warm(lambda: three_studies(absent, present))
        report("  memo", ms=1e3 * peer, error=abs(three_studies(absent, present) - truth), speed_up=peer / time)


def many_data_sets():
    rng = np.random.default_rng(0)
    background, cause, interaction = rng.random((10_000, 3)), rng.random((10_000, 1)), rng.random((10_000, 3))
    interaction[:, 0] = 0
    absent = rng.binomial(24, background)
    present = rng.binomial(24, 1 - (1 - background) * (1 - cause) * (1 - interaction))
    data, by_hand = experiments(absent, present), load_peers().three_studies

    def ours():
        return nlj.evidence(FORMULA, data, by="set").log_evidence.to_numpy()

    first, time = once(ours), warm(ours)
    error = np.abs(
        ours()[:50] - [three_studies_exactly(*pair) for pair in zip(absent[:50], present, strict=False)]
    ).max()
    report("10,000 data sets", ms=1e3 * time, first_ms=1e3 * first, error=error, peak_mb=peak_megabytes())
    peer = warm_peer(lambda: [by_hand(*pair) for pair in zip(absent, present, strict=True)])
    report("  peers.three_studies in a loop", ms=1e3 * peer, speed_up=peer / time)


def random_tables(size, most=64):
    rng = np.random.default_rng(0)
    trials = rng.integers(8, most + 1, (2, size))
    events = rng.integers(0, trials + 1)
    return np.stack([events[0], trials[0], events[1], trials[1]])


def many_tables():
    tables = pd.DataFrame(random_tables(11_000).T).drop_duplicates().to_numpy()[:10_000].T.copy()
    by_hand = load_peers().support
    first, time = once(lambda: nlj.causal_support(*tables)), warm(lambda: nlj.causal_support(*tables))
    error = np.abs(nlj.causal_support(*tables) - by_hand(*tables)).max()
    report("10,000 tables", ms=1e3 * time, first_ms=1e3 * first, error=error, peak_mb=peak_megabytes())
    peer = warm_peer(lambda: by_hand(*tables))
    report("  peers.support", ms=1e3 * peer, speed_up=peer / time)


def million_tables():
    tables = random_tables(10**6)
    first, time = once(lambda: nlj.causal_support(*tables)), warm(lambda: nlj.causal_support(*tables))
    report("1,000,000 tables", ms=1e3 * time, first_ms=1e3 * first, peak_mb=peak_megabytes())


def published_support():
    path = SHARED / "data/human/perales_shanks_2007.csv"
    for direction, column in (("generative", "support_noisy_or"), ("preventive", "support_noisy_and_not")):
        result = nlj.support(path, direction=direction)
        report(f"Perales & Shanks, {direction}", tables=len(result), gap=(result.support - result[column]).abs().max())


def command_line():
    experiment = EXPERIMENTS[1]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "experiment2.csv"
        experiment.data.to_csv(path, index=False)
        formulas = [f"headache/n ~ {graph}" for graph in experiment.graphs]
        commands = {
            "import jax and pandas": ["-c", "import jax, pandas; jax.numpy.zeros(1)"],
            "nlj compare": ["-m", "nlj", "compare", path, *formulas, "--by", "condition"],
            "nlj --help": ["-m", "nlj", "--help"],
        }
        environment = {**os.environ, "XDG_CACHE_HOME": folder}
        runs = {name: [] for name in commands}
        for _ in range(8):  # interleaved, so that a slow spell of the machine falls on all three
            for name, arguments in commands.items():
                options = {"env": environment, "check": True, "stdout": subprocess.DEVNULL}
                runs[name].append(once(lambda a=arguments, o=options: subprocess.run([sys.executable, *a], **o)))
    base = statistics.median(runs["import jax and pandas"][1:])
    for name, (first, *later) in runs.items():
        report(name, ms=1e3 * statistics.median(later), first_ms=1e3 * first, ratio=statistics.median(later) / base)


if __name__ == "__main__":
    run_jobs([one_evidence, many_data_sets, many_tables, million_tables, published_support, command_line])
