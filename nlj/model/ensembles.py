"""Many chains of rules that predict together."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nlj.likelihood.chains import fold
from nlj.likelihood.gates import Chance, gate_map, hidden_state
from nlj.model.circuits import checked_binary
from nlj.model.lowering import features_on
from nlj.model.structure import Structure
from nlj.util.blocks import block_length, split
from nlj.util.errors import InputError

LEAST_CHANCE = 1e-6
"""No one chain is surer than this, so that none outweighs all the others."""
_FLAGS_FOR_AN_ENTRY = 16
"""A block holds this many features' states for each number that a kernel's block would."""


class Member(NamedTuple):
    """One chain. Each field is `[gate]`."""

    features: np.ndarray
    generative: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The effect's log-odds are the mean of the members'. `predict`, `save` and `load` take one like a circuit."""

    structure: Structure
    """It has every member's features, whose gates are their own."""
    members: list[Member]

    @property
    def causes(self) -> tuple[str, ...]:
        return tuple(map(str, self.structure.inputs))

    def with_gap_states(self, columns: Collection[str]) -> "Ensemble":
        """See `Structure.with_gap_states`."""
        return Ensemble(self.structure.with_gap_states(columns), self.members)

    def __call__(self, x: ArrayLike) -> np.ndarray:
        """P(effect) for `x[row, cause]`, each 0 or 1."""
        x = np.asarray(checked_binary(x, "a cause"), bool)
        if x.shape[1:] != (len(self.causes),):
            raise InputError(f"x needs rows of {len(self.causes)}, one for each cause, but its shape is {x.shape}")
        blocks = split(x, block_length(self.structure.size / _FLAGS_FOR_AN_ENTRY))
        return np.concatenate([self._pooled(block) for block in blocks])

    def _pooled(self, x: np.ndarray) -> np.ndarray:
        """The logistic function of the mean of log(p / q)."""
        on = features_on(self.structure, x)
        log_odds = np.zeros(len(x))
        for member in self.members:
            weights = member.weights[:, None]
            acts = hidden_state(on[member.features], Chance(weights, 1 - weights))
            p, q = np.maximum(fold(gate_map(member.generative[:, None], acts)).from_zero(), LEAST_CHANCE)
            log_odds += np.log(p / q)
        return 1 / (1 + np.exp(-log_odds / len(self.members)))

    def __repr__(self) -> str:
        return f"Ensemble({len(self.members)} circuits of {self.structure.effect})"
