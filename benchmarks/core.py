"""Jobs that lean on the shared core, warm, beside release 0.2.0: `python benchmarks/core.py [WORD...]`.

Each runs in a process of its own, once with this checkout and once with that release's code from git.
"""

import json
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import width
from harness import once, released, report, warm

import nlj

EIGHT_CELLS = {"A": [0, 1], "B": [0, 1], "P": [0, 1]}
TRUTH = {"formula": "y ~ 1 + A + B - P", "weights": {"1": 0.2, "A": 0.6, "B": 0.4, "P": 0.5}}


def many_fits():
    model = nlj.circuit(TRUTH["formula"], TRUTH["weights"])
    data = nlj.simulate(model, trials=30, replicates=10_000)
    return lambda: nlj.fit("y/trials ~ 1 + A + B - P", data, by="replicate").summary()


def sweep_of_fits():
    spec = {"replicates": 10_000, "trials": 30, "design": EIGHT_CELLS, "truth": TRUTH}
    return lambda: nlj.sweep(spec | {"analysis": {"fit": TRUTH["formula"]}}, tempfile.mkdtemp(dir="."))


def from_width(name):
    make, size = width.JOBS[name]
    return lambda: make(size)[0]


def _mapped_gradient(of_weights):
    import jax

    rng = np.random.default_rng(0)
    x, y, weights = (
        jax.numpy.asarray(a, float)
        for a in (rng.random((512, 40)) < 0.2, rng.random((60, 512)) < 0.5, rng.random((60, 41)) / 3)
    )
    gradient = jax.jit(jax.vmap(jax.grad(of_weights), (0, None, 0)))
    return lambda: gradient(weights, x, y).block_until_ready()


def log_prob_gradient():
    model = nlj.circuit("1 + .", [0.1] * 41, [f"x{i}" for i in range(40)])
    return _mapped_gradient(lambda weights, x, y: model.with_weights(weights).log_prob(x, y).sum())


def matrix_product_gradient():
    """The same by hand, which is wrong at a weight of 1."""
    import jax.numpy as jnp

    def log_likelihood(weights, x, y):
        log_q = jnp.log1p(-weights[0]) + x @ jnp.log1p(-weights[1:])
        return jnp.where(y > 0, jnp.log(-jnp.expm1(log_q)), log_q).sum()

    return _mapped_gradient(log_likelihood)


def tiny_prior():
    data = {"A": [0, 1], "B": [1, 1], "k": [101_357, 60_814], "n": [253_393] * 2}
    return lambda: nlj.evidence("k/n ~ 1 + A + B", data, prior="beta(0.001,1)")


def linear_rival_on_its_faces():
    data = {"A": [0, 1, 0, 1], "B": [0, 0, 1, 1], "k": [10**6, 9 * 10**6, 7 * 10**6, 10**7], "n": [10**7] * 4}
    return lambda: nlj.evidence("k/n ~ 1 + A + B", data, combine="linear")


def posterior_of_xor():
    data = {"A": [0, 1], "B": [0, 1], "k": [10_000, 85_000], "n": [10**5] * 2}
    return lambda: nlj.posterior("k/n ~ 1 + (A - B) + (B - A)", data).summary()


def ten_repeated_terms():
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(10)]
    data = pd.DataFrame(rng.integers(2, size=(200, 11)), columns=[*names, "y"])
    return lambda: nlj.fit(f"y ~ 1 + ({' + '.join(names)}) & ({' - '.join(names)})", data).summary()


WIDE = [
    "fit, mixed gates: 30 on 20,000 rows",
    "fit, columns: 500 on 20,000 rows",
    "compare, columns: 500 on 5,000 rows",
    "compare --combine linear: 100,000 rows",
]
JOBS = {job.__name__: job for job in (many_fits, sweep_of_fits, log_prob_gradient, matrix_product_gradient)}
JOBS |= {name: from_width(name) for name in WIDE}
ONCE_TOO_SLOW = {
    job.__name__: job for job in (tiny_prior, linear_rival_on_its_faces, posterior_of_xor, ten_repeated_terms)
}


def timed(name, environment=None):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--here", name]
        return json.loads(
            subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True).stdout
        )


def main(words):
    with released() as environment:
        for name in (name for name in JOBS | ONCE_TOO_SLOW if not words or any(word in name for word in words)):
            first, seconds = timed(name)
            before = np.nan if name in ONCE_TOO_SLOW else timed(name, environment)[1]
            report(name, first_s=first, s=seconds, released_s=before, speed_up=before / seconds)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        job = (JOBS | ONCE_TOO_SLOW)[sys.argv[2]]()
        print(json.dumps([once(job), warm(job, at_least=2)]))
    else:
        main(sys.argv[1:])
