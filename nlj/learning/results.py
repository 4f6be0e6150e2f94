"""What `learn` returns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from nlj.data.cells import Trials
from nlj.data.circuits import probabilities
from nlj.data.table import GAPS_AS_LEVELS, Data, DataOptions, Marks
from nlj.display import as_html, as_text
from nlj.errors import InputError
from nlj.fitting.estimates import Estimates, Fit
from nlj.fitting.problem import Problem
from nlj.inference import intervals, laplace
from nlj.inference.modes import PseudoCounts
from nlj.kernels.gates import Gate
from nlj.learning.candidates import Context
from nlj.learning.hypotheses import RuleList, Term
from nlj.learning.literals import Literals, Rows
from nlj.learning.scores import refit
from nlj.learning.selection import Choice
from nlj.model.ensembles import Ensemble, Member
from nlj.model.priors import Prior
from nlj.model.structure import GATE_NAMES, Structure, term_name
from nlj.model.syntax import Formula, parse


def _formula(left: str, terms: Sequence[Term], literals: Literals) -> Formula:
    """The first term is the background."""
    names = (term_name(tuple(map(literals.written, sorted(term.literals)))) for term in terms[1:])
    links = (f" {'+' if term.generative else '-'} {name}" for term, name in zip(terms[1:], names, strict=True))
    return parse(f"{left} ~ 1{''.join(links)}")


def _lenient(structure: Structure) -> Structure:
    """Which takes gaps and new levels in the rows that it is applied to."""
    return replace(structure, inputs=tuple(variable._replace(lenient=True) for variable in structure.inputs))


class _RuleProblem(Problem):
    @cached_property
    def named(self) -> Structure:
        return _lenient(super().named)


class Rules(Fit):
    """The most probable chain, at its weights' mode in logits."""

    def __init__(self, left: str, choice: Choice, rows: Rows, trials: Trials) -> None:
        problem = _RuleProblem(_formula(left, choice.chain.terms, rows.literals), trials)
        prior = laplace.in_logits((Prior(choice.prior),) * len(choice.chain.terms))
        super().__init__(problem, prior, seed=0, start=np.array(choice.chain.weights))

    def predict(self, data: Data, *, missing: str = GAPS_AS_LEVELS, na: Marks = None) -> np.ndarray:
        """The effect's probability in each row."""
        return probabilities(self.circuit, data, DataOptions(missing=missing, na=na))[1]

    def rules(self) -> pd.DataFrame:
        """The `term`, `gate` and `weight` of `summary`, with no intervals to compute."""
        return self._problem.records(self._polarities, {"weight": self._weights[0]}, self._groups)


class ProjectedRules(Rules):
    """A projection. Its weights are no maximum of the likelihood, so its intervals are Laplace's, in logits."""

    def __init__(self, left: str, choice: Choice, rows: Rows, trials: Trials) -> None:
        assert choice.expected is not None
        weights, at = refit(choice.expected, [choice.chain], choice.prior)
        self._spreads = laplace.approximate(weights, at, laplace.in_logits((Prior(choice.prior),)))[1].T
        chance = Context(rows, choice.chain.with_weights(weights[:, 0])).chance
        self._projected = Estimates(weights.T, np.zeros((1, 0), bool), np.array([rows.counts @ np.log(chance)]))
        super().__init__(left, choice, rows, trials)

    def _estimate(self, prior: PseudoCounts | None, start: np.ndarray | None) -> Estimates:
        """The mode on the expected trials, with the log-likelihood of the real ones."""
        return self._projected

    @cached_property
    def _dimensions(self) -> np.ndarray:
        return np.array([self._weights.size])

    def _intervals(self, drop: float) -> intervals.Intervals:
        reach = np.sqrt(2 * drop) * np.array([-self._spreads, self._spreads])
        return intervals.Intervals(np.ones(self._spreads.shape, bool), expit(logit(self._weights.T) + reach))


class Average:
    """The result of `learn(average=True)`.

    Attributes:
        ensemble: the circuits, which `nlj.predict` and `nlj.save` take as they do one circuit.
    """

    def __init__(self, left: str, chains: list[RuleList], rows: Rows, trials: Trials) -> None:
        conjunctions = list(dict.fromkeys(term.literals for chain in chains for term in chain.terms))
        places = {conjunction: place for place, conjunction in enumerate(conjunctions)}
        members = []
        for terms, weights in chains:
            features = np.array([places[term.literals] for term in terms])
            members.append(Member(features, np.array([term.generative for term in terms]), np.array(weights)))
        every_rule = _formula(left, [Term(conjunction, True) for conjunction in conjunctions], rows.literals)
        self.ensemble = Ensemble(_lenient(trials.named(every_rule, trials.structure(every_rule))), members)

    def predict(self, data: Data, *, missing: str = GAPS_AS_LEVELS, na: Marks = None) -> np.ndarray:
        """The effect's probability in each row."""
        return probabilities(self.ensemble, data, DataOptions(missing=missing, na=na))[1]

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
