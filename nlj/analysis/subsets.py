"""Which of a formula's terms belong in it?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nlj.analysis.comparisons import note_errors, records
from nlj.analysis.models import described, one_formula
from nlj.dataset.options import DataOptions
from nlj.dataset.selection import read_datasets
from nlj.formats.formulas import Model
from nlj.inference.results import Accuracy, Integrals, joined
from nlj.inference.subsets import every_subset, subsets_of
from nlj.io.table import Data, Marks, Names, as_list, repeated, with_results
from nlj.model.named_priors import PriorText, by_weight, check_names, parse_prior
from nlj.model.structure import SIGNS, Structure
from nlj.model.variables import term_name
from nlj.util.display import as_html
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_OPTIONAL_TERMS, MAX_SUBSET_RECORDS
from nlj.util.messages import suggestion
from nlj.util.progress import spinner
from nlj.util.values import fold


@dataclass(frozen=True)
class SubsetComparison:
    """The result of `compare_subsets`. Both frames start with the `by` columns."""

    models: pd.DataFrame
    """As from `compare`, smallest models first."""
    terms: pd.DataFrame
    """Each `term`, the posterior `probability` that the model has it, and its `strength`: the weight's posterior mean
    over all the models, counting 0 in those that lack it."""

    def in_one(self) -> pd.DataFrame:
        """`models`, with its group's `probability_<term>` and `strength_<term>` in each row."""
        names = self.terms.term.unique()
        columns: dict[str, np.ndarray] = {}
        for field in ("probability", "strength"):
            by_group = self.terms[field].to_numpy().reshape(-1, len(names))
            by_model = by_group.repeat(len(self.models) // len(by_group), axis=0)
            columns |= {f"{field}_{name}": values for name, values in zip(names, by_model.T, strict=True)}
        return self.models.assign(**columns)

    def _repr_html_(self) -> str:
        return as_html("Subsets of the terms", self.models, self.terms)


@spinner("Comparing")
def compare_subsets(
    formula: Model,
    data: Data,
    *,
    keep: Names = None,
    by: Names = None,
    prior: PriorText = "uniform",
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
    na: Marks = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> SubsetComparison:
    """Compare the models that have any subset of a formula's terms, all equally probable beforehand.

    >>> trials = {"A": [0, 1, 0, 1], "B": [0, 0, 1, 1], "k": [1, 7, 1, 8], "n": [10] * 4}
    >>> compare_subsets("k/n ~ 1 + A + B", trials).terms.round(2)
      term  probability  strength
    0    1         1.00      0.14
    1    A         1.00      0.68
    2    B         0.17      0.02

    `1` is in every model, and so are the terms, or columns of levels, in `keep`. Terms that share a weight come and
    go one at a time, and so do those whose weights are fixed. The rest is as for `evidence`.
    """
    model = one_formula(described(formula), "a comparison of subsets")
    choice = parse_prior(prior)
    accuracy = Accuracy(tolerance, seed)
    (dataset,) = read_datasets([model], data, DataOptions(by, count, drop, missing, na))
    groups = dataset.groups
    structure = dataset.graph.nodes[0]
    check_names(choice, [dataset.graph])
    optional = _optional(structure, as_list(keep))
    if (size := int(optional.sum())) > MAX_OPTIONAL_TERMS or groups.size * 2**size > MAX_SUBSET_RECORDS:
        raise TooLargeError(
            f"{size:,} terms have 2^{size} subsets. The limits are {MAX_OPTIONAL_TERMS} terms, and "
            f"{MAX_SUBSET_RECORDS:,} results over all groups: hold some terms in every model with --keep"
        )
    priors = by_weight(choice, dataset.graph)
    parts = [every_subset(structure, cells, priors, optional, accuracy) for cells in dataset.cells()]
    present = subsets_of(optional)
    order = np.lexsort((-np.arange(len(present)), present.sum(1)))
    integrals = joined([part.integrals for part in parts])
    integrals = Integrals(*(field[:, order] for field in integrals))
    note_errors("a subset", integrals.error, accuracy)
    models = records([_written(model.text, structure, terms) for terms in present[order]], integrals, groups.labels)
    terms = {
        "term": np.tile(np.array(structure.labels, object), groups.size),
        "probability": (models.probability.to_numpy().reshape(groups.size, -1) @ present[order]).clip(max=1).ravel(),
        "strength": np.concatenate([part.strength for part in parts]).ravel(),
    }
    return SubsetComparison(models, with_results(repeated(groups.labels, len(optional)), terms))


def _optional(structure: Structure, keep: list[str]) -> np.ndarray:
    names = [
        {fold(term), fold(term_name(feature)), *([fold(feature[0].column)] if len(feature) == 1 else [])}
        for term, feature in zip(structure.labels, structure.features(), strict=True)
    ]
    for own, tie in zip(names, structure.ties or (), strict=False):
        own.update([fold(tie)] if isinstance(tie, str) else [])
    for name in keep:
        if not any(fold(name) in own for own in names):
            raise InputError(f"there is no term {name!r} to keep: {suggestion(name, structure.labels, 'terms')}")
    return np.array([not own & {"1", *map(fold, keep)} for own in names])


def _written(text: str, structure: Structure, present: np.ndarray) -> str:
    if structure.tree is not None:
        absent = [term for term, has in zip(structure.labels, present, strict=True) if not has]
        return text + (f" without {', '.join(absent)}" if absent else "")
    labels = structure.labels
    ties = structure.ties or [None] * structure.size
    terms = [label if tie is None else f"{label}{{{tie}}}" for label, tie in zip(labels, ties, strict=True)]
    chain = " ".join(f"{SIGNS[structure.gate[j]]} {terms[j]}" for j in np.flatnonzero(present))
    return f"{structure.effect.left} ~ {chain.removeprefix('+ ') or '0'}"
