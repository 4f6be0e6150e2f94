"""GeNIe's XDSL → nodes. pgmpy and pyAgrum take a table's parents in opposite orders, and both drop some nodes.

In the format's own order the node's state changes fastest, and then its last parent's.
"""

from xml.etree.ElementTree import Element

import numpy as np

from nlj.formats.bayes_nets.nodes import (
    Node,
    NoisyMaxNode,
    States,
    check_declarations,
    check_tables,
    checked_node,
    shape_of,
)
from nlj.util.errors import InputError

_NOT_READ = {
    "noisyadder": "a noisy-adder node: in GeNIe, change its type to Chance - General",
    "decision": "a decision node, and nlj reads no influence diagrams",
    "utility": "a utility node, and nlj reads no influence diagrams",
}


def read(root: Element) -> list[Node | NoisyMaxNode]:
    elements = root.findall("nodes/*")
    for element in elements:
        if element.tag not in ("cpt", "deterministic", "noisymax"):
            what = _NOT_READ.get(element.tag, f"of the type {element.tag}, which has no table")
            raise InputError(f"{element.get('id')} is {what}")
    if root.find("dynamic/*") is not None:
        raise InputError("it is a dynamic network: unroll it in GeNIe")
    families = [[element.get("id", ""), *element.findtext("parents", "").split()] for element in elements]
    check_declarations([family[0] for family in families], families)
    states = {
        name: tuple(state.get("id", "") for state in element.findall("state"))
        for (name, *_), element in zip(families, elements, strict=True)
    }
    is_pyagrums = any(about.get("app", "").startswith("aGrUM") for about in root.iter("genie"))
    if is_pyagrums and any(len(parents) > 1 for _, *parents in families):
        raise InputError("pyAgrum wrote it, and can put a node's parents in the wrong order: save it from there as BIF")
    tabled = [family for family, element in zip(families, elements, strict=True) if element.tag != "noisymax"]
    check_tables({name: len(own) for name, own in states.items()}, tabled)
    return [
        _node(element, name, states[name], {each: states[each] for each in parents})
        for (name, *parents), element in zip(families, elements, strict=True)
    ]


def _node(element: Element, name: str, states: States, parents: dict[str, States]) -> Node | NoisyMaxNode:
    """A noisy-MAX lists each parent's states by strength, a distribution for each in that order, and the leak's."""
    if element.tag != "noisymax":
        return checked_node(name, states, parents, _numbers(element, states))
    ends = np.cumsum(shape_of(parents), dtype=int)
    *by_strength, excess = np.split(np.array(element.findtext("strengths", "").split(), int), ends)
    if len(excess) or [sorted(own) for own in by_strength] != [list(range(size)) for size in shape_of(parents)]:
        raise InputError(f"the strengths of {name} must list each state of each parent once")
    ordered = {
        parent: tuple(own[i] for i in order) for (parent, own), order in zip(parents.items(), by_strength, strict=True)
    }
    sources = (*(f"{parent} {state}" for parent, own in ordered.items() for state in own), "leak")
    numbers = np.array(element.findtext("parameters", "").split(), float)
    chances = checked_node(name, states, {"source": sources}, numbers).table
    places = [start + np.argsort(order) for start, order in zip([0, *ends], by_strength, strict=False)]
    return NoisyMaxNode(name, states, parents, chances[np.concatenate([[-1], *places])])


def _numbers(element: Element, states: States) -> np.ndarray:
    if element.tag == "cpt":
        return np.array(element.findtext("probabilities", "").split(), float)
    results = element.findtext("resultingstates", "").split()
    if unknown := set(results) - set(states):
        raise InputError(f"node {element.get('id')} results in {min(unknown)!r}, which is none of its states")
    return (np.array(results, object)[:, None] == np.array(states, object)).astype(float)
