"""Circuits to and from pgmpy, pyAgrum and their files."""

import gzip
import json
import time
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pgmpy
import pyagrum
import pytest
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.readwrite import BIFReader, BIFWriter, NETWriter, UAIWriter, XDSLWriter, XMLBIFWriter

import nlj
from nlj import circuit
from nlj.formats.bayes_nets.imports import nodes_in

WORDS = ("absent", "present")
EVEN = {".": 0.5}
RAIN = """network n {
}
variable rain {
  type discrete [ 2 ] { yes, no };
}
variable wet {
  type discrete [ 2 ] { yes, no };
}
probability ( rain ) {
  table 0.5, 0.5;
}
probability ( wet | rain ) {
  (yes) 0.8123456789012, 0.1876543210988;
  (no) 0.1, 0.9;
}
"""
HUGIN = """% node fake { states = ("a"); }
net { node_size = (80 40); HR_Grid = 10; }
discrete node rain { label = "a node; 50% {wet}"; position = (1 2); states = ("très fort" "no"); }
node wet { states = ("1" "0"); subtype = boolean; state_values = (); }
potential (rain) { data = (.5 5.e-1); }
potential (wet | rain) {
  model_nodes = ();
  data = ((0.8123456789012 0.1876543210988)  % rain=yes 1 2
          (0.1 0.9));
}
"""
XML = """<?xml version="1.0" encoding="ISO-8859-1"?><BIF VERSION="0.3"><NETWORK><NAME>n</NAME>
<VARIABLE><NAME>rain</NAME><OUTCOME>très fort</OUTCOME><OUTCOME> no </OUTCOME><PROPERTY>x</PROPERTY></VARIABLE>
<VARIABLE><NAME>wet</NAME><OUTCOME>yes</OUTCOME><OUTCOME>no</OUTCOME></VARIABLE>
<DEFINITION><FOR>rain</FOR><TABLE>0.5 0.5</TABLE></DEFINITION>
<DEFINITION><FOR>wet</FOR><GIVEN>rain</GIVEN><TABLE>0.8123456789012 0.1876543210988 0.1 0.9</TABLE></DEFINITION>
</NETWORK></BIF>"""
XDSL = """<?xml version="1.0" encoding="ISO-8859-1"?><smile version="1.0" id="n"><nodes>
<cpt id="rain"><state id="très fort"/><state id="no"/><probabilities>0.5 0.5</probabilities></cpt>
<cpt id="wet"><state id="yes"/><state id="no"/><parents>rain</parents>
<probabilities>0.8123456789012 0.1876543210988 0.1 0.9</probabilities></cpt>
</nodes><extensions><genie><node id="wet"><name>Wet grass</name></node></genie></extensions></smile>"""
WET = pytest.approx([0.8123456789012, 0.1], abs=1e-15)


@pytest.fixture(scope="module", autouse=True)
def _build_pgmpys_grammars_once():
    """It builds them for every file, which takes far longer than reading a small one."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("get_variable_grammar", "get_probability_grammar"):
            build = getattr(BIFReader, name)
            patch.setattr(BIFReader, name, staticmethod(cache(lambda build=build: build(None))))
        yield


def by_pgmpy(model):
    return lambda name, **seen: (
        VariableElimination(model).query([name], seen, show_progress=False).get_value(**{name: "present"})
    )


def by_pyagrum(net):
    return lambda name, **seen: pyagrum.getPosterior(net, evs=seen, target=name)[{name: "present"}]


def chances(model, rows):
    """P(effect) for rows of named states, from the circuit's chain of terms in plain Python."""
    result = []
    for row in rows:
        on = [row[v.column] == (v.level or v.states[1]) for v in model.structure.inputs]
        p = 0.0
        for literals, gate, w in zip(model.structure.literals(), model.structure.gate, model.weights, strict=True):
            if all(on[abs(number) - 1] == (number > 0) for number in literals):
                p = p * (1 - w) + w * (gate == 0)
        result.append(p)
    return result


@pytest.fixture(params=product(["pgmpy", "pyagrum", "bif-pgmpy", "bif-pyagrum"], ["table", "chain"]), ids="-".join)
def exported(request, tmp_path):
    """From circuits to a function that answers P(name is present | seen) in another library."""
    tool, form = request.param

    def export(circuits, priors=EVEN):
        if tool == "pgmpy":
            return by_pgmpy(nlj.to_pgmpy(circuits, priors, form=form))
        if tool == "pyagrum":
            return by_pyagrum(nlj.to_pyagrum(circuits, priors, form=form))
        nlj.to_bif(circuits, path := str(tmp_path / "net.bif"), priors, form=form)
        return by_pgmpy(BIFReader(path).get_model()) if tool == "bif-pgmpy" else by_pyagrum(pyagrum.loadBN(path))

    return export


def test_exports_answer_queries(exported):
    ask = exported(circuit("y ~ 1 + A + B", [0.1, 0.8, 0.6]))
    assert [ask("y", A=a, B=b) for b, a in product(WORDS, repeat=2)] == pytest.approx(
        [0.1, 0.82, 0.64, 0.928], abs=1e-6
    )
    diamond = [circuit("S ~ 1 + D1 + D2", [0.1, 0.8, 0.6]), circuit("D1 ~ R", [0.5]), circuit("D2 ~ R", [0.4])]
    assert exported(diamond, {"R": 0.3})("S") == pytest.approx(0.24688, abs=1e-6)
    findings = [circuit("R1 ~ 1 + A + B", [0.01, 0.8, 0.6]), circuit("R2 ~ 1 + A + B", [0.01, 0.5, 0.9])]
    ask = exported(findings, {"A": 0.1, "B": 0.2})
    assert [ask(name, R1="present", R2="present") for name in "AB"] == pytest.approx([0.337348, 0.780491], abs=1e-6)
    logic = circuit("y ~ (A - B:C[0]) + !A & C + (1 & 1) - B", [0.9, 0.5, 0.7, 1e-7, 0.2])
    ask = exported(logic)
    found = [ask("y", A=a, B=b, C=c) for a, b, c in product(WORDS, repeat=3)]
    assert found == pytest.approx(nlj.table(logic).ravel(), abs=1e-6)

    sites = circuit("y ~ 1 + site[b] + site[c]", [0.1, 0.5, 0.8])
    assert exported(sites)("y") == pytest.approx(0.49, abs=1e-6)
    ask = exported([sites, circuit("z ~ site[!b]:A", [0.4])], {"site[b]": 0.2, "site[c]": 0.3, "A": 1})
    assert ask("y", z="present") == pytest.approx((0.5 * 0.1 + 0.3 * 0.82) / 0.8, abs=1e-6)


@pytest.mark.parametrize(
    ("priors", "expected"),
    [
        ({"s[a]": 0.25, "s[b]": 0.75}, {"a": 0.25, "b": 0.75}),
        ({"s[A]": 0.2, ".": 0.9}, {"other_level": 0.4, "a": 0.2, "b": 0.4}),
        ({"s[a]": 0.2, "s[b]": 0.3, "s[c]": 0.5}, {"a": 0.2, "b": 0.3, "c": 0.5}),
    ],
)
def test_priors_of_levels(priors, expected):
    cpd = nlj.to_pgmpy(circuit("y ~ s[a] + s[b]", [0.5, 0.8]), priors).get_cpds("s")
    assert dict(zip(cpd.state_names["s"], cpd.values, strict=True)) == pytest.approx(expected)


def test_forty_causes_need_no_big_table():
    names = [f"x{i}" for i in range(40)]
    wide, seen = circuit("y ~ 1 + .", [0.01] + [0.1] * 40, names), {n: WORDS[i < 3] for i, n in enumerate(names)}
    assert by_pgmpy(nlj.to_pgmpy(wide, EVEN))("y", **seen) == pytest.approx(0.27829)
    assert by_pyagrum(nlj.to_pyagrum(wide, EVEN))("y", **seen) == pytest.approx(0.27829)


def test_a_large_table_is_exported_whole():
    table = np.random.default_rng(0).random((2,) * 12)
    cpd = nlj.to_pgmpy(nlj.represent(table), EVEN).get_cpds("effect")
    assert np.abs(cpd.values[1] - table).max() < 1e-12


def test_thousands_of_nodes_go_to_pyagrum_quickly():
    wide = circuit("y ~ 1 + .", [0.01] + [0.001] * 3000, [f"x{i}" for i in range(3000)])
    start = time.process_time()
    net = nlj.to_pyagrum(wide, EVEN)
    assert time.process_time() - start < 6  # it is under 1 s; with a copy of the graph for each node, over 10
    assert net.size() == 3000 + 2999


@pytest.mark.parametrize(("causes", "labels"), [(2, ["0", "1"]), (20, ["1", "0"]), (40, ["0", "1"])])
def test_pyagrums_noisy_or_includes_its_leak(causes, labels):
    net = type("Subclass", (pyagrum.BayesNet,), {})()
    net.addNoisyOR(pyagrum.LabelizedVariable("y", "", labels), 0.1)
    for i in range(causes):
        net.cpt(net.add(pyagrum.LabelizedVariable(f"x{i}", "", labels))).fillWith([0.5, 0.5])
        net.addWeightedArc(f"x{i}", "y", 0.6 if i else 0.8)
    found = nlj.from_network(net)["y"]
    x = np.pad([[0, 0], [1, 0], [0, 1], [1, 1]], ((0, 0), (0, causes - 2)))
    active = found(x) if labels[1] == "1" else 1 - found(1 - x)
    assert active == pytest.approx([0.1, 0.8, 0.6, 0.911111], abs=1e-6)
    assert found.weights[1:3] == pytest.approx([7 / 9, 5 / 9])


@pytest.mark.parametrize("name", ["asia", "cancer", "earthquake", "win95pts", "andes", "alarm", "hepar2"])
def test_public_networks_round_trip(request, name):
    if name in ("alarm", "hepar2"):
        path = Path(pgmpy.__file__).parent / f"utils/example_models/{name}.bif.gz"
        if not path.exists():
            pytest.skip("this pgmpy has no example files")
        text = gzip.decompress(path.read_bytes()).decode()
    else:
        path = request.getfixturevalue("shared") / f"data/networks/{name}.bif"
        text = path.read_text()
    original, circuits = BIFReader(string=text).get_model(), nlj.from_network(path)
    assert {name.partition("[")[0] for name in circuits} == set(original.nodes)
    back = nlj.to_pgmpy(nlj.from_network(nlj.to_pyagrum(circuits, form="table")), form="table")
    for cpd in original.cpds:
        again = back.get_cpds(cpd.variable)
        places = [[again.state_names[v].index(state) for state in cpd.state_names[v]] for v in cpd.variables]
        values = again.values.transpose([again.variables.index(v) for v in cpd.variables])[np.ix_(*places)]
        assert np.abs(values - cpd.values / cpd.values.sum(0)).max() < 1e-12
    if name == "andes":
        terms = [c.terms for c in circuits.values() if len(c.causes) > 1]
        assert len(terms) == 124
        assert all(len(set(names) - {"1"}) == 1 for names in terms)
        assert sum("1" not in names for names in terms) == 12


def pgmpy_network(parents, p):
    """A subclass, with uniform roots and y's chances `p[parent, …]`."""
    model = type("Subclass", (DiscreteBayesianNetwork,), {})([(parent, "y") for parent in parents])
    for name, states in parents.items():
        model.add_cpds(TabularCPD(name, len(states), np.full((len(states), 1), 1 / len(states)), None, None, parents))
    rows = [1 - p.ravel(), p.ravel()]
    model.add_cpds(TabularCPD("y", 2, rows, list(parents), p.shape, {"y": ["0", "1"], **parents}))
    return model


@pytest.mark.parametrize("recode", [False, True])
def test_any_table_of_levels_has_a_circuit(recode):
    parents = {"a": ["yes", "no"], "b": ["x", "y", "z"], "c": ["only"], "d": ["0", "1", "2", "3"]}
    p = np.random.default_rng(0).choice([0, 1, 0.3, 1e-9, 0.77], (2, 3, 1, 4))
    found = nlj.from_network(pgmpy_network(parents, p), recode=recode)["y"]
    rows = [dict(zip(parents, states, strict=True)) for states in product(*parents.values())]
    assert chances(found, rows) == pytest.approx(p.ravel(), abs=1e-12)


def test_recoding_finds_the_baseline_level():
    parents = {"hose": ["off", "on"], "wind": ["gale", "calm", "breeze"], "roof": ["tiles", "none", "tent"]}
    p = np.multiply.outer(1 - 0.9 * np.outer([1, 0.7], [0.2, 1, 0.5]), [0.1, 1, 0.6])
    found = nlj.from_network(pgmpy_network(parents, p))["y"]
    assert found.formula == "1 + hose + wind[gale] + wind[breeze] - roof[tiles] - roof[tent]"
    assert found.weights == pytest.approx([0.1, 0.3, 0.8, 0.5, 0.9, 0.4])


@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net", "uai", "xdsl"])
@pytest.mark.parametrize("writer", ["pgmpy", "pyagrum"])
def test_files_that_each_library_writes(writer, suffix, tmp_path):
    parents = {"a": ["0", "1"], "b": ["0", "1", "2"]}
    p = np.array([[1.2345678901e-7, 0.2, 0.123456789012], [0.4, 0.5, 0.6]])
    path = tmp_path / f"net.{suffix}"
    if writer == "pgmpy" and suffix == "xdsl":
        XDSLWriter(pgmpy_network(parents, p)).write(str(path))
    elif writer == "pgmpy":
        kind = {"bif": BIFWriter, "bifxml": XMLBIFWriter, "net": NETWriter, "uai": UAIWriter}[suffix]
        path.write_text(str(kind(pgmpy_network(parents, p))))
    else:
        net = pyagrum.fastBN("a{0|1}->y{0|1}<-b{0|1|2}")
        for a, b in np.ndindex(p.shape):
            net.cpt("y")[{"a": a, "b": b}] = [1 - p[a, b], p[a, b]]
        pyagrum.saveBN(net, str(path))
    if (writer, suffix) == ("pyagrum", "xdsl"):  # its first parent changes fastest, and the format's last does
        with pytest.raises(nlj.InputError, match="pyAgrum wrote it"):
            nlj.from_network(path)
        return
    if suffix == "uai":
        with pytest.raises(nlj.InputError, match=f"'# order: {writer}'"):
            nlj.from_network(path)
        path.write_text(f"# order: {writer}\n{path.read_text()}")
    (packed := tmp_path / f"NET.{suffix}.gz".upper()).write_bytes(gzip.compress(path.read_bytes()))
    a, b, y = ("var_0", "var_2", "var_1") if (writer, suffix) == ("pgmpy", "uai") else "aby"
    found = chances(nlj.from_network(packed)[y], [{a: i, b: j} for i, j in product(*parents.values())])
    rounded_by_its_writer = writer == "pyagrum" or suffix == "net"
    assert found == pytest.approx(p.ravel(), abs=1e-6 if rounded_by_its_writer else 1e-15)


@pytest.mark.parametrize("kind", ["BAYES", "MARKOV"])
def test_uai_as_it_is_specified(tmp_path, kind):
    """The last variable of a table's list changes fastest. The tables come in any order."""
    rows = " ".join(f"{1 - p} {p}" for p in (1e-7, 0.2, 0.3, 0.4, 0.5, 0.6))
    (tmp_path / "n.uai").write_text(f"{kind} 3 2 3 2 3  3 0 1 2  1 0  1 1  12 {rows}  2 .5 .5  3 .2 .3 .5")
    found = chances(
        nlj.from_network(tmp_path / "n.uai")["var_2"], [{"var_0": a, "var_1": b} for a in "01" for b in "012"]
    )
    assert found == pytest.approx([1e-7, 0.2, 0.3, 0.4, 0.5, 0.6], abs=1e-15)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("n.bif", " ".join(RAIN.split()), "rain"),
        ("n.BIF", "\ufeff" + RAIN.replace("\n", " \r\n").strip(), "rain"),
        ("n.txt", RAIN.replace("(no) 0.1", "default 0.1"), "rain"),
        ("n.bif", RAIN.replace("(no)", "(no) 0.1, 0.9; (no)"), "rain"),
        ("n.bif", RAIN.replace("network n", "network variable_probability"), "rain"),
        ("n.bif", RAIN.replace("{\n", '{ // }\n property note = "table 1; }" ; /* (no) 1, 0; */'), "rain"),
        ("n.bif", RAIN.replace("( wet | rain )", "(WET|Rain)"), "rain"),
        ("n.bif", RAIN.replace("yes, no", '"yes" "no"').replace("wet | rain", '"wet" "rain"'), "rain"),
        (
            "n.bif",
            RAIN.replace("(yes) 0.8123456789012,", "table 0.8123456789012 0.1").replace(";\n  (no) 0.1", ""),
            "rain",
        ),
        *[("n.bif", RAIN.replace("rain", name), name) for name in ("vegetable2", "defaulted", "probability_of_rain")],
        *[("n.bif", RAIN.replace("rain", name), name) for name in ("heavy rain", "Wet", "property", "pluie_été")],
        *[
            ("n.bif", RAIN.replace("yes", present).replace("no", absent), "rain")
            for present, absent in (("1", "0"), ("T", "F"), ("y", "n"), ("1.0", "0.0"), ("On", "Off"), ("a b", "False"))
        ],
        ("n.bif.gz", RAIN, "rain"),
        ("n.bif", RAIN.encode("utf-16"), "rain"),
        ("n.net", HUGIN, "rain"),
        ("n.net", HUGIN.encode("cp1252"), "rain"),
        ("n.xml", XML.encode("latin-1"), "rain"),
        ("n.xdsl", XDSL.encode("latin-1"), "rain"),
        ("n.xml", XDSL.encode("latin-1"), "rain"),
        ("n.net", HUGIN.replace("net {", "class lawn { inputs = ();").replace("10; }", "10;") + "}", "rain"),
        ("n.net", HUGIN.replace("0.8123456789012 0.1876543210988", "81.23456789012 18.76543210988"), "rain"),
        ("n.net", HUGIN.replace("0.1 0.9", "3 27").replace(".5 5.e-1", "1 1"), "rain"),
        (
            "n.bif",
            "Bayesian network of one variable\n" + RAIN.replace("}\nprob", "}\nA probability (of rain):\nprob"),
            "rain",
        ),
        ("n.bif", RAIN.replace("yes, no", '"a lot, (or more)" "no"').replace("(yes)", '("a lot, (or more)")'), "rain"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_spellings_of_one_network(name, text, cause, tmp_path):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    circuits, (rain, wet) = nlj.from_network(tmp_path / name), nodes_in(tmp_path / name)
    (rains, dry), model = rain.states, circuits.get("wet") or circuits[f"wet[{wet.states[0]}]"]
    assert (rain.name, [each.column for each in model.structure.inputs]) == (cause, [cause])
    assert chances(model, [{cause: rains}, {cause: dry}]) == WET
    if not name.lower().endswith((".bif", ".txt", ".gz")):
        assert (rains, dry) == ("très fort", "no")


@pytest.mark.parametrize(
    ("text", "rival", "standard", "other"),
    [
        ("BAYES 2 2 2 2 1 0 2 0 1 2 .5 .5 4 .7 .3 .3 .7", None, 0.3, None),
        ("BAYES 2 4 2 2 1 0 2 0 1 4 .4 .2 .2 .2 8 .6 .4 .8 .2 .4 .6 .2 .8", "pgmpy", 0.2, 0.6),
        ("BAYES 3 2 2 2 3 # a dog\n1 0 1 1 3 0 1 2 2 .5 .5 2 .5 .5 8 .9 .1 .8 .2 .7 .3 .6 .4", "pyagrum", 0.2, 0.3),
    ],
)
def test_uai_is_never_read_in_a_guessed_order(tmp_path, text, rival, standard, other):
    def chance(heading):
        (tmp_path / "n.uai").write_text(heading + text)
        *_, last = nlj.from_network(tmp_path / "n.uai").values()
        return chances(last, [{"var_0": "0", "var_1": "1"} if len(last.causes) == 2 else {"var_0": first}])

    first = "0" if rival is None else "1"
    assert chance("# Order: standard\n") == pytest.approx([standard])
    if rival is None:
        assert chance("") == pytest.approx([standard])
        return
    with pytest.raises(nlj.InputError, match=f"order that {rival} writes"):
        chance("")
    assert chance(f"# order: {rival}\n") == pytest.approx([other])


INTERVAL_FILES = {
    "cut.bif": """variable age { type discrete [2] { (0,40], (40,80] }; } variable y { type discrete [2] { no, yes }; }
        probability (age) { table .5, .5; } probability (y | age) { ((0,40]) .9, .1; ((40,80]) .3, .7; }""",
    **{
        name: f"""node age {{ {states} }} node y {{ states = ("no" "yes"); }} potential (age) {{ data = (.5 .5); }}
        potential (y | age) {{ data = ((.9 .1) (.3 .7)); }}"""
        for name, states in {
            "quoted.net": 'states = ("(0,40]" "(40, 80]");',
            "bare.net": "states = ((0,40] (40,80]);",
            "pyagrum.net": "states = ([0;40[ [40;80] );",
            "hugin.net": 'subtype = interval; states = ("" ""); state_values = (0 40 80);',
        }.items()
    },
}


@pytest.mark.parametrize("name", INTERVAL_FILES)
def test_states_that_are_intervals(tmp_path, name):
    (tmp_path / name).write_text(INTERVAL_FILES[name])
    net = nlj.network(tmp_path / name)
    young, old = net.graph.indicators[0].states
    assert ("0" in young and "40" in young, "80" in old) == (True, True)
    assert net.query({"age": [young, old]}, ask="y").y.tolist() == pytest.approx([0.1, 0.7])


def test_a_deterministic_node_of_genies(tmp_path):
    node = '<deterministic id="z"><state id="no"/><state id="yes"/><parents>rain wet</parents>'
    node += "<resultingstates>no yes no no</resultingstates></deterministic></nodes>"
    (tmp_path / "n.xdsl").write_bytes(XDSL.replace("</nodes>", node).encode("latin-1"))
    assert nlj.network(tmp_path / "n.xdsl").query(ask="z").item() == pytest.approx(0.5 * 0.1876543210988)


def test_what_is_no_bayes_net_is_named():
    with pytest.raises(nlj.InputError, match="influence diagram"):
        nlj.from_network(pyagrum.fastID("a->*d->$u"))
    with pytest.raises(nlj.InputError, match="takes a Circuit or a Network"):
        nlj.NoisyLogical("b ~ a{0.5}", np.ones((1, 1)))


def test_a_whole_table_is_in_the_order_that_pgmpy_reads(tmp_path):
    chance = np.linspace(0.1, 0.6, 6)
    text = "".join(
        f"variable {name} {{\ntype discrete [{size}] {{{', '.join('pqr'[:size])}}};\n}}\n"
        for name, size in (("a", 2), ("b", 3), ("y", 2))
    )
    for family, numbers in (("a", [0.5, 0.5]), ("b", [0.2, 0.3, 0.5]), ("y | a, b", [*(1 - chance), *chance])):
        text += f"probability ( {family} ) {{\ntable {', '.join(map(str, numbers))};\n}}\n"
    (tmp_path / "n.bif").write_text(text)
    found = chances(nlj.from_network(tmp_path / "n.bif")["y[p]"], [{"a": a, "b": b} for a in "pq" for b in "pqr"])
    assert found == pytest.approx(BIFReader(string=text).variable_cpds["y"][0])


TWENTY = [f"x{i}" for i in range(20)]
WIDE = "".join(f"variable {name} {{ type discrete [3] {{a, b, c}}; }}" for name in ["y", *TWENTY])
WIDE += "".join(f"probability ({family}) {{ default 1 0 0; }}" for family in [*TWENTY, "y | " + ", ".join(TWENTY)])
WIDE_NET = "".join(f'node {name} {{ label = ""; states = ("a" "b" "c"); }}' for name in ["y", *TWENTY])
WIDE_NET += "".join(f"potential ({family}) {{ data = (1 0 0); }}" for family in [*TWENTY, "y | " + " ".join(TWENTY)])
MANY = "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}" for name in [*TWENTY, *range(40)])
MANY += "".join(f"probability ({name}) {{ table 1 0; }}" for name in TWENTY)
MANY += "".join(f"probability ({name} | {', '.join(TWENTY)}) {{ default 1 0; }}" for name in range(40))
BAD_FILES = [
    ("n.net", WIDE_NET, "the table of y has 20 parents"),
    ("n.bif", MANY, "83,886,120 numbers in all"),
    ("n.bif", RAIN.replace("(no)", "( yes )"), r"two different rows for \(yes\)"),
    ("n.bif", RAIN.replace("(no) 0.1, 0.9;", ""), "given rain = no are missing"),
    ("n.bif", RAIN.replace("0.1, 0.9", "0.5"), "has 1 numbers, and needs 2"),
    ("n.bif", RAIN.replace("0.1, 0.9", "0.2, 0.9"), "do not sum to 1"),
    ("n.bif", RAIN.replace("(no)", "(never)"), "'never', which rain does not have"),
    ("n.bif", RAIN.replace("| rain", "| snow"), "snow, which is not declared"),
    ("n.bif", RAIN + "probability (rain) { table 1, 0; }", "rain has two tables"),
    ("n.bif", RAIN.replace("( rain ) {\n  table", "(rain | wet) { default"), "cycle"),
    ("n.bif", RAIN.replace("yes", "NO"), "could not tell the states 'NO' and 'no' of rain apart"),
    ("n.bif", RAIN[:-3], "'probability.* does not start a well-formed"),
    ("n.bif", "", "no variable"),
    ("n.bif", WIDE, r"limit is 24 parents and 2\^24 rows"),
    ("n.net", HUGIN.replace("(0.1 0.9)", "(0.1 0.9) (1 0)"), "the table of wet has 6 numbers, and needs 4"),
    ("n.net", HUGIN.replace("(0.1 0.9)", "(0.1 0.9"), "line 9"),
    ("n.net", HUGIN + "potential (rain) { data = (1 0); }", "rain has two tables"),
    ("n.xml", XML.replace("<FOR>rain", "<FOR>wet"), "wet has two tables"),
    ("n.xml", XML[:-9], "as XMLBIF"),
    ("n.uai", "MARKOV 1 2 1 1 0 2 1 1", "only if its factors are a Bayes net's tables"),
    ("n.uai", "CSP 1 2 1 1 0 2 1 1", "starts with BAYES"),
    ("n.uai", "BAYES 1 2 1 1 0 2 1", "ends too soon"),
    ("n.dne", "bnet n {}", "as DNE.*Save it as BIF"),
    ("n.xml", "<html><body/></html>", "no Bayes net: it starts with <html>"),
    ("n.xml", XML.replace("<VARIABLE>", '<VARIABLE TYPE="decision">', 1), "rain is a decision node"),
    (
        "n.xdsl",
        XDSL.replace('cpt id="wet"', 'noisymax id="wet"').replace("</cpt>\n</nodes>", "</noisymax></nodes>"),
        "the strengths of wet must list",
    ),
    ("n.xdsl", XDSL.replace("</nodes>", '</nodes><dynamic><cpt id="wet" order="1"/></dynamic>'), "dynamic"),
    ("n.net", HUGIN + "utility u { }", "line 11: .*a utility node"),
    ("n.net", HUGIN.replace("(0.1 0.9)", "(0.2 0.9)"), "do not sum to 1"),
    ("n.net", HUGIN.replace("data = (.5 5.e-1);", ""), "rain is not written out"),
    ("n.net", f"class a {{ {HUGIN} instance b : c (); }}", "an instance of another class"),
    ("n.bif", RAIN.replace("variable wet", "varible wet"), "'varible wet {' does not start"),
]


@pytest.mark.parametrize(("name", "text", "message"), BAD_FILES, ids=[case[2] for case in BAD_FILES])
def test_bad_files(name, text, message, tmp_path):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(nlj.InputError, match=message):
        nlj.from_network(tmp_path / name)


def test_any_name_survives_bif_and_both_libraries_read_it(tmp_path):
    names = ["a; }", "blood pressure", "table", "2nd", "7", "é/*", "_%41", "cap-shape", "ab", "Ab", "aB"]
    formula = "`y?`[very ill] ~ 1 + dose[2.5] + dose[10] + " + " + ".join(f"`{name}`" for name in names)
    model = circuit(formula, np.linspace(0.1, 0.9, 14))
    nlj.to_bif(model, path := tmp_path / "net.bif", EVEN, form="chain")
    back = nlj.from_network(path)
    assert (back["y?"].effect, set(names) <= back.keys()) == (model.effect, True)
    expected = 1 - 0.9 * (1 - model.weights[1:3].sum() / 3) * np.prod(1 - model.weights[3:] / 2)
    net = pyagrum.loadBN(str(path))
    assert pyagrum.getPosterior(net, target="y?")[1] == pytest.approx(expected, abs=1e-6)
    answer = VariableElimination(BIFReader(str(path)).get_model()).query(["y?"], show_progress=False)
    assert answer.values[1] == pytest.approx(expected, abs=1e-12)


def test_through_the_command_line(run):
    wind = "variable wind { type discrete [3] {calm, breeze, gale}; } probability (wind) { table .5 .3 .2; }"
    storm = "variable storm { type discrete [2] {T, F}; }"
    storm += "probability (storm | wind, wet) { (gale, yes) .7 .3; (gale, no) .7 .3; default .2 .8; }"
    Path("net.bif").write_text(RAIN + wind + storm)
    status, out, _ = run("represent", "net.bif", "--save", "nodes", "--json")
    effects = ["rain", "wet", "wind[calm]", "wind[breeze]", "wind[gale]", "storm"]
    assert (status, [row["effect"] for row in json.loads(out)]) == (0, effects)
    assert run("export", *Path("nodes").iterdir(), "--out", "whole.bif")[0] == 0
    assert nlj.network("whole.bif").query(ask="wind").to_dict() == pytest.approx(
        dict(zip(effects[2:5], [0.5, 0.3, 0.2], strict=True))
    )
    others = [path for path in Path("nodes").iterdir() if "wind" not in path.name]
    assert "no prior for wind" in run("export", *others, "--out", "again.bif")[2]

    priors = "wind[calm]=0.5,wind[gale]=0.2"
    assert run("export", *others, "--out", "again.bif.gz", "--prior", priors)[0] == 0
    again = BIFReader(string=gzip.decompress(Path("again.bif.gz").read_bytes()).decode()).get_model()
    assert again.get_cpds("wind").get_value(wind="breeze") == pytest.approx(0.3)
    assert again.get_cpds("wet").get_value(wet="yes", rain="yes") == pytest.approx(0.8123456789012, abs=1e-15)

    assert "wet = yes" in run("represent", "again.bif.gz", "--node", "storm", "--save", "storm.json")[2]
    rows = pd.DataFrame(json.loads(run("table", "storm.json", "--json")[1]))
    assert rows[["wind", "wet"]].to_numpy().tolist() == [[w, x] for w in ("calm", "breeze", "gale") for x in (0, 1)]
    assert rows.probability.tolist() == pytest.approx([0.2] * 4 + [0.7] * 2)


def test_levels_that_were_fitted_come_back(tmp_path):
    data = {"site": ["a", "b", "c"] * 2, "arm": ["drug"] * 3 + ["placebo"] * 3}
    model = circuit("y ~ 1 + site[b] + site[c] - arm[!drug]", [0.1, 0.5, 0.8, 0.5])
    nlj.to_bif(model, tmp_path / "net.bif", EVEN)
    found = nlj.predict(nlj.from_network(tmp_path / "net.bif")["y"], data).probability
    assert found.tolist() == pytest.approx([0.1, 0.55, 0.82, 0.05, 0.275, 0.41])


SITES = circuit("y ~ s[a] + s[b]", [0.5, 0.5])


@pytest.mark.parametrize(
    ("circuits", "priors", "message"),
    [
        ([circuit("A ~ B", [0.5]), circuit("B ~ A", [0.5])], EVEN, "cycle"),
        ([circuit("A", [0.5]), circuit("B", [0.5])], EVEN, "two circuits"),
        (circuit("y ~ A + B", [0.5, 0.5]), {"A": 0.1}, "no prior for B"),
        (circuit("y ~ A", [0.5]), {"y": 0.1}, "'y' is not one"),
        (circuit("y ~ A", [0.5]), {"A": np.nan}, "from 0 to 1"),
        (SITES, {"s[a]": 0.5}, "other_level, b of s have no prior"),
        (SITES, {"s[a]": 0.6, "s[b]": 0.6}, "sum to 1.2"),
        (SITES, {"s": 0.5}, "has levels"),
        ([SITES, circuit("s[a] ~ 1", [0.5])], EVEN, r"gives the chance of s\[a\], and another reads s\[b\]"),
        ([SITES, circuit("z ~ s", [0.5])], EVEN, "s is binary in one circuit"),
    ],
)
def test_refusals(circuits, priors, message, tmp_path):
    with pytest.raises(nlj.InputError, match=message):
        nlj.to_bif(circuits, tmp_path / "net.bif", priors)
    assert not list(tmp_path.iterdir())


def test_no_file_is_written_that_would_not_be_read(tmp_path):
    with pytest.raises(nlj.InputError, match="written as BIF"):
        nlj.to_bif(SITES, tmp_path / "net.uai", EVEN)
    with pytest.raises(nlj.InputError, match="one Circuit or Network, not list"):
        nlj.save([SITES], tmp_path / "net.json")
    assert not list(tmp_path.iterdir())
