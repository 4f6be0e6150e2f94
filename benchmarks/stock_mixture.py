"""The background mixture in stock NumPyro: `DiscreteHMCGibbs` over a truncated stick-breaking prior."""

import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import NUTS, DiscreteHMCGibbs

STICKS = 8


def model(states, values):
    objects, features = values.shape
    breaks = numpyro.sample("breaks", dist.Beta(1, 1).expand([STICKS - 1]))
    shares = jnp.append(breaks, 1) * jnp.append(1, jnp.cumprod(1 - breaks))
    z = numpyro.sample("z", dist.Categorical(shares).expand([objects]))
    rates = numpyro.sample("rates", dist.Beta(0.5, 0.5).expand([STICKS + 1, features]))
    within, pooled = (dist.Bernoulli(x).log_prob(values).sum(0) for x in (rates[z], rates[-1]))
    numpyro.factor("features", jnp.logaddexp(within, pooled).sum())
    base = numpyro.sample("base", dist.Beta(1, 3).expand([objects]))
    w_c, w_pn = numpyro.sample("w_c", dist.Beta(5, 1)), numpyro.sample("w_pn", dist.Beta(5, 1))
    rho, members = numpyro.sample("rho", dist.Beta(1, 1)), jax.nn.one_hot(z, STICKS)
    free, blocked = (
        states @ ((jnp.log1p(-q) - jnp.log(q))[:, None] * members) + jnp.log(q) @ members
        for q in ((1 - base) * (1 - w_c), (1 - base) * (1 - w_c * (1 - w_pn)))
    )
    total = jnp.logaddexp(jnp.log1p(-rho) + free, jnp.log(rho) + blocked).sum()
    numpyro.factor("effects", numpyro.deterministic("log_likelihood", total))


def effective_draws(data, features, chains=4, warm_up=200, draws=500):
    """Effective draws of the log-likelihood and their time, compilation apart: run as nlj runs its own chains.

    Each chain's effective size is taken by itself, which forgives chains that settle on different partitions.
    """
    numpyro.enable_x64()
    states = data.pivot(index="trial", columns="effect", values="state").to_numpy(float)
    values = data.groupby("effect")[features].first().to_numpy()
    kernel, arguments = DiscreteHMCGibbs(NUTS(model), modified=True), (states, values)
    starts = [kernel.init(jax.random.key(chain), warm_up, None, arguments, {}) for chain in range(chains)]

    def step(state, _):
        state = kernel.sample(state, arguments, {})
        return state, kernel.postprocess_fn(arguments, {})(state.z)["log_likelihood"]

    run = jax.jit(lambda state: jax.lax.scan(step, state, length=warm_up + draws)[1]).lower(starts[0]).compile()
    start = time.perf_counter()
    with ThreadPoolExecutor(chains) as pool:
        series = list(pool.map(lambda state: np.asarray(run(state))[None, warm_up:], starts))
    return float(sum(map(effective_sample_size, series))), time.perf_counter() - start
