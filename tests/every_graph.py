"""Graphs by another road: list each one with each choice of polarities, and integrate all its weights on one grid."""

from graphlib import CycleError, TopologicalSorter
from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
from scipy.special import logsumexp, roots_legendre, xlogy


def acyclic_graphs(nodes):
    pairs = list(permutations(nodes, 2))
    for edges in (edges for size in range(len(pairs) // 2 + 1) for edges in combinations(pairs, size)):
        try:
            TopologicalSorter({node: [a for a, b in edges if b == node] for node in nodes}).prepare()
        except CycleError:
            continue
        yield edges


def name(edges):
    return " ".join(sorted(f"{a}>{b}" for a, b in edges)) or "none"


class Graph:
    """With uniform priors, on Gauss–Legendre rules of these sizes for a weight of one node and for a shared one."""

    def __init__(self, nodes, edges, background=None, link=None, preventive=False, sizes=(4, 10)):
        self.nodes, self.edges, self.given = nodes, edges, {"background": background, "link": link}
        rules = {}
        for kind, owners in (("background", nodes), ("link", edges)):
            for key in {None: owners, "shared": [kind]}.get(self.given[kind], []):
                points, masses = roots_legendre(sizes[key == kind])
                rules[key] = (points + 1) / 2, masses / 2
        rules |= {("prevents", edge): (np.array([0, 1]), np.array([0.5, 0.5])) for edge in edges if preventive}
        self.axes = dict(zip(rules, np.ix_(*(points for points, _ in rules.values())), strict=True))
        self.logs = np.asarray(sum(map(np.log, np.ix_(*(masses for _, masses in rules.values())))), float)

    def weight(self, kind, owner, row):
        given = self.given[kind]
        return self.axes[owner if given is None else kind] if given in (None, "shared") else row.get(given, given)

    def chance(self, row):
        total = 1.0
        for node in (node for node in self.nodes if pd.isna(row.get(f"do_{node}"))):
            none_fires, none_prevents = 1 - self.weight("background", node, row), 1.0
            for edge in (edge for edge in self.edges if edge[1] == node and row[edge[0]]):
                weight, prevents = self.weight("link", edge, row), self.axes.get(("prevents", edge), 0)
                none_fires, none_prevents = (
                    none_fires * (1 - weight * (1 - prevents)),
                    none_prevents * (1 - weight * prevents),
                )
            present = (1 - none_fires) * none_prevents
            total = total * (present if row[node] else 1 - present)
        return total

    def see(self, frame):
        for row in frame.to_dict("records"):
            self.logs = self.logs + xlogy(row.get("n", 1), self.chance(row))
        return self

    @property
    def log_evidence(self):
        return logsumexp(self.logs)

    def mean(self, values):
        return (np.exp(self.logs - self.log_evidence) * values).sum()


def setting_of(record):
    return {column[3:]: value for column, value in record.items() if column.startswith("do_") and pd.notna(value)}


def information(models, setting, last_row):
    """In bits, from the entropies of the outcome with and without the model."""
    nodes, logs = models[0].nodes, np.array([model.log_evidence for model in models])
    known = last_row | {f"do_{node}": setting.get(node) for node in nodes}
    states = product(*([setting[node]] if node in setting else [0, 1] for node in nodes))
    rows = [known | dict(zip(nodes, state, strict=True)) for state in states]
    chances = np.array([[model.mean(model.chance(row)) for row in rows] for model in models])
    posterior = np.exp(logs - logsumexp(logs))
    marginal = posterior @ chances
    return (posterior @ xlogy(chances, chances).sum(1) - xlogy(marginal, marginal).sum()) / np.log(2)


def simulated(rng, nodes, rows, background=0.2, link=0.7, setting=0.2):
    """A chain in which each node also acts on the next but one, and some nodes are set."""
    frame = {}
    for place, node in enumerate(nodes):
        on = sum(frame[parent] for parent in nodes[max(0, place - 2) : place])
        is_set, forced = rng.random(rows) < setting, rng.integers(2, size=rows)
        frame[node] = np.where(is_set, forced, rng.random(rows) > (1 - background) * (1 - link) ** on)
        frame[f"do_{node}"] = np.where(is_set, forced, np.nan)
    return pd.DataFrame(frame)
