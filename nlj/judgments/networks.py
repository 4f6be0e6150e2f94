"""Fit a network's free weights to people's probability judgments."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from nlj.analysis.models import graph_with_weights
from nlj.dataset.options import DataOptions
from nlj.elimination.primitives import primitives_of
from nlj.formats import sources
from nlj.inference.optimise.newton import on_faces
from nlj.inference.optimise.peaks import RESOLUTION
from nlj.inference.optimise.starts import OFF_FACES
from nlj.io.table import Data, Marks, Names, Table, as_list, with_results
from nlj.judgments.correlations import correlation
from nlj.judgments.enumeration import Enumeration, can_list
from nlj.judgments.probabilities import Fitted, Model, errors, fit_probabilities, has_several_people, question_means
from nlj.judgments.questions import Judgments, read_judgments
from nlj.judgments.rivals import JudgmentComparison, rivals_in
from nlj.judgments.uncertainty import uncertainty
from nlj.model.cases import Cases
from nlj.model.graph import Graph
from nlj.queries.findings import Findings, Reader, reader_of
from nlj.queries.network import Network
from nlj.queries.questions import Questions
from nlj.queries.traced import TracedCases, Tracing
from nlj.util.backend import on_device
from nlj.util.blocks import block_length, padded_places
from nlj.util.display import as_html
from nlj.util.errors import check_level, check_seed
from nlj.util.progress import spinner
from nlj.util.values import fold

_TOLERANCE = 1e-10
"""The fit's tolerance in the mean square error, on a scale of 100."""
_FEWEST_STARTS, _MOST_STARTS = 6, 48
_CANDIDATES = 8
"""Random points, of which the best is a start."""
_MOST_LANES, _CALL_ENTRIES = 64, 2**22
"""One call of the compiled model has at most so many: few enough that little is wasted on the last starts to settle."""
_SAME_PROBABILITY = 1e-9


@dataclass(frozen=True, repr=False)
class JudgmentFit:
    """The result of `fit_judgments`. Errors are root mean squares, in the ratings' own units."""

    _graph: Graph
    _judgments: Judgments
    _fitted: Fitted
    level: float
    """The level of the intervals."""

    @property
    def weights(self) -> pd.Series | pd.DataFrame:
        """The weights by name or term, with a row for each group. Where not `identified`, others fit as well."""
        return self._by_weight(self._fitted.points.T, "weight")

    @property
    def identified(self) -> pd.Series | pd.DataFrame:
        """Whether all the points that reach the least error agree on a weight."""
        return self._by_weight(self._identified, "identified")

    @cached_property
    def _identified(self) -> np.ndarray:
        return np.ptp(self._fitted.ties, axis=2).T < RESOLUTION

    def _by_weight(self, values: np.ndarray, name: str) -> pd.Series | pd.DataFrame:
        terms = pd.Index(self._graph.weight_names, name="term")
        groups = self._judgments.groups
        return pd.DataFrame(values, groups.index(), terms) if groups.labels else pd.Series(values[0], terms, name=name)

    @cached_property
    def network(self) -> Any:
        """The fitted `Network`; with `by`, a Series of them."""
        graph, fitted = self._graph, self._fitted
        networks = [Network(graph, weights) for weights in graph.by_feature(fitted.points.T)]
        for group in np.flatnonzero(~self._identified.all(1)):
            ties = np.where(self._identified[group], fitted.points[:, group], fitted.ties[:, group].T)
            networks[group].alternatives = graph.by_feature(np.unique(ties, axis=0))
        return self._judgments.groups.by_group(networks, "network")

    @property
    def predictions(self) -> np.ndarray:
        """One for each row of the data, on the ratings' scale. NaN for a row that was dropped."""
        values = np.full(len(self._judgments.is_used), np.nan)
        values[self._judgments.is_used] = self._fitted.predicted
        return values

    @cached_property
    def scores(self) -> pd.DataFrame:
        """For each group: its `ratings` and distinct `questions`; their `r` with the predictions, and the `rmse`; with
        each participant, or one person's questions, `held_out` in turn, `held_out_rmse`, and `held_out_mean_rmse` for
        their mean answers; the `log_likelihood` and `bic` of normal errors; and `weight_<name>`, if that is identified,
        with its interval `lower_<name>, upper_<name>`."""
        judgments, groups = self._judgments, self._judgments.groups
        each_group = groups.rows()
        pairs = [(self._fitted.predicted[rows], judgments.rating[rows]) for rows in each_group]
        weights = np.where(self._identified.T, self._fitted.points, np.nan)
        found = (uncertainty(judgments, self._fitted, *each, self.level) for each in enumerate(each_group))
        log_likelihood, bic, margins = map(np.array, zip(*found, strict=True))
        ends = {"weight": weights, "lower": (weights - margins.T).clip(0), "upper": (weights + margins.T).clip(max=1)}
        unit = np.where(has_several_people(judgments), "participant", "question").astype(object)
        fields = {
            "ratings": np.bincount(groups.of_row),
            "questions": [len(np.unique(judgments.question[rows])) for rows in each_group],
            "r": [correlation(x, y, np.ones(len(x))) for x, y in pairs],
            **errors(judgments, self._fitted),
            "held_out": pd.Series(unit).where(groups.sums(self._fitted.fold >= 0) > 0),
            "log_likelihood": log_likelihood,
            "bic": bic,
            **{
                f"{end}_{name}": own
                for end, values in ends.items()
                for name, own in zip(self._graph.weight_names, values, strict=True)
            },
        }
        return with_results(groups.labels.items(), fields)

    @cached_property
    def queries(self) -> pd.DataFrame:
        """For each group and `question`: its `count` of ratings, their mean `rating`, the `sd` of `n` people's own
        means, and the rating that is `predicted`."""
        means = question_means(self._judgments, self._fitted)
        group, question = (means.index.get_level_values(level) for level in range(2))
        return self._labelled(group, {"question": self._judgments.labels()[question], **means.reset_index(drop=True)})

    @cached_property
    def rows(self) -> pd.DataFrame:
        """For each `row` that was used: its `question` and `rating`, and the rating that is `predicted`, and that is
        predicted with its participant `held_out`."""
        judgments = self._judgments
        fields = {
            "row": judgments.table.frame.index.to_flat_index(),
            "question": judgments.labels()[judgments.question],
        }
        fields |= {"rating": judgments.rating, "predicted": self._fitted.predicted, "held_out": self._fitted.held_out}
        return self._labelled(judgments.groups.of_row, fields)

    def _labelled(self, group: Any, fields: dict[str, Any]) -> pd.DataFrame:
        return with_results(((name, values[group]) for name, values in self._judgments.groups.labels.items()), fields)

    def __repr__(self) -> str:
        return f"JudgmentFit(\n{self.scores.round(4).to_string(index=False, max_rows=12)}\n)"

    def _repr_html_(self) -> str:
        return as_html("A network fitted to judgments", pd.DataFrame(self.weights), self.scores)


@spinner("Fitting")
def fit_judgments(
    network: Any,
    data: Data,
    *,
    by: Names = None,
    rating: str = "rating",
    participant: str | None = None,
    hidden: Names = None,
    scale: float | None = None,
    folds: int = 5,
    level: float = 0.95,
    missing: str = "error",
    na: Marks = None,
    seed: int = 0,
) -> Any:
    """The free weights whose exact conditional probabilities are nearest to people's ratings, by least squares.

    >>> data = {"query": ["wet", "wet", "rain"], "rain": [0, 1, None], "wet": [None, None, 1], "rating": [20, 80, 50]}
    >>> fit_judgments("rain ~ 1{rate}; wet ~ 1{leak} + rain{w}", data).weights.round(3).to_dict()
    {'rate': 0.2, 'leak': 0.2, 'w': 0.75}

    Args:
        network: whatever `nlj.network` takes, for a `JudgmentFit`; or a list of rivals, for a `JudgmentComparison`.
        data: one judgment a row: `query` (the variable that was judged), its rating, and a column for each variable,
            0 or 1 where it was given and else empty. A column `do_A` says what A was set to.
        by: fit each group apart, such as each participant.
        participant: the column of people; by default `participant`, if there is one.
        hidden: the variables that were never given, and have no column.
        scale: the rating that means certainty: by default 100, if some rating passes 25.
        folds: a group's participants, or one person's questions, are split into so many parts, each held out once.
        level: of the weights' intervals.
        missing, na: as in `evidence`.
        seed: of the folds and of the starts.
    """
    check_seed(seed)
    check_level(level)
    rivals = rivals_in(network)
    graphs = [graph_with_weights(sources.network(each), refit=True) for each in (rivals or {"": network}).values()]
    options, fits = DataOptions(by=by, missing=missing, na=na), []
    known = {fold(name) for graph in graphs for name in graph.indicators_of}
    for graph in graphs:
        of_rivals = known - set(map(fold, graph.indicators_of))
        asked = reader_of(graph).asked([name for name in as_list(hidden) if fold(name) not in of_rivals])
        unseen = [graph.indicators[place].column for place in asked]
        judgments = read_judgments(data, graph.indicators, options, scale, rating, participant, unseen)
        data = judgments.source
        fits.append(JudgmentFit(graph, judgments, _fitted(graph, judgments, folds, seed), level))
    if rivals is None:
        return fits[0]
    labels = list(judgments.groups.labels)
    person = participant or "participant"
    populations = [] if judgments.person is None else [name for name in labels if fold(name) != fold(person)]
    return JudgmentComparison(dict(zip(rivals, fits, strict=True)), labels, populations, level)


def _fitted(graph: Graph, judgments: Judgments, folds: int, seed: int) -> Fitted:
    both = _with_each_answer(judgments)
    _check_questions(reader_of(graph), judgments, both)

    size = len(graph.weight_names)
    is_small = can_list(graph, both)
    model = Enumeration(graph, both) if is_small else _compiled(graph, both.values.tobytes(), both.is_set.tobytes())
    bounds = np.outer([0, 1], np.ones(size))
    with on_device():
        fitted = fit_probabilities(model, judgments, _candidates(size, seed), bounds, _TOLERANCE, folds, seed)
        return fitted._replace(points=_at_ends(model, fitted.points))


def _at_ends(model: Model, points: np.ndarray) -> np.ndarray:
    """Weights next to 0 or 1 are put there, unless a conditional probability has only a limit there, and no value."""
    rounded = on_faces(points)
    is_same = (abs(model(points)[0] - model(rounded)[0]) < _SAME_PROBABILITY).all(0)
    return np.where(is_same, rounded, points)


def _with_each_answer(judgments: Judgments) -> Cases:
    """Every question's evidence with its target absent, and then with it present."""
    questions = np.arange(len(judgments.target))
    both = judgments.given.select(np.tile(questions, 2))
    both.values[np.tile(judgments.target, 2), np.arange(2 * len(questions))] = np.repeat([0, 1], len(questions))
    return both


def _check_questions(reader: Reader, judgments: Judgments, both: Cases) -> None:
    """Refuse, by its row, a question that the network can answer at no weights."""
    graph, first = reader.graph, judgments.first_row
    if (is_cause := judgments.target >= len(graph.nodes)).any():
        name = graph.names[judgments.target[is_cause.argmax()]]
        advice = f"is asked about, so it needs a formula, such as {name} ~ 1"
        judgments.table["query"].refuse(int(first[is_cause.argmax()]), advice)
    frame = judgments.table.frame
    reader.check_causes_known(Findings(both, Table(frame.iloc[np.tile(first, 2)])))
    halves = graph.by_feature(np.full(len(graph.weight_names), 0.5))
    Questions(graph, halves).check_possible(Findings(judgments.given, Table(frame.iloc[first])))


def _candidates(size: int, seed: int) -> np.ndarray:
    """`[weight, start, candidate]`: at random, and more often near the ends, where people's weights often are."""
    starts = int(np.clip(size * (size - 1), _FEWEST_STARTS, _MOST_STARTS))
    return np.random.default_rng(seed).beta(0.5, 0.5, (size, starts, _CANDIDATES)).clip(OFF_FACES, 1 - OFF_FACES)


@lru_cache(maxsize=16)
def _compiled(graph: Graph, values: bytes, is_set: bytes) -> Model:
    """By junction tree, compiled once for a network and its questions. These come as bytes, to be a key."""
    net = primitives_of(graph)
    shape = len(graph.indicators), -1
    given = Cases(np.frombuffer(values, np.int8).reshape(shape), np.frombuffer(is_set, bool).reshape(shape))
    plan = Tracing(net, None).plan(given)

    def probabilities(weights: Array) -> tuple[Array, Array]:
        tracing = Tracing(net, graph.by_feature(weights), always_compiles=True)
        absent, present = tracing.log_prob(TracedCases(given, given)).reshape(2, -1)
        chance = jax.nn.sigmoid(present - absent)
        return chance, chance  # once to differentiate, and once to keep

    kernel = jax.jit(jax.vmap(jax.jacfwd(probabilities, has_aux=True), in_axes=1, out_axes=-1))
    entries = (plan.entries + net.size) * given.size * (1 + len(graph.weight_names))
    return partial(_in_calls, kernel, min(block_length(entries, _CALL_ENTRIES), _MOST_LANES))


def _in_calls(kernel: Any, lanes: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last call is filled out, for one compiled shape."""
    size = points.shape[1]
    calls = [kernel(points[:, some]) for some in padded_places(size, lanes)]
    slopes, probabilities = (np.concatenate(parts, axis=-1)[..., :size] for parts in zip(*calls, strict=True))
    return probabilities, slopes
