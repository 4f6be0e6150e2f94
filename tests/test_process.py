"""A call leaves the process as it found it, and keeps to the caller's settings."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import AdaBoostClassifier
from threadpoolctl import threadpool_info, threadpool_limits

import nlj
from nlj.util.backend import in_threads
from nlj.util.process import one_blas_thread


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout


def test_overlapping_limits_on_blas_are_lifted():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        one_blas_thread.__enter__()
        with one_blas_thread:
            one_blas_thread.__exit__()
            assert threads() == {1}
        assert threads() == {2}


def test_threads_keep_the_callers_device():
    code = """
import jax, jax.numpy as jnp
from nlj.util.backend import in_threads
with jax.default_device(jax.devices()[1]):
    print(in_threads(lambda _: jnp.zeros(1).device.id, range(3)))
"""
    assert python(code, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu") == "[1, 1, 1]\n"
    assert in_threads(lambda _: jax.default_device.value, range(2)) == [None, None]


def test_a_progress_bar_leaves_no_thread_and_no_start_method():
    code = """
import multiprocessing, threading
from nlj.util.progress import progress_bar
with progress_bar("Job", 1):
    pass
print(threading.active_count(), multiprocessing.get_start_method(allow_none=True))
"""
    assert python(code) == "1 None\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it is glibc's")
def test_a_worker_of_dasks_keeps_the_memory_that_it_frees():
    code = """
import resource, sys
import numpy as np
from nlj.util.process import keep_freed_memory
keep_freed_memory()
np.ones(2**17)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(100):
    np.ones(2**17)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    assert int(python(code, MALLOC_TRIM_THRESHOLD_="65536")) < 1000


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a full disk")
def test_standard_output_on_a_full_disk():
    with open("/dev/full", "w") as full:
        done = subprocess.run([sys.executable, "-m", "nlj", "info"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "Error: cannot write to standard output: No space left on device\n")


def test_valid_input_is_clean_under_debug_nans():
    circuit, net = nlj.circuit("1 + A - P", [0.1, 0.8, 0.5]), nlj.network("a ~ 1{0.2}; b ~ 1{0.1} + a{0.5}")
    x, y = jnp.array([[1, 0], [1, 1]]), jnp.array([1, 0])
    with jax.debug_nans(True):
        assert circuit.log_prob(x, y).tolist() == pytest.approx(np.log([0.82, 0.59]), rel=1e-5)
        assert np.isfinite(jax.grad(lambda own: own.log_prob(x, y).sum())(circuit).weights).all()
        assert np.isfinite(jax.grad(lambda own: own.log_prob({"b": y}).sum())(net).weights).all()
    assert np.isnan(jax.jit(circuit.log_prob)(x, 2 * y)).tolist() == [True, False]


def test_a_traced_fit_multiplies_at_full_precision():
    fit = nlj.fit_function("1 + A{w} + B{w} +- C", {"A": [0, 1, 0, 1], "B": [0, 0, 1, 1], "C": [0, 0, 0, 1]})
    products = [line for line in fit.lower(np.ones(4, np.float32), 3).as_text().splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_the_classifier_uses_any_feature_and_a_boosters_weights(briefly):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"do_effect": rng.random(400) < 0.5, "noise": rng.random(400) < 0.5})
    y = rng.random(400) < np.where(x.do_effect, 0.9, 0.1)
    best = (x.do_effect == y).mean()
    for frame in (x, x.rename(columns={"noise": "effect"}), x.rename(columns={"noise": "effects"})):
        assert nlj.NoisyLogicalClassifier().fit(frame, y).score(frame, y) == best
    assert AdaBoostClassifier(nlj.NoisyLogicalClassifier(), n_estimators=2).fit(x, y).score(x, y) == best
