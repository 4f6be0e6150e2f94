"""The same jobs on the CPU and on a GPU, if JAX has one: `python benchmarks/gpu.py [--short] [JOB...]`.

It runs from a checkout with nothing installed but JAX, NumPyro, pandas, PyArrow, SciPy, Rich, filelock and lazy-loader.
Each job has a process of its own, so that its first call and its peak memory are its own. The exit status is 1 if a job
fails or the two devices disagree. `--short` is a quick check in one process.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from harness import experiment_2, once, peak_megabytes, warm

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import nlj

RATED_BANDWIDTH = {"H100 80GB HBM3": 3.35e12, "H200": 4.8e12}
"""Rated bytes a second. Other devices are held to the best that a copy reaches on them."""
SECONDS = 900


class Job(NamedTuple):
    run: Callable
    items: int
    unit: str
    moved: int
    """The fewest bytes that the job must read and write."""
    values: Callable = np.asarray
    """From the result, some numbers that every device must agree on."""
    tolerance: float = 1e-9


def table(short, on_gpu):
    import jax

    size = 16 if short else 30 if on_gpu else 26
    # The last twelve causes, with the others absent, are the same circuit at any size.
    weights = np.r_[0.05, np.linspace(0.1, 0.5, 30)[-size:]]
    model = nlj.circuit("1 + .", weights, [f"x{i}" for i in range(size)])
    flat = jax.jit(lambda circuit: circuit.table().ravel())
    with jax.enable_x64(True):
        model = jax.device_put(model)

    def run():
        with jax.enable_x64(True):
            found = flat(model)
            jax.device_get(found[:1])
            return found

    def corner(found):
        with jax.enable_x64(True):
            return np.asarray(found[:4096])

    return Job(run, 2**size, "states", 8 * 2**size, corner)


def training(short, _):
    """One step of gradient descent on a linear layer that gives each row its 17 logits."""
    import jax

    rng, rows = np.random.default_rng(0), 256 if short else 2**18
    model = nlj.circuit("1" + "".join(f" {'+-'[i % 4 == 3]} x{i}" for i in range(16)), np.full(17, 0.3))
    x = rng.random((rows, 16)) < 0.3
    arrays = rng.normal(0, 0.1, (32, 17)), rng.normal(size=(rows, 32)), x, rng.random(rows) < model(x)

    @jax.jit
    def step(layer, inputs, x, y):
        return layer + 0.1 * jax.grad(lambda layer: model.with_logits(inputs @ layer).log_prob(x, y).mean())(layer)

    with jax.enable_x64(True):
        arrays = jax.device_put(arrays)

    def run():
        with jax.enable_x64(True):
            return jax.device_get(step(*arrays))

    return Job(run, rows, "rows", arrays[1].nbytes + x.nbytes, np.ravel)


def _data_sets(count, trials):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"set": np.arange(count).repeat(4), "A": [0, 1, 0, 1] * count, "B": [0, 0, 1, 1] * count})
    return frame.assign(n=trials, k=rng.binomial(trials, (0.2 + 0.5 * frame.A) * (1 - 0.4 * frame.B)))


def evidence(short, _):
    data = _data_sets(count := 20 if short else 2000, 64)
    return Job(
        lambda: nlj.evidence("k/n ~ 1 + A - B", data, by="set", tolerance=0).log_evidence,
        count,
        "data sets",
        72 * count,
    )


def fits(short, _):
    """With their intervals."""
    data = _data_sets(count := 20 if short else 200_000, 64)
    return Job(
        lambda: nlj.fit("k/n ~ 1 + A - B", data, by="set").summary(),
        count,
        "data sets",
        96 * count,
        lambda found: found[["lower", "upper", "log_likelihood"]][:3000].to_numpy(),
        tolerance=1e-5,
    )


def _wide(rows, causes):
    rng = np.random.default_rng(0)
    x = rng.random((rows, causes)) < 10 / max(causes, 30)
    p = (1 - 0.9 * np.exp(x[:, 1:] @ np.log1p(-rng.random(causes - 1) / 8))) * 0.6 ** x[:, 0]
    return pd.DataFrame(x).add_prefix("x").assign(y=rng.random(rows) < p)


def wide_fit(short, _):
    data = _wide(*(200, 5) if short else (100_000, 300))
    return Job(lambda: nlj.fit("y ~ (1 + .) - x0", data).summary().upper, len(data), "rows", 0, tolerance=1e-3)


def importance(short, _):
    data = _wide(*(200, 8) if short else (20_000, 200))
    return Job(lambda: nlj.evidence("y ~ 1 + .", data, tolerance=0.005).log_evidence, 1, "integrals", 0, tolerance=0.04)


def smc(short, _):
    """Boolean weights have no mode. On the few of the short form, a grid serves."""
    x = np.random.default_rng(0).random((2000, 5 if short else 40)) < 0.05
    data = pd.DataFrame(x).add_prefix("x").assign(y=x[:, :3].any(1))
    return Job(lambda: nlj.evidence("y ~ 1 + .", data, prior="logical(1)").log_evidence, 1, "integrals", 0, tolerance=1)


def sampler(short, _):
    size = 4 if short else 30
    states, features = [*(np.arange(size - 1) % 3 > 0), "?"], {"colour": np.arange(size) % 3}
    options = {"method": "sampled", "sampling": nlj.Sampling(draws=500, tolerance=0.01, progress=False)}
    predict = nlj.Background().predict
    return Job(lambda: predict(1, states, features, **options).probability, 1, "panels", 0, tolerance=0.05)


def queries(short, _):
    """All marginals of a grid of noisy-ORs, each caused by its neighbours above and to the left."""
    side, rng = 3 if short else 9, np.random.default_rng(0)
    formulas = [
        f"v{i}_{j} ~ 1{{0.1}}" + f" + v{i - 1}_{j}{{0.5}}" * (i > 0) + f" + v{i}_{j - 1}{{0.4}}" * (j > 0)
        for i, j in np.ndindex(side, side)
    ]
    net = nlj.network(formulas)
    cases = net.sample(count := 20 if short else 200_000)
    cases = cases.where(rng.random(cases.shape) < 0.3)
    return Job(lambda: net.query(cases), count, "cases", 9 * cases.size, lambda found: found[:50].to_numpy())


def _sweep(spec, column, tolerance):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            nlj.sweep(spec, folder, progress=False)
            return pd.read_parquet(min(Path(folder).glob("*.parquet")), columns=[column])[column][:4000]

    return Job(run, spec["replicates"], "data sets", 16 * spec["replicates"], tolerance=tolerance)


def sweep(short, _):
    return _sweep(experiment_2(200 if short else 2**21), "log_evidence", 1e-9)


def sweep_of_fits(short, _):
    return _sweep(experiment_2(200 if short else 2**20) | {"analysis": {"fit": "y ~ C(study) + A"}}, "upper_A", 1e-5)


JOBS = {
    job.__name__: job
    for job in (table, training, evidence, fits, wide_fit, importance, smc, sampler, queries, sweep, sweep_of_fits)
}


def bandwidth(device, short):
    import jax

    if rated := next((rate for name, rate in RATED_BANDWIDTH.items() if name in device.device_kind), None):
        return rated
    numbers = [jax.numpy.ones(2**20 if short else 2**26, "float32")]
    add = jax.jit(lambda x: x + 1, donate_argnums=0)
    return 2 * numbers[0].nbytes / warm(lambda: numbers.append(add(numbers.pop()).block_until_ready()), 0.1)


def host_share(job):
    """The share of a call's time in which no thread waits for compiled code. No accelerator can shorten that part."""
    import jax

    waits, device_get = [], jax.device_get

    def timed(arrays):
        start = time.perf_counter()
        jax.block_until_ready(arrays)
        waits.append((start, time.perf_counter()))
        return device_get(arrays)

    with mock.patch.object(jax, "device_get", timed):
        seconds = once(job.run)
    waited = reached = 0
    for start, end in sorted(waits):
        waited += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return 1 - waited / seconds


def measure(name, short):
    import jax

    compiling, device = [], jax.devices()[0]
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds) if event.endswith("backend_compile_duration") else None
    )
    job = JOBS[name](short, device.platform != "cpu")
    values = job.values(job.run()).tolist()
    compile_s, times = sum(compiling), [once(job.run)]
    while not short and sum(times) < 1:
        times.append(once(job.run))
    peak = (device.memory_stats() or {}).get("peak_bytes_in_use", 0) / 2**20 or peak_megabytes()
    seconds = float(np.median(times))
    figures = {"job": name, "device": device.device_kind, "per_second": job.items / seconds, "of": job.unit}
    figures |= {"compile_s": compile_s, "peak_mb": peak, "host_share": host_share(job)}
    figures["bandwidth_share"] = job.moved / seconds / bandwidth(device, short) if job.moved else None
    return {"figures": figures, "values": values, "tolerance": job.tolerance}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--job", choices=JOBS, help="run one job here, and print its record as JSON")
    parser.add_argument("jobs", nargs="*", help="by default, all")
    options, start = parser.parse_args(), time.monotonic()
    if options.job:
        print(json.dumps(measure(options.job, options.short)))
        return 0
    probe = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    has_gpu = not options.short and subprocess.run(probe, capture_output=True, text=True).stdout.strip() == "gpu"
    rows, faults = [], []
    for name in options.jobs or JOBS:
        if options.short:
            rows.append(measure(name, short=True)["figures"])
            continue
        found = []
        for platform in ({"JAX_PLATFORMS": "cpu"}, {})[: 1 + has_gpu]:
            command = [sys.executable, __file__, "--job", name]
            limit = min(SECONDS / 6, SECONDS - (time.monotonic() - start))
            try:
                done = subprocess.run(
                    command, env=os.environ | platform, stdout=subprocess.PIPE, timeout=limit, check=True
                )
            except subprocess.SubprocessError as error:
                faults.append(f"{name} on the {'CPU' if platform else 'GPU'}: {error}")
            else:
                found.append(json.loads(done.stdout))
        if len(found) == 2:
            cpu, gpu = found
            gap = np.abs(np.subtract(cpu["values"], gpu["values"])).max()
            gpu["figures"] |= {
                "times_cpu": gpu["figures"]["per_second"] / cpu["figures"]["per_second"],
                "differs_by": gap,
            }
            faults += [] if gap <= cpu["tolerance"] else [f"{name}: the devices differ by {gap:.1e}"]
        rows += [each["figures"] for each in found]
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format, na_rep=""))
    print(*faults, *["No GPU was measured."] * (not has_gpu), sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
