"""Random networks with levels and a threshold, and their answers from every toss of the coins.

A variable's value in a toss is the place of its state. The measurement `x` has no formula.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd


class Term(NamedTuple):
    sign: str
    tests: dict
    """Each one's text, and its variable with the states in which it holds."""
    weight: float


def _tests_of(name, states):
    if name == "x":
        return {"x[>0]": (name, [1, 2]), "x[>1]": (name, [2])}
    if states == [0, 1]:
        return {name: (name, [1]), f"{name}[0]": (name, [0])}
    levels = {level: place for place, level in enumerate(states) if level != "other_level"}
    others = {f"{name}[!{level}]": (name, [i for i in range(len(states)) if i != at]) for level, at in levels.items()}
    return {f"{name}[{level}]": (name, [place]) for level, place in levels.items()} | dict([*others.items()][:1])


class LevelTosses:
    def __init__(self, seed, size=4, most_coins=13, measured=False, weights=(0, 1)):
        rng = np.random.default_rng(seed)
        while not self._drawn(rng, size, measured, weights) or len(self.coins) > most_coins:
            pass
        self.up = np.array(list(product((False, True), repeat=len(self.coins))), bool)
        chances = np.array([self.formulas[name][level][term].weight for name, level, term in self.coins])
        self.prior = np.where(self.up, chances[None], 1 - chances[None]).prod(1)

    def _drawn(self, rng, size, measured, edges):
        self.states, self.formulas = {"x": [0, 1, 2]} if measured else {}, {}
        for name in (f"v{i}" for i in range(size)):
            states = [[0, 1], ["a", "b"], ["a", "b", "c"], ["a", "b", "other_level"], list("abcd")][rng.integers(5)]
            self.formulas[name] = [self._terms(rng, edges) for _ in states[1:]]
            self.states[name] = states
        self.coins = [
            (name, level, place)
            for name, formulas in self.formulas.items()
            for level, terms in enumerate(formulas)
            for place, term in enumerate(terms)
            if 0 < term.weight < 1
        ]
        return not measured or all(test in self.text for test in ("x[>0]", "x[>1]"))

    def _terms(self, rng, edges):
        terms = [Term("+", {}, round(rng.uniform(0.05, 0.95), 2))] * int(not self.states or rng.random() < 0.7)
        for name in rng.permutation(list(self.states))[: rng.integers(1, 3)]:
            tests = {}
            for own in dict.fromkeys([name, *rng.choice(list(self.states), int(rng.random() < 0.25))]):
                options = list(_tests_of(str(own), self.states[own]).items())
                tests |= dict([options[rng.integers(len(options))]])
            if all(tests != term.tests for term in terms):
                sign = "-" if terms and rng.random() < 0.2 else "+"
                terms.append(Term(sign, tests, float(rng.choice([*edges, *rng.uniform(0.05, 0.95, 8).round(2)]))))
        return terms

    @property
    def text(self):
        lines = []
        for name, formulas in reversed(self.formulas.items()):
            states = self.states[name]
            for level, terms in zip(states, formulas, strict=False):
                chain = " ".join(f"{sign} {':'.join(tests) or 1}{{{weight}}}" for sign, tests, weight in terms)
                lines.append(f"{name if states == [0, 1] else f'{name}[{level}]'} ~ {chain.removeprefix('+ ')}")
            if states[-1] not in (1, "other_level"):
                lines.append(f"{name}[{states[-1]}] ~ 1{{1}}")
        return "; ".join(lines)

    def play(self, do):
        """Each variable's state in every toss."""
        world = {name: np.full(len(self.up), self.states[name].index(value)) for name, value in do.items()}
        for name, formulas in self.formulas.items():
            if name not in do:
                fired = [self._fires(world, name, level, terms) for level, terms in enumerate(formulas)]
                first = np.argmax([*fired, np.ones(len(self.up), bool)], axis=0)
                world[name] = 1 - first if self.states[name] == [0, 1] else first
        return world

    def _fires(self, world, name, level, terms):
        chain = np.zeros(len(self.up), bool)
        for place, (sign, tests, weight) in enumerate(terms):
            coin = name, level, place
            fired = self.up[:, self.coins.index(coin)] if coin in self.coins else np.full(len(self.up), weight == 1)
            for cause, states in tests.values():
                fired = fired & np.isin(world[cause], states)
            chain = chain | fired if sign == "+" else chain & ~fired
        return chain

    def joint(self, given, do):
        """Each toss's probability, or 0 if it does not give the evidence."""
        world = self.play(do)
        return self.prior * np.prod([world[v] == self.states[v].index(value) for v, value in given.items()], axis=0)

    def marginals(self, given, do, had=()):
        """By the entries of a result."""
        joint, world = self.joint(given, do), self.play(do | dict(had))
        found = {}
        for name in self.formulas:
            chances = np.bincount(world[name], joint, len(self.states[name])) / joint.sum()
            for state, chance in zip(self.states[name], chances, strict=True):
                if state not in (0, "other_level"):
                    found[name if state == 1 else f"{name}[{state}]"] = chance
        return found

    def table(self, given, do, names):
        """The joint posterior of some variables, by their states."""
        joint, world = self.joint(given, do), self.play(do)
        frame = pd.DataFrame({name: np.array(self.states[name], object)[world[name]] for name in names})
        return pd.Series(joint / joint.sum()).groupby([frame[name] for name in names]).sum().loc[lambda p: p > 0]

    def value(self, rng, name):
        return self.states[name][rng.integers(len(self.states[name]))]

    def case(self, rng, seen=0.5, sets=0.15):
        """Possible evidence, after some interventions."""
        do = {name: self.value(rng, name) for name in self.states if name == "x" or rng.random() < sets}
        world, toss = self.play(do), rng.integers(len(self.up))
        names = [name for name in self.formulas if name not in do and rng.random() < seen]
        return {name: self.states[name][world[name][toss]] for name in names}, do

    def as_table(self, cases):
        rows = [given | do | {f"do_{v}": value for v, value in do.items() if v != "x"} for given, do in cases]
        return pd.DataFrame(rows, columns=[*self.states, *(f"do_{name}" for name in self.formulas)])
