"""What people did, trial by trial, beside an ideal observer: where they intervened, and which graph they judged."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from nlj.analysis.shares import select
from nlj.causal_graphs import dags, next_trial
from nlj.causal_graphs.assumptions import Assumptions, NodeRows
from nlj.causal_graphs.experiments import Experiments
from nlj.causal_graphs.families import Families
from nlj.causal_graphs.notation import edges_in
from nlj.causal_graphs.posterior import Listing
from nlj.causal_graphs.softmax import Choices, SoftmaxFit, fit_softmax
from nlj.causal_graphs.tallies import Tallies
from nlj.dataset.datasets import Dataset
from nlj.inference.results import Accuracy
from nlj.io.table import as_list, repeated, with_results
from nlj.util.errors import InputError
from nlj.util.messages import suggestion
from nlj.util.values import fold

_NO_GRAPH = -1
_MODELS = {"intervention": ["chance", "information"], "judgment": ["chance", "posterior", "posterior+stay"]}
"""A model's place is its number of parameters."""


class Observer:
    """It sees each problem's trials in turn. Its arrays have an entry for each trial, problem after problem."""

    def __init__(self, nodes: list[str], seen: Dataset, assumed: Assumptions, accuracy: Accuracy) -> None:
        self._nodes, self._table, self._order = nodes, seen.table, seen.groups.order
        self._trials = NodeRows.of(seen)
        if (self._trials.repeats != 1).any():
            raise InputError("choices are scored one trial a row, in their order: leave out count")
        # Before each trial goes a copy in which every node is set. That says nothing, but has the trial's weights.
        twice = NodeRows(*(field.repeat(2) for field in self._trials))
        twice.free[::2] = 0
        background, link = (x if isinstance(x, str) else x.repeat(2) for x in (assumed.background, assumed.link))
        assumed = replace(assumed, background=background, link=link)
        self._listing = Listing(Families(Tallies(twice, True, assumed), assumed, accuracy))
        self._posterior = self._listing.probability[1::2]
        if (is_impossible := np.isnan(self._posterior[:, 0])).any():
            row = self._table.frame.index[self._order[is_impossible.argmax()]]
            raise InputError(f"no graph can produce the data up to row {row}, so no choice can be scored")
        self._fits: dict[tuple[str | None, str | None], pd.DataFrame] = {}

    @cached_property
    def _interventions(self) -> tuple[np.ndarray, np.ndarray]:
        """The information of every setting before each trial, and the setting that was chosen."""
        experiments = Experiments.of(self._nodes, most=len(self._nodes))
        before = np.arange(0, self._listing.size, 2)
        bits = experiments.bits(*next_trial.moments(self._listing, experiments, before))
        return bits, experiments.setting_of(2 ** len(self._nodes) - 1 - self._trials.free, self._trials.present)

    def _graphs_in(self, name: str) -> np.ndarray:
        """The places in the listing of a column's graphs."""
        column, size = self._table[name], len(self._nodes)
        bits = 2 ** np.arange(size**2).reshape(size, size)
        listed = dags.adjacency(self._listing.graphs, self._listing.sets).reshape(-1, size**2) @ bits.ravel()
        place_of = {key: place for place, key in enumerate(listed.tolist())}
        node_of = {fold(node): place for place, node in enumerate(self._nodes)}
        codes, texts = pd.factorize(column.series)
        is_gap = np.broadcast_to(column.is_missing, len(codes))
        places = np.full(len(texts) + 1, _NO_GRAPH)
        for code, row in zip(*np.unique(codes, return_index=True), strict=True):
            if code < 0 or (is_gap[row] and fold(texts[code]) != "none"):
                continue
            if (edges := edges_in(str(texts[code]))) is None:
                column.refuse(int(row), "is no graph: write its edges, as in A>B B>C, or none")
            for node in (node for edge in edges for node in edge if fold(node) not in node_of):
                column.refuse(int(row), f"names {node!r}: {suggestion(node, self._nodes, 'nodes')}")
            key = sum({int(bits[node_of[fold(effect)], node_of[fold(cause)]]) for cause, effect in edges})
            if key not in place_of:
                column.refuse(int(row), "has a cycle, or more parents than max_parents")
            places[code] = place_of[key]
        return places[codes][self._order]

    def _judgments(self, judged: str, person: np.ndarray) -> Choices:
        chosen = self._graphs_in(judged)
        if not (made := np.flatnonzero(chosen != _NO_GRAPH)).size:
            raise InputError(f"column {judged!r} has no graph")
        problem = self._trials.group[made]
        last = np.where(np.diff(problem, prepend=-1) == 0, np.roll(chosen[made], 1), _NO_GRAPH)
        return Choices(self._posterior[made], chosen[made], last, person[made])

    def _fitted(self, judged: str | None, participant: str | None) -> pd.DataFrame:
        """A record for each person, kind of choice and model."""
        if (judged, participant) in self._fits:
            return self._fits[judged, participant]
        people = self._table.complete(as_list(participant)).groups(as_list(participant))
        person = people.of_row[self._order]
        if (np.diff(person)[np.diff(self._trials.group) == 0] != 0).any():
            raise InputError(f"one problem has the trials of several people: add {participant} to by")
        made = {} if judged is None else {"judgment": self._judgments(judged, person)}
        made = {"intervention": Choices(*self._interventions, np.full(len(person), -1), person)} | made
        parts = [_records(choice, model, own, people.size) for choice, own in made.items() for model in _MODELS[choice]]
        fields = pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
        self._fits[judged, participant] = with_results(repeated(people.labels, len(parts)), dict(fields))
        return self._fits[judged, participant]

    def choices(self, judged: str | None, participant: str | None) -> pd.DataFrame:
        records = self._fitted(judged, participant)
        if participant is None:
            return records.copy()
        shares, people = select(records, ["model"], ["choice"])
        return people.merge(shares[["choice", "model", "share"]], how="left")

    def shares(self, judged: str | None, participant: str, level: float) -> pd.DataFrame:
        return select(self._fitted(judged, participant), ["model"], ["choice"], level).shares

    def accuracy(self, true: str, judged: str | None) -> pd.DataFrame:
        truth = self._graphs_in(true)
        if (is_unknown := truth == _NO_GRAPH).any():
            self._table[true].refuse(int(self._order[is_unknown.argmax()]), "is no graph: every trial needs the truth")
        trials = pd.DataFrame({"probability": self._posterior[np.arange(len(truth)), truth]})
        if judged is not None:
            chosen = self._graphs_in(judged)
            trials["accuracy"] = np.where(chosen == _NO_GRAPH, np.nan, chosen == truth)
        by_step = trials.groupby(trials.groupby(self._trials.group).cumcount().rename("trials") + 1)
        return pd.concat([by_step.size().rename("problems"), by_step.mean()], axis=1).reset_index()


def _records(choice: str, model: str, made: Choices, people: int) -> pd.DataFrame:
    """One for each person."""
    count, empty = np.bincount(made.person, minlength=people), np.full(people, np.nan)
    if parameters := _MODELS[choice].index(model):
        fit = fit_softmax(made, people, stays=parameters > 1)
    else:
        fit = SoftmaxFit(empty, empty, 0 - count * np.log(made.values.shape[1]))
    bic = parameters * np.log(count.clip(1)) - 2 * fit.log_likelihood
    return pd.DataFrame({"choice": choice, "model": model, **fit._asdict(), "bic": bic, "choices": count})
