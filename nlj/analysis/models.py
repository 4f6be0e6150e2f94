"""Whatever a user gave as a model → its `Description`, and with a table its `Dataset`."""

import math
import os
from dataclasses import replace
from numbers import Number
from pathlib import Path
from typing import TYPE_CHECKING

from nlj.dataset.datasets import Dataset
from nlj.dataset.descriptions import Description
from nlj.dataset.options import DataOptions
from nlj.dataset.selection import read_datasets
from nlj.formats.formulas import SAVED, Model, formulas_in
from nlj.io.table import Data
from nlj.model.graph import Graph
from nlj.model.structure import Structure, noisy_or
from nlj.model.ties import Tie
from nlj.util.errors import InputError

if TYPE_CHECKING:
    from nlj.queries.network import Network


def described(model: Model, refit: bool = False) -> Description:
    """The weights that a circuit, a network or a saved model has are fixed, unless they are to be `refit`."""
    is_named = isinstance(model, str | os.PathLike)
    if (text := formulas_in(model)) is not None:
        return Description.of_text(text, os.fspath(model) if is_named else "; ".join(model))
    if _is_no_model(model):
        return Description.of_text(model)  # for the parser to refuse

    from nlj.formats.sources import network

    net = network(model)
    graph = graph_with_weights(net, refit)
    if is_named:
        return Description(os.fspath(model), graph=graph)
    shown = type(net)(graph, graph.fixed) if refit else net
    return Description(on_one_line(shown), graph=graph, is_written_out=True)


def _is_no_model(model: Model) -> bool:
    if not isinstance(model, str):
        return model is None or isinstance(model, Number)
    return not (os.path.isfile(os.path.expanduser(model)) or Path(model).suffix.lower() == SAVED)


def on_one_line(net: "Network") -> str:
    return "; ".join(str(net).split("\n"))


def graph_with_weights(net: "Network", refit: bool) -> Graph:
    """Its graph with its weights fixed as they are now: all of them, or to `refit` it those that its formulas fix."""
    net.graph.check_whole("a likelihood")

    def tie_of(tie: Tie, weight: float) -> Tie:
        is_free = math.isnan(weight) or (refit and not isinstance(tie, float))
        return tie if is_free else weight

    graph = net.graph.with_ties(list(map(tie_of, net.graph.ties, net.settled_weights.tolist())))
    if all(node.size for node in graph.nodes):
        return graph
    return Graph.of([node if node.size else _never(node) for node in graph.nodes])


def _never(node: Structure) -> Structure:
    """A node that has no gate, as `1{0}`: a likelihood needs a feature."""
    return replace(noisy_or(node.effect, node.inputs, [[]]), ties=(0.0,))


def dataset_of(model: Model, data: Data, options: DataOptions) -> Dataset:
    """One model on a table, for its weights to be estimated."""
    return read_datasets([described(model, refit=True)], data, options)[0]


def one_formula(model: Description, job: str) -> Description:
    """The model, which must be a single formula, since the job is about the terms of one effect."""
    if len(model.effects) > 1:
        raise InputError(f"{job} takes one formula, and not a network of {len(model.effects):,}")
    return model
