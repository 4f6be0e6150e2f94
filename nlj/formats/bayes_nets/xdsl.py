"""GeNIe's XDSL → nodes. pgmpy and pyAgrum take a table's parents in opposite orders, and both drop some nodes.

In the format's own order the node's state changes fastest, and then its last parent's.
"""

from xml.etree.ElementTree import Element

import numpy as np

from nlj.formats.bayes_nets.nodes import Node, States, check_declarations, check_tables, checked_node
from nlj.util.errors import InputError

_NOT_READ = {
    "noisymax": "a noisy-MAX node: in GeNIe, change its type to Chance - General",
    "noisyadder": "a noisy-adder node: in GeNIe, change its type to Chance - General",
    "decision": "a decision node, and nlj reads no influence diagrams",
    "utility": "a utility node, and nlj reads no influence diagrams",
}


def read(root: Element) -> list[Node]:
    elements = root.findall("nodes/*")
    for element in elements:
        if element.tag not in ("cpt", "deterministic"):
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
    check_tables({name: len(own) for name, own in states.items()}, families)
    return [
        checked_node(name, states[name], {each: states[each] for each in parents}, _numbers(element, states[name]))
        for (name, *parents), element in zip(families, elements, strict=True)
    ]


def _numbers(element: Element, states: States) -> np.ndarray:
    if element.tag == "cpt":
        return np.array(element.findtext("probabilities", "").split(), float)
    results = element.findtext("resultingstates", "").split()
    if unknown := set(results) - set(states):
        raise InputError(f"node {element.get('id')} results in {min(unknown)!r}, which is none of its states")
    return (np.array(results, object)[:, None] == np.array(states, object)).astype(float)
