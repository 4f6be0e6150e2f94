"""A sampler's draws: their diagnostics, and what they predict for new objects."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from nlj.background.mixture import Trials, Weights, explain
from nlj.background.panels import Objects
from nlj.background.partition_moves import log_seats, membership
from nlj.background.transition import Draw
from nlj.inference.sampling.mcmc import diagnose, standard_error
from nlj.util.backend import on_device
from nlj.util.errors import require_extra

_CANDIDATES = 200
"""Draws among which the best partition is looked for."""
_DRAWS_AT_ONCE = 50


@dataclass(frozen=True)
class Chains:
    """Draws after warm-up, with the leading axes `[chain, draw]`."""

    draws: Draw
    trials: Trials
    objects: Objects

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Each quantity's `mean`, `sd`, standard `error`, `r_hat` and effective sample size `ess`."""
        series: dict[str, np.ndarray] = {}
        for name, values in self.draws.sites.items():
            columns = values.reshape(*values.shape[:2], -1)
            labels = self._labels.get(name, range(columns.shape[2]))
            names = [name] if values.ndim == 2 else [f"{name}[{label}]" for label in labels]
            series.update(zip(names, np.moveaxis(columns, 2, 0), strict=True))
        return diagnose(series)

    @property
    def _labels(self) -> dict[str, list[Any]]:
        return {"base_rate": self.objects.names, "relevant": list(self.objects.features)}

    @cached_property
    def together_by_chain(self) -> np.ndarray:
        """`[chain, effect, effect]`: how often two effects shared a category."""
        chains, draws, size = self.draws.partition.shape
        shared = np.zeros((chains, size, size))
        for slot in range(self.draws.partition.max() + 1):
            members = (self.draws.partition == slot).astype(np.float32)
            shared += members.swapaxes(1, 2) @ members
        return shared / draws

    @cached_property
    def partition(self) -> np.ndarray:
        """The draw nearest in squares to the co-clustering matrix (Dahl 2006), numbered in order of appearance."""
        drawn = self.draws.partition.reshape(-1, self.draws.partition.shape[2])
        gain = self.together_by_chain.mean(0) - 0.5
        thinned = drawn[:: max(1, len(drawn) // _CANDIDATES)]
        best = max(thinned, key=lambda z: gain[z[:, None] == z].sum())
        return pd.factorize(best)[0]

    def to_arviz(self) -> Any:
        """The draws as ArviZ's `DataTree`."""
        require_extra("arviz_base", "arviz")
        from arviz_base import from_dict

        groups = {
            "posterior": {**self.draws.sites, "partition": self.draws.partition},
            "sample_stats": {"diverging": self.draws.diverging},
        }
        coords = {"effect": self.objects.names, "feature": list(self.objects.features)}
        return from_dict(
            groups, coords=coords, dims={"base_rate": ["effect"], "partition": ["effect"], "relevant": ["feature"]}
        )

    def predict_new(self, trial: Trials, has: np.ndarray, base_rate: float) -> tuple[np.ndarray, np.ndarray]:
        """For each new object with the features `has`, its chance on one new `trial`, and the standard error."""
        weights, partitions = jax.tree.map(
            lambda x: x.reshape(-1, *x.shape[2:]), (self.draws.weights, self.draws.partition)
        )
        with on_device():
            found = _new_objects(trial, weights, partitions, has, base_rate)
        log_weights, chances = (np.asarray(x).reshape(*self.draws.diverging.shape, -1) for x in found)
        # The new features and states are evidence too, so each draw counts by how well it predicts them.
        importance = np.exp(log_weights - log_weights.max((0, 1)))
        importance /= importance.mean((0, 1))
        means = (importance * chances).mean((0, 1))
        return means, standard_error(importance * (chances - means))


@jax.jit
def _new_objects(
    trial: Trials, weights: Weights, partitions: Array, has: Array, base_rate: Array
) -> tuple[Array, Array]:
    """`[draw, object]`: the log-probability of the new evidence, and the object's chance given it."""
    features = trial.features
    slots = trial.slots + 1
    # One unseen newcomer in each slot, and a slot to spare, give the chance for every category at once.
    on, off = (jnp.pad(x, ((0, 0), (0, slots))) for x in (trial.on, trial.off))
    widened = replace(trial, on=on, off=off, slots=slots)

    def one_draw(draw: tuple[Weights, Array]) -> tuple[Array, Array]:
        weights, partition = draw
        assert weights.alpha is not None
        everyone = jnp.concatenate([partition, jnp.arange(slots)])
        rates = jnp.pad(weights.base_rate, (0, slots), constant_values=base_rate)
        explanation = explain(widened, weights._replace(base_rate=rates), everyone)
        effect, _, _ = explanation.beliefs(everyone)
        by_slot = effect[0, -slots:]
        members = membership(partition, slots, on)
        sizes = members.sum(1)
        counts = members @ features.features.has
        relevant = features.mix(features.by_category(members))[1][None]
        seats = jax.nn.log_softmax(log_seats(sizes, weights.alpha))

        def one_object(has: Array) -> tuple[Array, Array]:
            within = jnp.exp(features.log_predictive(counts, sizes, has))
            pooled = jnp.exp(features.log_predictive(counts.sum(0, keepdims=True), sizes.sum(keepdims=True), has))
            log_slots = seats + jnp.log(relevant * within + (1 - relevant) * pooled).sum(1)
            return jax.nn.logsumexp(log_slots) + explanation.log_trials[0], jax.nn.softmax(log_slots) @ by_slot

        return jax.vmap(one_object)(has)

    return lax.map(one_draw, (weights, partitions), batch_size=_DRAWS_AT_ONCE)
