"""The published experiments, computed afresh, with each paper's claims put to the test."""

from dataclasses import dataclass

import pandas as pd

from nlj.papers import mayrhofer, yuille_lu
from nlj.util.display import as_html, as_text
from nlj.util.progress import spinner

_TITLE = "The papers' claims"


@dataclass(frozen=True, repr=False)
class Reproduction:
    experiments: list[yuille_lu.Outcome]
    background: mayrhofer.Outcome
    tables: dict[str, pd.DataFrame]
    """Each experiment's predictions, by title."""
    claims: pd.DataFrame
    """One row a claim: its `source`, the `claim`, the `value` that decides it and whether it `holds`."""

    def __repr__(self) -> str:
        return as_text(_TITLE, self.claims)

    def _repr_html_(self) -> str:
        return as_html(_TITLE, self.claims)


@spinner("Reproducing")
def reproduce() -> Reproduction:
    """Yuille & Lu's (2007) two experiments under the noisy-logical and the linear model, and Mayrhofer et al.'s (2008).

    >>> bool(reproduce().claims.holds.all())
    True
    """
    outcomes = [yuille_lu.run(experiment) for experiment in yuille_lu.EXPERIMENTS]
    background = mayrhofer.run()
    tables = {outcome.experiment.heading: outcome.table for outcome in outcomes} | background.tables
    claims = [*(claim for outcome in outcomes for claim in yuille_lu.claims(outcome)), *mayrhofer.claims(background)]
    return Reproduction(outcomes, background, tables, pd.DataFrame(claims))
