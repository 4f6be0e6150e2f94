"""For tests and benchmarks of judgments: experiments whose true correlations are known, and reference models."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar

import nlj


class Design(NamedTuple):
    """A condition's mean rating follows the theory `first`, with some of `second` and a misfit that no theory has."""

    conditions: int
    people: int
    misfit: float
    noise: float = 15
    taste: float = 0
    """How much people differ in the weight that they give to `second`."""
    offset: float = 10
    each_rates: int | None = None
    """How many of the conditions; by default all."""

    @property
    def raters(self):
        """Of one condition."""
        return self.people * (self.each_rates or self.conditions) / self.conditions


def _population(design, size, rng):
    first, second = rng.random((2, size))
    return first, second, 70 * first**0.7 + 25 * second + rng.normal(0, design.misfit, size)


def true_correlations(design):
    """With the means of as many people as the design has, over endless conditions."""
    rng = np.random.default_rng(0)
    first, second, means = _population(design, 200_000, rng)
    # A person's offset is noise in the means only where conditions have different people.
    offsets = design.offset**2 * (1 - (design.each_rates or design.conditions) / design.conditions)
    means += rng.normal(0, np.sqrt((design.noise**2 + offsets) / design.raters), len(means))

    def best(x):
        return -minimize_scalar(
            lambda g: -np.corrcoef(x**g, means)[0, 1], bounds=(0.05, 5), options={"xatol": 0.01}
        ).fun

    return best(first), best(0.6 * first + 0.4 * second)


def experiment(design, rng):
    first, second, means = _population(design, design.conditions, rng)
    each = design.each_rates or design.conditions
    person = np.arange(design.people).repeat(each)
    condition = np.arange(len(person)) % design.conditions
    offset, taste = rng.normal(0, [[design.offset], [design.taste]], (2, design.people))[:, person]
    rating = means[condition] + offset + taste * (second[condition] - 0.5) + rng.normal(0, design.noise, len(person))
    theories = {"first": first[condition], "blend": (0.6 * first + 0.4 * second)[condition]}
    return pd.DataFrame({"participant": person, "rating": rating, **theories})


def coverage(design, experiments, seed=0):
    """The shares of 95% intervals that hold the first theory's true r, the blend's, and their difference."""
    rng, truths = np.random.default_rng(seed), true_correlations(design)
    data = pd.concat([experiment(design, rng).assign(run=run) for run in range(experiments)], ignore_index=True)
    scores = nlj.ratings(data, theories=["first", "blend"], by="run").scores
    truth = np.tile(truths, experiments)
    covered = ((scores.lower <= truth) & (truth <= scores.upper)).groupby(scores.theory).mean()
    gap, behind = np.tile([1, -1], experiments) * (truths[0] - truths[1]), scores.difference < 0
    apart = ((scores.difference_lower <= gap) & (gap <= scores.difference_upper))[behind].mean()
    return covered["first"], covered["blend"], apart


def collider_answers(rows):
    """A function from (rate, background, link) to these rows' ratings, by summing the joint table."""
    states = pd.DataFrame(np.ndindex(2, 2, 2), columns=["c1", "c2", "e"])
    agrees = (rows[states.columns].to_numpy()[:, None] != 1 - states.to_numpy()).all(2)
    holds = agrees * states[rows["query"]].to_numpy().T
    causes, effect = (states.c1 + states.c2).to_numpy(), states.e.to_numpy()

    def answers(weights):
        rate, background, link = weights
        absent = (1 - background) * (1 - link) ** causes
        joint = rate**causes * (1 - rate) ** (2 - causes) * np.where(effect, 1 - absent, absent)
        return 100 * (holds @ joint) / (agrees @ joint)

    return answers


def morris_effect_sizes(data):
    """The focal event's, where both events occurred, at the stability that Quillien & Lucas (2023) fitted."""
    networks = {
        structure: nlj.network(f"focal ~ 1; alternate ~ 1; outcome ~ {terms}")
        for structure, terms in {"conjunctive": "focal:alternate{1}", "disjunctive": "focal{1} + alternate{1}"}.items()
    }
    given = {"focal": 1, "alternate": 1, "outcome": 1}
    fitted = (networks[row.structure].with_weights([row.p_focal, row.p_alternate]) for row in data.itertuples())
    return [network.why("outcome", given, ask="focal", stability=0.73).effect_size[0] for network in fitted]


def alien_judgments(truth, objects, people, noise, seed=0):
    """Everyone judges the last of four effects, given the cause and the others. With them come the effects' names."""
    effects, rng = ["e1", "e2", "e3", "e4"], np.random.default_rng(seed)
    given = pd.DataFrame(np.indices((2,) * 4).reshape(4, -1).T, columns=["c", *effects[:3]])
    chances = truth.predict(given.c, given[effects[:3]].assign(e4="?"), **objects).probability
    rows = [given.assign(participant=i, rating=100 * chances + rng.normal(0, noise, 16)) for i in range(people)]
    data = pd.concat(rows, ignore_index=True)
    return data.assign(query="e4", rating=data.rating.clip(0, 100)), effects
