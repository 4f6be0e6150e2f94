"""What `learn` returns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from nlj.analysis.fits import Fit
from nlj.analysis.maxima import Estimates, maximise
from nlj.analysis.predictions import predictions_of
from nlj.dataset.datasets import Dataset
from nlj.dataset.descriptions import Description
from nlj.dataset.selection import Selection
from nlj.inference.optimise import laplace
from nlj.inference.optimise.intervals import Intervals
from nlj.io.table import Data, Marks
from nlj.learning.candidates import Context
from nlj.learning.hypotheses import RuleList, Term
from nlj.learning.literals import CodedRows, Literals
from nlj.learning.scores import refit
from nlj.learning.selection import Choice
from nlj.likelihood.gates import Gate
from nlj.model.ensembles import Ensemble, Member
from nlj.model.graph import Graph
from nlj.model.priors import Beta, Prior
from nlj.model.structure import GATE_NAMES
from nlj.model.variables import term_name
from nlj.util.display import as_html, as_text
from nlj.util.errors import InputError


def _dataset(left: str, terms: Sequence[Term], literals: Literals, selection: Selection) -> Dataset:
    """The rows under rules that take gaps and new levels wherever they are applied. The first is the background."""
    names = (term_name(tuple(map(literals.written, sorted(term.literals)))) for term in terms[1:])
    links = (f" {'+' if term.generative else '-'} {name}" for term, name in zip(terms[1:], names, strict=True))
    text = f"{left} ~ 1{''.join(links)}"
    (structure,) = selection.graph_of(Description.of_text(text)).nodes
    lenient = replace(structure, inputs=tuple(cause._replace(lenient=True) for cause in structure.inputs))
    return selection.dataset(Description(text, graph=Graph.of([lenient])))


def fit_of_rules(left: str, choice: Choice, rows: CodedRows, selection: Selection) -> Fit:
    """The most probable chain, at its weights' mode in logits. The data asked for each rule, so none is left open."""
    dataset = _dataset(left, choice.chain.terms, rows.literals, selection)
    if choice.expected is not None:
        return Fit(dataset, _projected(choice, choice.expected, rows))
    in_logits = Prior(Beta(choice.prior.a + 1, choice.prior.b + 1))  # the Jacobian is one more event and miss
    estimates = maximise(dataset, [in_logits] * len(choice.chain.terms), seed=0, start=np.array(choice.chain.weights))
    return Fit(dataset, replace(estimates, alternatives=None))


def _projected(choice: Choice, expected: CodedRows, rows: CodedRows) -> Estimates:
    """The mode on the expected trials, with the log-likelihood of the real ones.

    It is no maximum of that likelihood, so its intervals are Laplace's, in logits.
    """
    weights, at = refit(expected, [choice.chain], choice.prior)
    spreads = laplace.approximate(weights, at, laplace.in_logits((Prior(choice.prior),)))[1].T
    chance = Context(rows, choice.chain.with_weights(weights[:, 0])).chance

    def intervals(drop: float) -> Intervals:
        reach = np.sqrt(2 * drop) * np.array([-spreads, spreads])
        return Intervals(np.ones(spreads.shape, bool), expit(logit(weights) + reach))

    log_likelihood = np.array([rows.counts @ np.log(chance)])
    return Estimates(weights.T, np.zeros((1, 0), bool), log_likelihood, intervals, lambda: np.array([weights.size]))


class Average:
    """The result of `learn(average=True)`.

    Attributes:
        ensemble: the circuits, which `nlj.predict` and `nlj.save` take as they do one circuit.
    """

    def __init__(self, left: str, chains: list[RuleList], rows: CodedRows, selection: Selection) -> None:
        conjunctions = list(dict.fromkeys(term.literals for chain in chains for term in chain.terms))
        places = {conjunction: place for place, conjunction in enumerate(conjunctions)}
        members = []
        for terms, weights in chains:
            features = np.array([places[term.literals] for term in terms])
            members.append(Member(features, np.array([term.generative for term in terms]), np.array(weights)))
        every_rule = [Term(conjunction, True) for conjunction in conjunctions]
        self.ensemble = Ensemble(_dataset(left, every_rule, rows.literals, selection).graph.nodes[0], members)

    def predict(self, data: Data, *, missing: str | None = None, na: Marks = None) -> np.ndarray:
        """The effect's probability in each row."""
        return predictions_of(self.ensemble, data, missing, na).probabilities[0]

    def summary(self, least: float = 0.1) -> pd.DataFrame:
        """One row a rule, the commonest first: `term`, `gate`, `frequency`, `weight`.

        `frequency` is the share of the circuits that have the rule, and `weight` is its mean in those. Rules whose
        frequency is under `least` are left out.
        """
        if not 0 <= least <= 1:
            raise InputError(f"least is a share of the circuits, from 0 to 1, not {least}")
        members = self.ensemble.members
        joined = Member(*map(np.concatenate, zip(*members, strict=True)))
        gates = pd.DataFrame(joined._asdict())
        gates["member"] = np.repeat(np.arange(len(members)), [len(member.weights) for member in members])
        # Where a circuit has a rule twice, it acts if either does.
        idle = (1 - gates.weights).groupby([gates.features, gates.generative, gates.member]).prod()
        rules = (1 - idle).groupby(level=[0, 1]).agg(["size", "mean"]).reset_index()
        table = pd.DataFrame(
            {
                "term": np.array(self.ensemble.structure.labels, object)[rules.features],
                "gate": np.where(rules.generative, GATE_NAMES[Gate.OR], GATE_NAMES[Gate.AND_NOT]),
                "frequency": rules["size"] / len(members),
                "weight": rules["mean"],
            }
        )
        common = table[table.frequency >= least]
        return common.sort_values("frequency", ascending=False, kind="stable", ignore_index=True)

    @property
    def _title(self) -> str:
        return f"Average of {len(self.ensemble.members)} circuits"

    def __repr__(self) -> str:
        return as_text(self._title, self.summary())

    def _repr_html_(self) -> str:
        return as_html(self._title, self.summary())
