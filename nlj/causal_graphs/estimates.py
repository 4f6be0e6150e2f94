"""One graph as formulas, with its weights at their posterior means. Each mean is a ratio of evidences."""

from collections.abc import Sequence

import numpy as np

from nlj.causal_graphs import dags
from nlj.causal_graphs.assumptions import role_of
from nlj.causal_graphs.families import NOTHING_SHARED, Families, SharedGrid
from nlj.causal_graphs.shared import shared_posterior
from nlj.causal_graphs.tallies import Batch
from nlj.model.syntax import quote
from nlj.util.errors import InputError
from nlj.util.sums import log_sum_exp


def formulas(families: Families, names: Sequence[str], graph: np.ndarray, data_set: int) -> str:
    """The formulas of the graph with `graph[node]`'s families. Each node has its most probable polarities."""
    tallies, shared = families.tallies, families.assumed.shared
    common = tallies.levels[:, tallies.last_level[data_set]]
    grid, of_points = NOTHING_SHARED, np.ones(1)
    if any(shared):
        posterior = shared_posterior(families, data_set)
        grid = posterior.grid
        (of_points,) = posterior.given(graph[:, None])[1]
        table = of_points.reshape(grid.shape)
        means = table.sum(1) @ grid.background.p, table.sum(0) @ grid.link.p
        common = np.where(shared, means, common)
    lines = []
    for node, family in enumerate(graph):
        parents = np.flatnonzero(dags.members(families.sets[node, family], len(names)))
        batch = Batch(np.array([node]), np.array([family]), parents[None])
        generative, own = _own_weights(families, batch, data_set, grid, of_points)
        weights = [min(1.0, float(own.get(place, common[role_of(place)]))) for place in range(1 + len(parents))]
        lines.append(_formula(names[node], [names[parent] for parent in parents.tolist()], generative, weights))
    return "\n".join(lines)


def _formula(effect: str, causes: list[str], generative: Sequence[bool], weights: list[float]) -> str:
    """The background has the first weight. Preventers come last."""
    background, *links = weights
    generators, preventers = "", ""
    for cause, generates, link in zip(causes, generative, links, strict=True):
        if generates:
            generators += f" + {quote(cause)}{{{link!r}}}"
        else:
            preventers += f" - {quote(cause)}{{{link!r}}}"
    return f"{quote(effect)} ~ 1{{{background!r}}}{generators}{preventers}"


def _own_weights(
    families: Families, batch: Batch, data_set: int, grid: SharedGrid, of_points: np.ndarray
) -> tuple[tuple[bool, ...], dict[int, float]]:
    """One family's most probable polarities, and the means given those: 0 for the background, or a parent from 1."""

    def log_evidence(polarities: tuple[bool, ...], moment: int | None = None) -> np.ndarray:
        return families.evidence(batch, polarities, np.array([data_set]), grid, moment=moment).log_evidence.ravel()

    choices = families.polarities(batch)
    logs = np.array([log_evidence(choice) for choice in choices])
    log_total = log_sum_exp(logs, 0).clip(np.finfo(float).min)
    shares = (np.exp(logs - log_total) * of_points).sum(1)
    if not shares.any():
        raise InputError("that graph cannot produce the data: a weight of 0 or 1 rules out some trial under it")
    best = choices[shares.argmax()]
    places = [place for place in range(1 + batch.width) if families.assumed.own[role_of(place)]]
    moments = {place: (np.exp(log_evidence(best, place) - log_total) * of_points).sum() for place in places}
    return best, {place: moment / shares.max() for place, moment in moments.items()}
