"""The counterfactual effect size of Quillien & Lucas (2023).

Every toss of the coins is a world. From an actual world u, each coin keeps its value with chance `stability` and is
otherwise drawn anew; K is the mean over the worlds that result. With c and e for the cause and the effect being as they
are in u, the size is

    [K(e | do c) − K(e | do not c)] · sd(c) / sd(e),

and it is averaged over the posterior of u. The effect's sd is that in the worlds where the cause is set at random, with
its chance K(c), so that the size is a correlation. The ratio does not factor, so the worlds are listed.
"""

from functools import reduce

import numpy as np

from nlj.model.cases import UNKNOWN, Cases
from nlj.model.graph import Graph
from nlj.queries.worlds import Mechanism, with_settings
from nlj.util.distinct import distinct, same_values
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_UNCERTAIN_COINS
from nlj.util.progress import tracked

_MOST_WORLD_BYTES = 2**29
"""The states of all the variables and coins in all the worlds may take so many bytes."""
_COINS_AT_ONCE = 4
"""Resampled by one matrix product. Fewer take more passes over the worlds, and more take more arithmetic."""


def effect_sizes(
    graph: Graph,
    weights: np.ndarray,
    cases: Cases,
    log_prob: np.ndarray,
    effect: int,
    causes: list[int],
    stability: float,
) -> np.ndarray:
    """`[cause, case]`, of distinct and possible cases, whose log-probabilities are `log_prob`."""
    sizes = np.zeros((len(causes), len(log_prob)))
    for rows in tracked(_with_same_worlds(graph, cases), "Effect sizes"):
        worlds = _Worlds(graph, weights, cases.select(rows), stability)
        sizes[:, rows] = _sizes_for_presence(worlds, log_prob[rows], effect, causes)
    return np.where(cases.values[effect][None] == 1, sizes, 0 - sizes)


def _with_same_worlds(graph: Graph, cases: Cases) -> list[np.ndarray]:
    """The groups of cases that observe the same variables, and agree on all that is conditioned on."""
    nodes = len(graph.nodes)
    settings = cases.is_set & (cases.values == 1)
    fields = [cases.values != UNKNOWN, cases.is_set, settings, cases.values[nodes:] == 1]
    return same_values(np.concatenate(fields), cases.values.shape[1])


def _sizes_for_presence(worlds: "_Worlds", log_prob: np.ndarray, effect: int, causes: list[int]) -> np.ndarray:
    """`[cause, case]`, with e for the effect's presence. For its absence, only the sign changes.

    It is NaN where the effect cannot vary.
    """
    case_of_world = worlds.case_of_each()
    posterior = np.exp(worlds.log_prior() - np.append(log_prob, np.inf)[case_of_world])
    sizes = np.zeros((len(causes), len(log_prob)))
    leads_to_effect = worlds.mechanism(effect).matters
    for place, cause in enumerate(tracked(causes, "Causes")):
        is_present = worlds.truth(cause if leads_to_effect[cause] else effect)
        present, absent = worlds.chances(is_present)
        if leads_to_effect[cause]:
            if_present, if_absent = (worlds.chances(worlds.truth(effect, (cause, state))) for state in (1, 0))
            on, off = (present * one + absent * other for one, other in zip(if_present, if_absent, strict=True))
            scaled_gain = np.where(is_present, 1, -1) * (if_present[0] - if_absent[0]) * np.sqrt(present * absent)
        else:  # an intervention stands between them
            on, off, scaled_gain = present, absent, np.zeros(())
        terms = posterior * (scaled_gain / np.sqrt(np.where(on * off > 0, on * off, np.nan)))
        sizes[place] = np.bincount(case_of_world.ravel(), terms.ravel(), len(log_prob))[: len(log_prob)]
    return sizes


class _Worlds:
    """Every toss of the uncertain coins that lead to the observations of some cases, which differ in those alone.

    A function of the world has an axis for each coin, of length 1 if it does not read that one.
    """

    def __init__(self, graph: Graph, weights: np.ndarray, cases: Cases, stability: float) -> None:
        self._graph = graph
        self._weights = weights
        self._cases = cases
        self._case = cases.select(slice(1))
        is_seen = (self._case.values != UNKNOWN) & ~self._case.is_set
        self._seen = np.flatnonzero(is_seen[: len(graph.nodes)]).tolist()
        self._observations = Mechanism(graph, self._case, self._seen)
        self._coins = [feature for feature in self._observations.features if 0 < weights[feature] < 1]
        self._check_size()
        self._priors = [np.array([1 - weights[feature], weights[feature]]) for feature in self._coins]
        self._transitions = [stability * np.eye(2) + (1 - stability) * prior[None] for prior in self._priors]
        """Each coin's chances, `[actual value, resampled value]`."""
        coins = len(self._coins)
        self._bits = [np.tile(np.arange(2 ** (bit + 1)) >= 2**bit, 2 ** (coins - 1 - bit)) for bit in range(coins)]
        """Each bit of the worlds' numbers."""

    def _check_size(self) -> None:
        arrays = 1 + len(self._coins) + len(self._observations.links)
        most = min(MAX_UNCERTAIN_COINS, (_MOST_WORLD_BYTES // arrays).bit_length())
        if len(self._coins) > most:
            raise TooLargeError(
                "an effect size sums over every toss of the coins that lead to the evidence: here "
                f"{len(self._coins):,} have a weight between 0 and 1, and the limit is {most}. Necessity has no such "
                "limit: leave out --stability"
            )

    def mechanism(self, variable: int, setting: tuple[int, int] | None = None) -> Mechanism:
        """A `setting` is a variable and its value, on top of the cases' own."""
        case = self._case if setting is None else with_settings(self._case, self._with_opposite(*setting))
        return Mechanism(self._graph, case, [variable])

    def _with_opposite(self, variable: int, state: int) -> dict[int, int]:
        """Of two levels, to set one is to set the other."""
        return dict.fromkeys(self._graph.siblings(variable), 1 - state) | {variable: state}

    def truth(self, variable: int, setting: tuple[int, int] | None = None) -> np.ndarray:
        return self._play(self.mechanism(variable, setting))[0]

    def _play(self, mechanism: Mechanism) -> list[np.ndarray]:
        read = set(mechanism.features)
        coins = [feature for feature in self._coins if feature in read]
        size = 2 ** len(coins)
        tosses = {feature: bits[:size] for feature, bits in zip(reversed(coins), self._bits, strict=False)}
        states = mechanism.play_out(lambda feature: tosses.get(feature, self._weights[feature] == 1), size)
        shape = [2 if feature in read else 1 for feature in self._coins]
        return [state.reshape(shape) for state in states]

    def case_of_each(self) -> np.ndarray:
        """The one case whose observations each world gives; or if there is none, the number of cases."""
        cases = self._cases.values.shape[1]
        worlds = 2 ** len(self._coins)
        pairs = zip(self._cases.values[self._seen] == 1, self._play(self._observations), strict=True)
        outcome, examples = distinct((np.append(seen, played) for seen, played in pairs), cases + worlds)
        case_of_outcome = np.full(len(examples), cases)
        case_of_outcome[outcome[:cases]] = np.arange(cases)
        return case_of_outcome[outcome[cases:]].reshape((2,) * len(self._coins))

    def log_prior(self) -> np.ndarray:
        return reduce(lambda later, prior: np.add.outer(np.log(prior), later), reversed(self._priors), np.zeros(()))

    def resampled(self, values: np.ndarray) -> np.ndarray:
        """K of these values, from each actual world. The coins are independent, so K is a Kronecker product."""
        transitions = [each for each, length in zip(self._transitions, values.shape, strict=True) if length > 1]
        means = np.asarray(values, float)
        for stop in range(len(transitions), 0, -_COINS_AT_ONCE):
            matrix = reduce(np.kron, transitions[max(0, stop - _COINS_AT_ONCE) : stop])
            means = matrix @ means.reshape(-1, len(matrix)).T  # the last axes come out first, until all have gone round
        return means.reshape(values.shape)

    def chances(self, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """K of it and of its absence. Neither is found by subtraction, so a constant has a variance of exactly 0."""
        return self.resampled(truth), self.resampled(~truth)
