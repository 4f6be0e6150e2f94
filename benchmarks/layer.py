"""nlj inside other JAX models, beside code written by hand; and fits whose unknown values are too many to list."""

import logging
import statistics
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from harness import SHARED, once, report, run_jobs, warm
from numpyro.infer.util import log_density

import nlj

NETWORKS = SHARED / "data" / "networks"
SHAPES = 10


def random_chain(seed):
    rng = np.random.default_rng(seed)
    rows, causes = rng.integers(5_000, 20_001), rng.integers(3, 21)
    generative = np.r_[True, rng.random(causes - 2) < 0.7, False]
    formula = "1" + "".join(f" {'-+'[sets]} x{i}" for i, sets in enumerate(generative.tolist()))
    circuit = nlj.circuit(formula, rng.uniform(0.1, 0.6, causes + 1))
    x = rng.random((rows, causes)) < rng.uniform(0.1, 0.5)
    return circuit, generative, x, rng.random(rows) < circuit(x)


def by_hand(generative, weights, x, y):
    p = weights[..., 0]
    for i, sets in enumerate(generative.tolist()):
        acts = weights[..., i + 1] * x[:, i]
        p = p + (1 - p) * acts if sets else p * (1 - acts)
    return jnp.log(jnp.where(y, p, 1 - p))


def _seconds(loss, *arguments):
    step = jax.jit(jax.grad(loss))
    return warm(lambda: jax.block_until_ready(step(*arguments)), seconds=0.1)


def _of_model(circuit, generative, x, y, is_ours):
    def model():
        weights = jax.nn.sigmoid(
            numpyro.sample("z", dist.Normal().expand([len(x), circuit.structure.size]).to_event(2))
        )
        if is_ours:
            numpyro.sample("y", nlj.NoisyLogical(circuit.with_weights(weights), x), obs=y)
        else:
            numpyro.factor("y", by_hand(generative, weights, x, y))

    return lambda z: log_density(model, (), {}, {"z": z})[0]


def _ratios(seed):
    circuit, generative, x, y = random_chain(seed)
    logits = jax.random.normal(jax.random.key(seed), (len(x), circuit.structure.size))
    data = jnp.asarray(x, "float32"), jnp.asarray(y)

    def ours(z, x, y):
        return circuit.with_weights(jax.nn.sigmoid(z)).log_prob(x, y).sum()

    def of_logits(z, x, y):
        return circuit.with_logits(z).log_prob(x, y).sum()

    def theirs(z, x, y):
        return by_hand(generative, jax.nn.sigmoid(z), x, y).sum()

    own, shared = _seconds(theirs, logits, *data), _seconds(theirs, logits[0], *data)
    in_numpyro = [_seconds(_of_model(circuit, generative, x, y, is_ours), logits) for is_ours in (True, False)]
    return {
        "weights for each row": _seconds(ours, logits, *data) / own,
        "logits for each row": _seconds(of_logits, logits, *data) / own,
        "inside NumPyro": in_numpyro[0] / in_numpyro[1],
        "one set of weights": _seconds(ours, logits[0], *data) / shared,
    }


def gradients():
    """Our time over the hand-written one's, in float32."""
    for job, ratios in pd.DataFrame(map(_ratios, range(SHAPES))).items():
        report(job, median=statistics.median(ratios), worst=max(ratios), at_seed=int(ratios.argmax()))


def with_gaps(net, rows, share, seed=0):
    drawn = net.sample(rows, seed=seed)
    return drawn.mask(np.random.default_rng(seed).random(drawn.shape) < share)


def first_gradients():
    for name in ("win95pts", "andes"):
        net = nlj.network(NETWORKS / f"{name}.bif")
        cases = with_gaps(net, 100, 0.3)
        step = jax.jit(jax.grad(lambda net, cases=cases: net.log_prob(cases).sum()))
        job = lambda step=step, net=net: jax.block_until_ready(step(net))  # noqa: E731
        report(f"{name}, 100 cases", first_s=once(job), ms=1e3 * warm(job, seconds=0.3))


def win95pts():
    logging.disable()
    net = nlj.network(NETWORKS / "win95pts.bif")
    start = time.perf_counter()
    found = nlj.fit(net, with_gaps(net, 2000, 0.3), missing="keep", prior="beta(1.05,1.05)")
    seconds, held_out = time.perf_counter() - start, net.sample(5000, seed=1)
    ours, truth = (each.log_prob(held_out).mean() for each in (net.with_weights(found.weights), net))
    report(
        "win95pts, 2,000 rows with 30% gaps", seconds=seconds, held_out=ours, truth=truth, share_off=ours / truth - 1
    )
    report("  its summary", seconds=once(found.summary), identified=found.identified.mean())


def baum_welch(y, weights, tolerance=1e-9):
    """The maximum from these: the first state's chance, those after each state, and those of a sign in each."""
    last, (first, *rest) = -np.inf, weights
    moves, signs = np.array(rest[:2]), np.array(rest[2:])
    while True:
        step = np.c_[1 - moves, moves]
        seen = np.where(y.T[..., None], signs, 1 - signs)
        forward, scales = np.empty(seen.shape), np.empty(seen.shape[:2])
        for t in range(len(seen)):
            joint = seen[t] * (forward[t - 1] @ step if t else [1 - first, first])
            scales[t] = joint.sum(1)
            forward[t] = joint / scales[t, :, None]
        if (value := np.log(scales).sum()) - last < tolerance:
            return value
        last, back, pairs = value, np.ones(seen.shape), np.zeros((2, 2))
        for t in range(len(seen) - 1, 0, -1):
            later = seen[t] * back[t] / scales[t, :, None]
            back[t - 1] = later @ step.T
            pairs += forward[t - 1].T @ later * step
        states = forward * back
        first, moves = states[0, :, 1].mean(), pairs[:, 1] / pairs.sum(1)
        signs = np.einsum("tns,nt->s", states, y) / states.sum((0, 1))


def hidden_chain(steps=40):
    formulas = ["h0 ~ 1{first}", *(f"h{t} ~ 1{{starts}} + h{t - 1}{{stays}}" for t in range(1, steps))]
    formulas += [f"y{t} ~ 1{{noise}} + h{t}{{shows}}" for t in range(steps)]
    hidden = [f"h{t}" for t in range(steps)]
    for seed in range(3):
        first, starts, stays, noise, shows = np.random.default_rng(seed).uniform(
            [0.2, 0.05, 0.5, 0.05, 0.5], [0.8, 0.2, 0.9, 0.2, 0.9]
        )
        truth = nlj.network(formulas).with_weights([first, starts, stays, noise, shows])
        rows = truth.sample(3000, seed=seed).drop(columns=hidden)
        start = time.perf_counter()
        found = nlj.fit(formulas, rows, hidden=hidden)
        seconds, start = time.perf_counter() - start, time.perf_counter()
        peer = baum_welch(rows.to_numpy(bool), [0.5, 0.2, 0.7, 0.2, 0.7])
        figures = {"seconds": seconds, "peer_s": time.perf_counter() - start, "above_peer": found.log_likelihood - peer}
        report(f"a hidden chain of {steps} steps", **figures, summary_s=once(found.summary))


def hidden_diseases(diseases=25, findings=50):
    rng = np.random.default_rng(0)
    hidden = [f"d{i}" for i in range(diseases)]
    causes = [(2 * i // 4 + rng.choice(6, 3, replace=False)) % diseases for i in range(findings)]
    formulas = [
        f"{', '.join(hidden)} ~ 1",
        *(f"f{i} ~ 1 + " + " + ".join(f"d{j}" for j in own) for i, own in enumerate(causes)),
    ]
    weights = np.r_[
        rng.uniform(0.05, 0.2, diseases), np.c_[np.full(findings, 0.02), rng.uniform(0.4, 0.9, (findings, 3))].ravel()
    ]
    truth = nlj.network(formulas).with_weights(weights)
    rows = truth.sample(2000).drop(columns=hidden)
    fit = partial(nlj.fit, formulas, rows, hidden=hidden)
    start, found = time.perf_counter(), fit()
    figures = {"seconds": time.perf_counter() - start, "above_truth": found.log_likelihood - truth.log_prob(rows).sum()}
    summary = found.summary()
    report(
        f"{diseases} hidden diseases",
        **figures,
        covered=((summary.lower <= weights) & (weights <= summary.upper)).mean(),
    )


if __name__ == "__main__":
    run_jobs([gradients, first_gradients, win95pts, hidden_chain, hidden_diseases])
