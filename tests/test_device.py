"""What a GPU needs of the compiled loops, as far as a CPU can show it. `conftest` lowers every kernel for CUDA."""

from itertools import product

import jax
import jax.numpy as jnp
import known_integrals as known
import numpy as np
import pandas as pd
import pytest

import nlj
from nlj.util import backend

DESIGN = pd.DataFrame(product((0, 1), repeat=3), columns=list("ABC"))
EVENTS = np.random.default_rng(0).integers(0, 13, (2, 12, 8))


def groups(events):
    return pd.concat([DESIGN] * len(events)).assign(set=np.arange(events.size) // 8, k=events.ravel(), n=12)


def test_compiled_fits_are_numpys_in_two_calls_whatever_the_block(kernel_calls, monkeypatch):
    formula = "k/n ~ 1 + A - B +- C"
    expected = [nlj.fit(formula, groups(events), by="set").summary() for events in EVENTS]
    assert not kernel_calls
    monkeypatch.setattr("nlj.util.costs.COMPILE_WORK", 0)
    monkeypatch.setattr("nlj.util.blocks.block_entries", lambda: 2**26)
    for events, wanted in zip(EVENTS, expected, strict=True):
        found = nlj.fit(formula, groups(events), by="set").summary()
        columns = ["weight", "lower", "upper", "log_likelihood"]
        np.testing.assert_allclose(found[columns], wanted[columns], atol=1e-5)
    assert len(kernel_calls) == 2 * len(EVENTS)


def test_importance_sampling_is_one_call_however_many_draws(kernel_calls, compiled):
    formula, data, _, value = known.wide_noisy_or(np.random.default_rng(1), "uniform")
    counts = []
    for tolerance in (0.05, 0.008):
        found = nlj.evidence(formula, data, tolerance=tolerance)
        assert found.error <= tolerance
        assert found.log_evidence == pytest.approx(value, abs=3 * found.error)
        counts.append(len(kernel_calls))
    assert counts == [3, 6]  # the search, the pilot batch, and the sampler


def test_fit_function_under_jit_and_vmap():
    fit_counts, wanted = (
        nlj.fit_function("1 + (A - B) +- C", DESIGN),
        nlj.fit("k/n ~ 1 + (A - B) +- C", groups(EVENTS[0]), by="set"),
    )
    events = jnp.asarray(EVENTS[0]).at[0, 0].set(13).reshape(4, 3, 8)
    found = jax.jit(jax.vmap(jax.vmap(lambda events: fit_counts(events, 12))))(events)
    assert found.weights.dtype == jnp.float32
    assert found.converged.ravel().tolist() == [False] + [True] * 11
    assert np.isnan(found.log_likelihood[0, 0])
    np.testing.assert_allclose(found.log_likelihood.ravel()[1:], wanted.log_likelihood[1:], atol=1e-3)
    sure = wanted.identified.all(axis=1).to_numpy() & np.ravel(found.converged.tolist())
    # In float32 an ascent stops within 0.001 nats of the maximum, which is a small part of any interval.
    widths = wanted.summary().eval("upper - lower").to_numpy().reshape(12, 4)
    assert (abs(found.weights.reshape(12, 4) - wanted.weights.to_numpy()) < widths / 50)[sure].all()
    with pytest.raises(nlj.InputError, match="8 rows"):
        fit_counts(jnp.ones(7), 12)


def test_a_device_out_of_memory_is_a_clear_error():
    with pytest.raises(nlj.TooLargeError, match="too little memory"):
        backend.run(lambda x: jnp.full(2**45, x), False, np.ones(()))
    with pytest.raises(nlj.TooLargeError, match="too little memory"):
        backend.in_threads(np.ones, [2**50])
