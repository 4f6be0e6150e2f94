"""The acyclic graph that is expected to have the fewest wrong edges.

A pair of nodes is wrong if its edge is missing, extra or reversed: their number is the structural Hamming distance. Its
posterior mean is Σ over pairs of 1 − P(the pair is as the graph has it). With no edges that is Σ P(i→j), and each edge
i→j lowers it by P(i→j) − P(neither i→j nor j→i). Those gains add up over families, so the search that finds the most
probable graph also finds this one, the Bayes decision under that loss.
"""

from typing import NamedTuple

import numpy as np

from nlj.causal_graphs import dags
from nlj.causal_graphs.work import in_blocks

_TIE = 1e-9
"""An edge must gain more than rounding could give it."""


class Consensus(NamedTuple):
    graphs: np.ndarray
    """`[node, data set]`: its family."""
    wrong_edges: np.ndarray
    """`[data set]`: their expected number; NaN where no graph is possible."""


def consensus(edges: np.ndarray, sets: np.ndarray) -> Consensus:
    """From the probabilities `edges[data set, effect, cause]`, among the parents `sets[node, family]`."""
    nodes = len(sets)
    neither = 1 - edges - edges.mT
    gains = edges - neither
    is_parent = dags.members(sets, nodes).astype(float)
    parts = []
    for some in in_blocks(len(edges), nodes * 2**nodes, "Choosing graphs"):
        scores = is_parent @ np.nan_to_num(gains[some] - _TIE, nan=-1).transpose(1, 2, 0)
        parts.append(dags.best_dag(scores, sets))
    graphs = np.concatenate(parts, axis=1)
    return Consensus(graphs, (edges - gains * dags.adjacency(graphs, sets)).sum((1, 2)))
