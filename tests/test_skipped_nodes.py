"""A saved network may lack a Bayes net's nodes of many states. What it answers must be the whole network's answer."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

import nlj
from nlj.formats.bayes_nets.imports import nodes_in
from nlj.model.graph import SkippedNode

WORDS = {2: ["no", "yes"], 3: ["low", "mid", "high"]}


def saved_without_them(path):
    net = nlj.network([circuit for name, circuit in nlj.from_network(path).items() if "[" not in name])
    skipped = tuple(SkippedNode(node.name, tuple(node.parents)) for node in nodes_in(path) if len(node.states) > 2)
    nlj.save(nlj.Network(replace(net.graph, skipped=skipped), net.weights, from_tables=True), path.with_suffix(".json"))
    return nlj.load(path.with_suffix(".json"))


def random_net(rng, path, size=6):
    """Writes a BIF file, and returns each node's states, parents and table."""
    states = [WORDS[3 if rng.random() < 0.3 else 2] for _ in range(size - 1)] + [WORDS[2]]
    parents = [[j for j in range(i) if rng.random() < 0.4] for i in range(size)]
    tables = [rng.dirichlet([1] * len(states[i]), [len(states[j]) for j in parents[i]]) for i in range(size)]
    lines = ["network n {}"]
    for i in range(size):
        lines.append(f"variable v{i} {{ type discrete [ {len(states[i])} ] {{ {', '.join(states[i])} }}; }}")
    for i in range(size):
        rows = []
        for row in np.ndindex(tables[i].shape[:-1]):
            label = f"({', '.join(states[j][k] for j, k in zip(parents[i], row, strict=True))})" if row else "table"
            rows.append(f"{label} {', '.join(map(repr, tables[i][row].tolist()))};")
        given = " | " + ", ".join(f"v{j}" for j in parents[i]) if parents[i] else ""
        lines.append(f"probability ( v{i}{given} ) {{ {' '.join(rows)} }}")
    path.write_text("\n".join(lines))
    return states, parents, tables


def chance(states, parents, tables, seen, settings):
    total = 0
    for world in product(*(range(len(own)) for own in states)):
        if all(world[i] == state for i, state in (seen | settings).items()):
            free = [i for i in range(len(world)) if i not in settings]
            total += np.prod([tables[i][(*(world[j] for j in parents[i]), world[i])] for i in free])
    return total


def test_each_question_is_answered_as_by_the_whole_network_or_refused(tmp_path):
    rng = np.random.default_rng(0)
    answered_beside_skipped = refused = 0
    for _ in range(25):
        whole = random_net(rng, tmp_path / "net.bif")
        states = whole[0]
        net = saved_without_them(tmp_path / "net.bif")
        for _ in range(8):
            target = rng.choice([i for i, own in enumerate(states) if len(own) == 2])
            values = {i: rng.integers(len(own)) for i, own in enumerate(states) if i != target and rng.random() < 0.7}
            settings = {i: state for i, state in values.items() if rng.random() < 0.15}
            seen = {i: state for i, state in values.items() if i not in settings}
            given, do = ({f"v{i}": states[i][state] for i, state in own.items()} for own in (seen, settings))
            evidence = chance(*whole, seen, settings)
            try:
                found = net.query(given, do=do, ask=f"v{target}").item()
                assert found == pytest.approx(chance(*whole, seen | {target: 1}, settings) / evidence)
                answered_beside_skipped += any(len(states[i]) > 2 for i in seen)
                assert net.log_prob(given, do=do) == pytest.approx(np.log(evidence))
            except nlj.InputError as error:
                refused += 1
                assert "which was skipped" in str(error)  # noqa: PT017
    assert min(answered_beside_skipped, refused) > 20


@pytest.fixture
def storm(tmp_path):
    (tmp_path / "storm.bif").write_text(
        """network n {}
        variable rain { type discrete [ 2 ] { no, yes }; }
        variable wind { type discrete [ 3 ] { calm, breeze, gale }; }
        variable damage { type discrete [ 2 ] { no, yes }; }
        variable sky { type discrete [ 3 ] { blue, white, grey }; }
        probability ( rain ) { table 0.7, 0.3; }
        probability ( wind | rain ) { (no) 0.6, 0.3, 0.1; (yes) 0.2, 0.3, 0.5; }
        probability ( damage | wind ) { (calm) 0.99, 0.01; (breeze) 0.9, 0.1; (gale) 0.4, 0.6; }
        probability ( sky | rain ) { (no) 0.6, 0.3, 0.1; (yes) 0.1, 0.1, 0.8; }"""
    )
    return saved_without_them(tmp_path / "storm.bif")


ALL = {"rain": 1, "wind": "gale", "damage": 1}
JOBS = {
    "a cause": lambda net: net.query({"wind": "gale"}, ask="rain"),
    "a leaf": lambda net: net.query({"sky": "grey"}, ask="rain"),
    "a leaf's column": lambda net: net.query(pd.DataFrame({"sky": ["grey"], "rain": [None]}), ask="rain"),
    "through it": lambda net: net.query(do={"rain": 1}, ask="damage"),
    "had": lambda net: net.query(ALL, had={"rain": 0}, ask="damage"),
    "why": lambda net: net.why("damage", ALL),
    "log_prob": lambda net: net.log_prob(ALL),
    "sample": lambda net: net.sample(3, {"wind": "gale"}),
    "fit": lambda net: nlj.fit(net, ALL),
    "evidence": lambda net: nlj.evidence(net, ALL),
    "links": lambda net: net.links(),
}


@pytest.mark.parametrize("job", JOBS)
def test_every_job_that_needs_a_skipped_node_is_refused(storm, job):
    with pytest.raises(nlj.InputError, match=r"needs the table of (wind|sky), which was skipped"):
        JOBS[job](storm)


def test_what_needs_none_is_answered(storm):
    assert storm.query({"wind": "gale"}, ask="damage").item() == pytest.approx(0.6)
    assert storm.query(do={"wind": "gale"})[["rain", "damage"]].tolist() == pytest.approx([0.3, 0.6])
    assert storm.query(ALL, had={"wind": "calm"}, ask="rain").item() == 1
