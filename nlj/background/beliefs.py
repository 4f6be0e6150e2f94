"""What both routes return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from nlj.background.panels import PanelData
from nlj.util.display import as_html
from nlj.util.errors import InputError

if TYPE_CHECKING:
    from nlj.background.chains import Chains


@dataclass(frozen=True)
class Beliefs:
    """Posterior probabilities. Leading axes, where there are any, are the settings and then the panels or trials."""

    probability: np.ndarray
    """`[…, effect]`: that the effect is present. For one that was seen, this is its state."""
    error: np.ndarray
    """`[…, effect]`: the standard error of `probability` where the state is `?`, and 0 when exact."""
    prevented: np.ndarray
    """`[…, effect]`: that the preventer of the effect's category is present."""
    cause: np.ndarray
    generative: np.ndarray
    """The probability that the generative hidden cause is present."""
    together: np.ndarray | None
    """`[…, effect, effect]`: that two effects are in one category."""
    method: str
    chains: "Chains | None" = field(default=None, repr=False)

    def _repr_html_(self) -> str:
        *leading, effects = self.probability.shape
        index = pd.MultiIndex.from_product(map(range, (*leading, effects)), names=[*[None] * len(leading), "effect"])
        columns = {name: getattr(self, name).ravel() for name in ("probability", "error", "prevented")}
        columns["cause"] = np.repeat(self.cause, effects)
        return as_html(f"Beliefs, {self.method}", pd.DataFrame(columns, index))

    def select(self, index: Any) -> "Beliefs":
        return self._map(lambda x: x[index], [self], self.chains)

    def as_panel(self) -> "Beliefs":
        """One sampled trial, with the axes `[setting, panel, …]`."""
        together = None if self.together is None else self.together[None]
        return replace(self, together=together).select(None)

    @staticmethod
    def join(parts: Sequence["Beliefs"], axis: int) -> "Beliefs":
        return parts[0]._map(lambda *x: np.concatenate(x, axis), parts, parts[0].chains if len(parts) == 1 else None)

    def _map(self, function: Callable[..., Any], parts: Sequence["Beliefs"], chains: "Chains | None") -> "Beliefs":
        names = [name for name, value in vars(self).items() if isinstance(value, np.ndarray)]
        return replace(
            self, **{name: function(*(getattr(part, name) for part in parts)) for name in names}, chains=chains
        )


def refuse_impossible(observations: PanelData, trial: int) -> NoReturn:
    raise InputError(
        f"these observations are impossible ({observations.describe(trial)}) with weights or rates fixed at 0 or 1. "
        "Move them inside that range, or give them priors"
    )
