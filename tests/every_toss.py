"""Random networks, and their answers by another road: list every toss of the coins, and play each out."""

from itertools import product

import numpy as np
import pandas as pd
from reference import features, text

import nlj


def random_model(rng, causes, size, depth=0):
    """In the form of `reference`, with every kind of gate. A feature may come twice."""

    def operand():
        if depth < 2 and rng.random() < 0.25:
            kind = rng.integers(3)
            if kind == 0:
                return [("!", operand_of_one())]
            return [("+", operand_of_one()), ("&", operand_of_one())] if kind == 1 else random_model(rng, causes, 2, 2)
        return operand_of_one()

    def operand_of_one():
        chosen = sorted(rng.permutation(causes)[: rng.choice([0, 1, 1, 1, 2])])
        return tuple(f"{cause}{'[0]' * (rng.random() < 0.2)}" for cause in chosen)

    return [("+" if not place or rng.random() < 0.65 else "-", operand()) for place in range(size)]


def random_network(seed, nodes=5, most_coins=13, given=()):
    """Each variable's model and weights, causes first. Those `given` are causes with no formula."""
    rng = np.random.default_rng(seed)
    while True:
        network, names = {}, [f"v{i}" for i in range(nodes)]
        for place, name in enumerate(names):
            causes = [*given, *names[:place]]
            if not causes or rng.random() < 0.25:
                model = [("+", ())]
            elif rng.random() < 0.5:
                some = rng.permutation(causes)[: rng.integers(1, 5)]
                model = [("+", ())] * (rng.random() < 0.7) + [("+", (str(cause),)) for cause in some]
            else:
                model = random_model(rng, causes, rng.integers(1, 5))
            weights = rng.choice([0, 1, *rng.uniform(0.05, 0.95, 10).round(2)], len(features(model)))
            network[name] = model, dict(zip(features(model), weights.tolist(), strict=True))
        if len(coins_of(network)) <= most_coins and all(cause in written(network) for cause in given):
            return network


def written(network):
    return "; ".join(f"{name} ~ {text(model, weights)}" for name, (model, weights) in reversed(network.items()))


def two_layers(rates, backgrounds, weights):
    finding, disease = np.nonzero(weights)
    rows = [("1", f"d{d}", rate) for d, rate in enumerate(rates)]
    rows += [("1", f"f{f}", background) for f, background in enumerate(backgrounds)]
    rows += [(f"d{d}", f"f{f}", weights[f, d]) for f, d in zip(finding, disease, strict=True)]
    return nlj.network(pd.DataFrame(rows, columns=["cause", "effect", "weight"]))


def coins_of(network):
    return [(name, feature) for name, (_, weights) in network.items() for feature, w in weights.items() if 0 < w < 1]


class Tosses:
    def __init__(self, network):
        self.network, self.coins = network, coins_of(network)
        self.up = np.array(list(product((False, True), repeat=len(self.coins))), bool)
        self.weights = np.array([network[name][1][feature] for name, feature in self.coins])
        self.prior = np.where(self.up, self.weights[None], 1 - self.weights[None]).prod(1)

    def play(self, do):
        """Each variable's truth in every toss. A value of `do` may differ among the tosses."""
        world = {name: np.broadcast_to(value, len(self.up)) == 1 for name, value in do.items()}

        def value(name, model):
            chain = np.zeros(len(self.up), bool)
            for sign, item in model:
                operand = value(name, item) if isinstance(item, list) else fires(name, item)
                chain = {"+": chain | operand, "-": chain & ~operand, "&": chain & operand, "!": ~operand}[sign]
            return chain

        def fires(name, feature):
            fired = np.full(len(self.up), self.network[name][1][feature] == 1)
            if (name, feature) in self.coins:
                fired = self.up[:, self.coins.index((name, feature))]
            for cause in feature:
                fired = fired & (~world[cause[:-3]] if cause.endswith("[0]") else world[cause])
            return fired

        for name, (model, _) in self.network.items():
            if name not in do:
                world[name] = value(name, model)
        return world

    def joint(self, given, do):
        """Each toss's probability, or 0 if it does not give the evidence."""
        world = self.play(do)
        return self.prior * np.prod([world[name] == value for name, value in given.items()], axis=0)

    def marginals(self, given, do, had):
        joint = self.joint(given, do)
        return {name: joint @ truth / joint.sum() for name, truth in self.play(do | had).items()}

    def necessity(self, effect, cause, given, do):
        joint, world = self.joint(given, do), self.play(do)
        return joint @ (self.play(do | {cause: ~world[cause]})[effect] != world[effect]) / joint.sum()

    def effect_size(self, effect, cause, given, do, stability):
        joint, world, total = self.joint(given, do), self.play(do), 0
        if_set = [self.play(do | {cause: value})[effect] == given[effect] for value in (0, 1)]
        for actual in np.flatnonzero(joint):
            anew = np.where(self.up, self.weights[None], 1 - self.weights[None])
            near = (stability * (self.up == self.up[actual][None]) + (1 - stability) * anew).prod(1)
            rates = near @ ~world[cause], near @ world[cause]
            same, other = (
                sum(rate * (near @ (own == is_so)) for rate, own in zip(rates, if_set, strict=True)) for is_so in (1, 0)
            )
            if not same * other:
                return np.nan
            was = int(world[cause][actual])
            total += (
                joint[actual] * (near @ if_set[was] - near @ if_set[1 - was]) * np.sqrt(np.prod(rates) / (same * other))
            )
        return total / joint.sum()

    def case(self, rng, inputs=()):
        """Possible evidence, after some interventions."""
        do = {name: int(rng.integers(2)) for name in [*inputs, *self.network] if name in inputs or rng.random() < 0.15}
        world, toss = self.play(do), rng.integers(len(self.up))
        return {name: int(world[name][toss]) for name in self.network if name not in do and rng.random() < 0.5}, do
