"""Yuille & Lu (2007), The Noisy-Logical Distribution and its Application to Causal Inference, NIPS 20.

The experiments are Liljeholm & Cheng's (2007). People's answers are known to us in words alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from nlj.analysis.evidence import compare

PATIENTS = 24
MODELS = ("noisy-logical", "linear")


class Condition(NamedTuple):
    name: str
    headaches: tuple[tuple[int, int], ...]
    """Each study's headaches: without the medicine, then with it."""
    people: bool
    """Whether people answer the experiment's question with yes."""
    linear: bool
    """The answer that the paper says the linear model gives."""


@dataclass(frozen=True)
class Experiment:
    key: str
    name: str
    question: str
    graphs: tuple[str, str]
    """The simpler graph, then the one that answers yes."""
    medicines: tuple[str, ...]
    """What each study gives its treated patients."""
    conditions: tuple[Condition, ...]

    @property
    def heading(self) -> str:
        graphs = "".join(f"\nGraph {number}: {graph}" for number, graph in enumerate(self.graphs, 1))
        return f"Yuille & Lu (2007), {self.name}: {self.question}{graphs}"

    @property
    def data(self) -> pd.DataFrame:
        rows = [
            (condition.name, study, "A" in given, "B" in given, headaches, PATIENTS)
            for condition in self.conditions
            for study, (medicines, pair) in enumerate(zip(self.medicines, condition.headaches, strict=True), 1)
            for given, headaches in zip(("", medicines), pair, strict=True)
        ]
        return pd.DataFrame(rows, columns=["condition", "study", "A", "B", "headache", "n"])


EXPERIMENTS = (
    Experiment(
        "yuille-lu-experiment-1",
        "Experiment I",
        "does medicine B cause headaches?",
        ("C(study) + A", "C(study) + A + B"),
        ("A", "AB"),
        (
            Condition("power-constant", ((16, 22), (0, 18)), people=False, linear=True),
            Condition("ΔP-constant", ((0, 6), (16, 22)), people=True, linear=False),
        ),
    ),
    Experiment(
        "yuille-lu-experiment-2",
        "Experiment II",
        "does medicine A interact with the background?",
        ("C(study) + A", "C(study) + A +- study[2]:A +- study[3]:A"),
        ("A", "A", "A"),
        (
            Condition("power-constant", ((16, 22), (8, 20), (0, 18)), people=False, linear=True),
            Condition("power-varying", ((0, 6), (0, 12), (0, 18)), people=True, linear=True),
        ),
    ),
)


class Outcome(NamedTuple):
    experiment: Experiment
    table: pd.DataFrame
    """One row for each model and condition: both graphs' log evidence, the support and the answers."""


def _word(answer: bool) -> str:
    return "yes" if answer else "no"


def run(experiment: Experiment) -> Outcome:
    formulas = [f"headache/n ~ {graph}" for graph in experiment.graphs]
    tables = []
    for model in MODELS:
        result = compare(formulas, experiment.data, by="condition", combine=model)
        simpler, richer = result.iloc[0::2], result.iloc[1::2]
        columns = {
            "model": model,
            "condition": richer.condition.to_numpy(),
            "graph_1": simpler.log_evidence.to_numpy(),
            "graph_2": richer.log_evidence.to_numpy(),
            "support": richer.support.to_numpy(),
            "model_says": [_word(support > 0) for support in richer.support],
            "people_say": [_word(condition.people) for condition in experiment.conditions],
        }
        tables.append(pd.DataFrame(columns))
    return Outcome(experiment, pd.concat(tables, ignore_index=True))


def claims(outcome: Outcome) -> Iterator[dict[str, object]]:
    """Each claim is about the sign of one support."""
    conditions = {condition.name: condition for condition in outcome.experiment.conditions}
    for row in outcome.table.itertuples():
        condition = conditions[row.condition]
        answer = condition.linear if row.model == "linear" else condition.people
        relation = "as people do" if answer == condition.people else "against people"
        yield {
            "source": f"Yuille & Lu, {outcome.experiment.name}",
            "claim": f"{row.condition}: the {row.model} model says {_word(answer)}, {relation}",
            "value": row.support,
            "holds": bool(row.support > 0 if answer else row.support < 0),
        }
