"""What the benchmarks share: timing, peak memory, the peers' folder and the report."""

import importlib.util
import os
import platform
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("NLJ_SHARED", ROOT.parent / "shared"))
RELEASES = {"0.2.0": "8fe29ce", "0.3.0": "e8d554e"}


def load_peers():
    """The hand-written baselines, which live beside the checkout with the public data."""
    if not (SHARED / "peers.py").exists():
        sys.exit(f"no peers.py in {SHARED}: name its folder in $NLJ_SHARED")
    spec = importlib.util.spec_from_file_location("peers", SHARED / "peers.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def released(version="0.2.0"):
    """The environment of a process that imports a release in place of this checkout."""
    command = ["git", "archive", RELEASES[version], "nlj"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield _importing_from(folder)


@contextmanager
def working_copy():
    """The same for a copy of this checkout, so that it too starts from bytecode, as an installed package does."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "nlj", Path(folder) / "nlj")
        yield _importing_from(folder)


def _importing_from(folder):
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return os.environ | {"PYTHONPATH": folder}


def once(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def warm(job, seconds=1.0, at_least=3):
    """The median time of a call after the first."""
    job()
    times = []
    while len(times) < at_least or sum(times) < seconds:
        times.append(once(job))
    return statistics.median(times)


def warm_peer(job, **options):
    """The better of a peer's times with one BLAS thread and with all."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        single = warm(job, **options)
    return min(single, warm(job, **options))


def peak_megabytes():
    """This process's peak resident memory. Linux keeps `ru_maxrss` across an exec, so ask /proc where there is one."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def run_jobs(jobs):
    """Run the jobs named on the command line, or all, each in a process of its own so that its memory is its own."""
    by_name = {job.__name__: job for job in jobs}
    names = sys.argv[1:] or list(by_name)
    if unknown := set(names) - set(by_name):
        sys.exit(f"no job {', '.join(unknown)}: the jobs are {', '.join(by_name)}")
    if len(names) == 1:
        by_name[names[0]]()
        return
    from importlib.metadata import version

    print(f"Python {platform.python_version()}, jax {version('jax')}, {os.cpu_count()} cores", flush=True)
    failures = [subprocess.run([sys.executable, sys.argv[0], name]).returncode for name in names]
    sys.exit(any(failures))


def report(job, **figures):
    def text(value):
        return (
            f"{value:.3g}"
            if isinstance(value, float) and not value >= 1000
            else f"{value:.0f}"
            if isinstance(value, float)
            else value
        )

    print(f"{job}: " + ", ".join(f"{name} {text(value)}" for name, value in figures.items()), flush=True)


def experiment_2(replicates):
    """The spec of a sweep of Liljeholm & Cheng's Experiment II, in which the cause's power is constant."""
    weights = {"study[1]": 2 / 3, "study[2]": 1 / 3, "study[3]": 0, "A": 0.75}
    return {
        "replicates": replicates,
        "trials": 24,
        "design": {"study": [1, 2, 3], "A": [0, 1]},
        "truth": {"formula": "y ~ C(study) + A", "weights": weights},
        "analysis": {"compare": ["y ~ C(study) + A", "y ~ C(study) + A +- study[2]:A +- study[3]:A"]},
    }
