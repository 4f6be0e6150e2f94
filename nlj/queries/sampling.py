"""Sampled marginals, for a case whose tree is too wide.

Independent chains move over the unknowns that lead to the findings. The other variables follow from those by the
network's own formulas. An error is the spread of the chains' means, so it allows for however slowly they mix.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from nlj.elimination.primitives import ALWAYS, Primitives
from nlj.elimination.propagation import Parameters
from nlj.model.cases import UNKNOWN, Cases
from nlj.queries.joint import RULED_OUT, Joint
from nlj.queries.metropolis import SNAPSHOTS, Chains, Proposer, run_round
from nlj.queries.options import Route
from nlj.util.backend import in_host_threads, in_threads
from nlj.util.blocks import block_length, slices
from nlj.util.devices import on_host_device
from nlj.util.errors import ConvergenceError
from nlj.util.progress import quiet, tracked

_GROUPS, _CHAINS = 2, 32
"""Each group of so many chains keeps to one core. Their number does not follow the machine's, nor so the result."""
_ERRORS_IN_A_TOLERANCE = 3
_FIRST_FLOOR = 1.5
"""Annealing starts with no factor's logarithm under minus this."""
_ANNEALED_ROUNDS, _TWIN_DOUBT = 2, 0.2
_FIRST_ROUNDS, _MOST_ROUNDS = 4, 64
"""In an epoch, at the default tolerance. Half of that has four times as many."""
_DEFAULT_TOLERANCE = Route().tolerance
_LEAST_DRAWS_A_CHAIN, _NEGLIGIBLE_ERROR = 5, 0.01
"""Chains disagree on a variable if each has fewer effective draws of it, unless its error is this small."""
_UNSEEN_DRAWS = 1.5
"""A rare state may never have been visited, so an error is at least that of so many draws."""
_ROUNDING = 1e-6
"""The relative error of a chance that is worked out in float32."""
_FORWARD_ENTRIES = 2**21


class Estimates(NamedTuple):
    """Each is `[asked variable]`."""

    marginals: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True)
class Sampler:
    net: Primitives
    parameters: Parameters
    case: Cases
    """The findings, lowered to the network's primitives."""
    route: Route

    def marginals(self, asked: np.ndarray, tops: np.ndarray | None = None) -> Estimates | None:
        """None if the findings are impossible. `tops[variable]` is the noisy-OR into which each was merged."""
        joint = Joint(self.net, self.parameters, self.case)
        if joint.is_ruled_out:
            return None
        forward = _Forward(self, joint, asked, tops)
        goal = self.route.tolerance / _ERRORS_IN_A_TOLERANCE
        for snapshots in self._draws(joint, goal):
            means = forward.means(snapshots)
            errors = means.std(1, ddof=1) / np.sqrt(means.shape[1])
            if errors.max(initial=0) <= goal:
                break
        is_sampled = np.ptp(means, axis=1) > 0
        is_sampled |= np.isin(self.net.variable_of[asked], joint.variables) | forward.follows_chains[asked]
        unseen = _UNSEEN_DRAWS / (SNAPSHOTS * _GROUPS * _CHAINS) * min(self.route.tolerance / _DEFAULT_TOLERANCE, 1)
        marginals = means.mean(1).clip(0, 1)
        return Estimates(marginals, np.hypot(errors, np.maximum(unseen * is_sampled, _ROUNDING * marginals)))

    def worlds(self, asked: np.ndarray) -> np.ndarray | None:
        """Draws `[asked variable, draw]` of some variables' states; or None, if the findings are impossible."""
        joint = Joint(self.net, self.parameters, self.case)
        if joint.is_ruled_out:
            return None
        snapshots = next(self._draws(joint, self.route.tolerance / _ERRORS_IN_A_TOLERANCE))
        return _Forward(self, joint, asked).play_out(snapshots.reshape(len(snapshots), -1), draws_all=True)[0][asked]

    def _draws(self, joint: Joint, goal: float) -> Iterator[np.ndarray]:
        """The snapshots `[unknown, chain, snapshot]` of each epoch in which the chains agree.

        An epoch is twice as long as the last, which is its warm-up and has set its moves.

        Raises:
            ConvergenceError: when more are wanted than the chains may take.
        """
        chains = _Population(self, joint)
        scale = chains.breadth * max(_DEFAULT_TOLERANCE / self.route.tolerance, 1) ** 2
        rounds, largest = math.ceil(_FIRST_ROUNDS * scale), np.inf
        while rounds <= math.ceil(_MOST_ROUNDS * scale):
            tally, kept = _Tally(joint.states), []
            stride = min(round(chains.breadth * rounds / scale), SNAPSHOTS)
            for _ in tracked(range(rounds), "Sampling"):
                tally.add(snapshots := chains.advance())
                kept.append(snapshots[..., ::stride].copy())
            draws = np.concatenate(kept, axis=2)
            if tally.has_mixed(goal):
                yield draws
            chains.adapt(draws)
            rounds, largest = 2 * rounds, tally.errors().max(initial=0)
        raise ConvergenceError(
            f"the sampler's chains disagree: in the end a probability's error is {largest:.2g}. Give more of the "
            "causes, or a larger --tolerance"
        )


class _Population:
    """Chains that have been annealed from the prior, and whose moves have been suited to what they found."""

    def __init__(self, sampler: Sampler, joint: Joint) -> None:
        self._rng = np.random.default_rng(sampler.route.seed)
        self._joint = joint
        self._proposer = proposer = Proposer(joint)
        self.breadth = proposer.breadth
        prior = _Forward(sampler, None, joint.variables).play_out(np.zeros((0, _GROUPS * _CHAINS), int), True)[0]
        self._groups = [proposer.chains_at(own) for own in np.split(prior[joint.variables], _GROUPS, axis=1)]
        if proposer.is_moved.any():
            self._moves = proposer.moves(np.zeros(len(joint.variables)), self._rng)
            rounds = _ANNEALED_ROUNDS * self.breadth
            for floors in np.split(np.geomspace(_FIRST_FLOOR, RULED_OUT, rounds * SNAPSHOTS), rounds):
                self.adapt(self.advance(floors))
            self._leave_impossible_states()
            self.adapt(self.advance())

    def adapt(self, snapshots: np.ndarray) -> None:
        """Suit the moves to these. A cause that is present against its odds counts as in doubt: it may have a twin."""
        joint = self._joint
        if self._proposer.is_moved.any():
            spreads = np.sqrt((snapshots != np.roll(snapshots, 1, axis=1)).mean((1, 2)) / 2)
            unlikely = (snapshots == (joint.log_odds < 0)[:, None, None]).mean((1, 2)) * (joint.log_odds != 0)
            self._moves = self._proposer.moves(spreads + _TWIN_DOUBT * unlikely, self._rng)

    def advance(self, floors: np.ndarray | None = None) -> np.ndarray:
        """One round's `[unknown, chain, snapshot]`."""
        joint, proposer = self._joint, self._proposer
        found = np.empty((len(joint.variables), _GROUPS * _CHAINS, SNAPSHOTS), np.int16)
        if proposer.is_moved.any():
            floors = np.full(SNAPSHOTS, RULED_OUT) if floors is None else floors
            schedule = proposer.schedule(self._moves, -floors, self._rng)
            seeded = list(zip(self._groups, self._rng.integers(2**31, size=_GROUPS).tolist(), strict=True))
            with on_host_device(), quiet():
                ends = in_threads(
                    lambda own: run_round(proposer.model, schedule, own[0], jax.random.key(own[1])), seeded
                )
            self._groups = [chains for chains, _, _ in ends]
            self._is_possible = np.concatenate([is_possible for _, _, is_possible in ends])
            found[:] = np.concatenate([own[:, : len(found)] for _, own, _ in ends], axis=2).transpose(1, 2, 0)
        alone = np.flatnonzero(~proposer.is_moved)
        chances = 1 / (1 + np.exp(-joint.log_odds[alone]))
        found[alone] = self._rng.random(found[alone].shape, np.float32) < chances[:, None, None]
        return found

    def _leave_impossible_states(self) -> None:
        """A chain that is stuck where the findings are impossible starts again from another's state."""
        states, arguments = (np.concatenate(field, axis=1) for field in zip(*self._groups, strict=True))
        own = np.where(
            self._proposer.is_moved[:, None], states[: len(self._joint.states)], self._joint.is_barred[:, :1]
        )
        is_possible = self._is_possible & ~self._joint.has_barred(own)
        if is_possible.mean() < 1 / 2:
            raise ConvergenceError(
                "the network is too wide to sum exactly, and most chains found no state that gives the evidence, "
                "which may be impossible"
            )
        source = np.where(
            is_possible, np.arange(len(is_possible)), self._rng.choice(np.flatnonzero(is_possible), len(is_possible))
        )
        self._groups = [Chains(states[:, own], arguments[:, own]) for own in np.split(source, _GROUPS)]


class _Tally:
    """How often each chain has been in each state of each unknown."""

    def __init__(self, states: np.ndarray) -> None:
        self._states = states
        self._counts = np.zeros((int(states.sum()), _GROUPS * _CHAINS))
        self._draws = 0

    def add(self, snapshots: np.ndarray) -> None:
        firsts = self._states.cumsum() - self._states
        for state in range(self._states.max(initial=0)):
            own = np.flatnonzero(self._states > state)
            self._counts[firsts[own] + state] += np.count_nonzero(snapshots[own] == state, axis=2)
        self._draws += snapshots.shape[2]

    def errors(self) -> np.ndarray:
        return self._counts.std(1, ddof=1) / self._draws / np.sqrt(self._counts.shape[1])

    def has_mixed(self, goal: float) -> bool:
        errors, means = self.errors(), self._counts.mean(1) / self._draws
        allowed = np.sqrt(means * (1 - means) / (_LEAST_DRAWS_A_CHAIN * self._counts.shape[1]))
        return bool((errors <= np.minimum(goal, np.maximum(allowed, _NEGLIGIBLE_ERROR))).all())


class _Forward:
    """Plays out the variables that some asked ones need, a generation at a time, from the chains' states."""

    def __init__(
        self, sampler: Sampler, joint: Joint | None, asked: np.ndarray, tops: np.ndarray | None = None
    ) -> None:
        """With no `joint`, they are drawn from the prior, and findings are taken as settings."""
        self._net = net = sampler.net
        self._parameters = sampler.parameters
        self._seed = sampler.route.seed
        self._calls = 0
        self._values, is_set = sampler.case.values[:, 0], sampler.case.is_set[:, 0]
        self._given = np.zeros(0, np.intp) if joint is None else joint.variables
        self._asked = asked
        is_given = (self._values != UNKNOWN) | net.flags(self._given)
        self._tops = asked if tops is None else np.where((is_given & ~is_set)[tops[asked]], tops[asked], asked)
        """A part of a noisy-OR that is given must allow for that."""
        scored = net.flags(self._tops[self._tops != asked])
        needed = net.upstream(net.flags(net.variable_of[asked]) | scored, is_given & ~scored)
        self._is_drawn = needed & net.has_formula & ~is_given
        parents, children = net.edges[:, (self._is_drawn | scored)[net.edges[1]]]
        self._is_read = net.flags(parents)

        depth, self.follows_chains = (
            np.zeros(net.size, int),
            net.flags(self._given) | self._is_drawn & net.flags(children),
        )
        while (depth[children] <= depth[parents]).any():
            np.maximum.at(depth, children, depth[parents] + 1)
        worked_out = self._is_drawn | scored
        self._generations = [np.flatnonzero(worked_out & (depth == own)) for own in np.unique(depth[worked_out])]
        self._thetas = [self._matrix(own[net.is_noisy_or[own]]) for own in self._generations]

    def _matrix(self, noisy_ors: np.ndarray) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
        """The noisy-ORs; the literals that they read; and their links' θ, `[noisy-OR, literal]`."""
        net = self._net
        links = np.flatnonzero(net.flags(noisy_ors)[net.child])
        literals, column = np.unique(net.literal[links], return_inverse=True)
        theta = np.minimum(-self._parameters.log_q[net.feature[links]], RULED_OUT).astype(np.float32)
        places = noisy_ors.searchsorted(net.child[links]), column
        return noisy_ors, literals, sparse.csr_array((theta, places), (len(noisy_ors), len(literals)))

    def play_out(self, given: np.ndarray, draws_all: bool = False, block: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """`[variable, draw]`: the states; and the chances, given its parents, of each that was worked out."""
        net, rng = self._net, np.random.default_rng([self._seed, self._calls, block])
        states = self._values.astype(np.int16)[:, None].repeat(given.shape[1], axis=1)
        states[self._given] = given
        chances = np.empty(states.shape, np.float32)
        for generation, (noisy_ors, literals, thetas) in zip(self._generations, self._thetas, strict=True):
            holds = (states[literals >> 1] == (literals & 1)[:, None]) | (literals == ALWAYS)[:, None]
            chances[noisy_ors] = -np.expm1(-(thetas @ holds.astype(np.float32)))
            drawn = noisy_ors[self._is_drawn[noisy_ors] & (self._is_read[noisy_ors] | draws_all)]
            states[drawn] = rng.random((len(drawn), states.shape[1]), np.float32) < chances[drawn]
            for variable in generation[~net.is_noisy_or[generation]].tolist():
                parents = net.families[variable].parents
                table = self._parameters.family_table(variable)
                rows = np.broadcast_to(table[tuple(states[list(parents)].clip(0))], (states.shape[1], table.shape[-1]))
                states[variable] = (rows.cumsum(1)[:, :-1] <= rng.random((len(rows), 1))).sum(1)
        return states, chances

    def means(self, snapshots: np.ndarray) -> np.ndarray:
        """`[asked variable, chain]`, from `snapshots[unknown, chain, snapshot]`."""
        net, asked, tops = self._net, self._asked, self._tops
        _, chains, length = snapshots.shape
        by_chance = np.flatnonzero((self._is_drawn & net.is_noisy_or)[asked])
        by_state, parts = np.flatnonzero(~(self._is_drawn & net.is_noisy_or)[asked]), np.flatnonzero(tops != asked)

        def of_chains(some: slice) -> np.ndarray:
            own = snapshots[:, some]
            states, chances = self.play_out(own.reshape(len(own), own.shape[1] * length), block=some.start)
            found = np.empty((len(asked), states.shape[1]), np.float32)
            found[by_chance] = chances[asked[by_chance]]
            found[by_state] = states[net.variable_of[asked[by_state]]] == net.state_of[asked[by_state], None]
            found[parts] = np.where(states[tops[parts]] == 1, found[parts] / chances[tops[parts]], 0)
            return found.reshape(len(asked), -1, length).mean(2)

        self._calls += 1
        together = block_length(net.size * length, _FORWARD_ENTRIES)
        return np.hstack(in_host_threads(of_chains, slices(chains, together))).astype(float)
