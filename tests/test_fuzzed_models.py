"""Seeded damage to the formulas and files of models: each gives a sound model, or an error that a user can act on."""

import json
import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import nlj

FORMULAS = [
    "y ~ 1 {w} + age [>50] {w} + age [NA] {0.5}",
    "y ~ 1 {0.1} + ( age [<=18] : A {v} - age [!>=2.5] ) & ! A [0] {w}",
    "A ~ 1 {0.3} ; y , z ~ 1 {w} # leak \n + A {w} - age [>50] {0.5}",
    "A ~ 1 {w} \n y ~ 1 {0.1} + A * s [u] {v} ; z ~ 1 {w} - y",
    "y ~ atleast( 2 , A {w} , age [>50] , ( z - s [u] ) ) - atleast( 1 , A , 1 )",
    "A ~ 1 ; s [u] ~ 1 + A \n s [v] ~ 1 {0.5} - A ; s [w] ~ 1 {1} ; y ~ 1 + s [v] + s [!w] : A",
]
PIECES = [*"Ays1+-:*&!()~,;#\n{}[]` .", "age", "{w}", "{0}", "{1}", "{1.5}", "{nan}", "{A}", "{-0}", "{1e-400}"]
PIECES += ["[>1]", "[≥1e999]", "[>]", "[<1,5]", "[NA]", "[!NA]", "[`NA`]", "[`>1`]", "[u]", "[0]", "C(", "\0", "\r"]
PIECES += ["atleast(", "2", "9" * 30, "[v]", "[other_level]"]
DATA = pd.DataFrame({"y": [0, 1, 1], "z": [0, 0, 1], "A": [0, 1, 1], "age": [10, None, 60], "s": list("uvw")})
WET = "rain ~ 1{0.3}; hose ~ 1{0.4} - rain{0.9}; wet ~ 1{0.1} + rain{0.8} + hose{0.6}"


def damaged(rng, tokens, pieces):
    tokens = list(tokens)
    for _ in range(rng.integers(1, 3)):
        place = rng.integers(len(tokens) + 1)
        added = [pieces[piece] for piece in rng.integers(len(pieces), size=rng.integers(3))]
        tokens[place : place + rng.integers(2)] = added
    return "".join(tokens)


def test_a_network_that_parses_prints_as_itself_and_gives_probabilities():
    rng, networks, answered = np.random.default_rng(0), {}, 0
    for attempt in range(3000):
        with suppress(nlj.InputError):
            net = nlj.network(damaged(rng, FORMULAS[attempt % len(FORMULAS)].split(" "), PIECES))
            networks[str(net)] = net
    assert 100 < len(networks) < 1000
    for text, net in networks.items():
        assert nlj.network(text).graph == net.graph, text
    for net in list(networks.values())[::5]:
        with suppress(nlj.InputError):
            weighted = net.with_weights(rng.random(len(net.graph.weight_names)))
            found = nlj.predict(weighted, DATA).filter(like="probability").to_numpy()
            assert ((found >= 0) & (found <= 1)).all(), str(net)
            answered += 1
    assert answered > 10


def test_thresholds_and_named_weights_on_data():
    rng, answered = np.random.default_rng(0), 0
    for attempt in range(1000):
        text = damaged(rng, FORMULAS[attempt % 2].split(" "), PIECES)
        with suppress(nlj.InputError):
            assert nlj.evidence(text, DATA).log_evidence <= 1e-12, text
            answered += 1
    assert 30 < answered < 500


def test_odd_findings_give_an_answer_or_a_clear_error():
    net = nlj.network("A ~ 1{0.5}; s[u] ~ 1{0.2} + A{0.5}; s[v] ~ 1{1}; y ~ 1{0.1} + s[v]{0.7} + age[>50]{0.3}")
    names = ["A", "s", "s[u]", "y", "age", "age[>50]", "do_s", "other"]
    values = [0, 1, 2, -1, 1.5, True, "u", "V", "other_level", "yes", "", None, np.nan, [1, 0], ["u", None], [], {}]
    rng, answered = np.random.default_rng(0), 0

    def findings(most):
        return {rng.choice(names).item(): values[rng.integers(len(values))] for _ in range(rng.integers(most + 1))}

    for _ in range(300):
        given, do = {"age": 60, "y": 1} | findings(2), findings(1)
        with suppress(nlj.InputError):
            nlj.NoisyLogical(net, given, do=do)
        with suppress(nlj.InputError):
            assert not (net.explain(given, do=do).probability > 1 + 1e-12).any()
            assert not (net.next_test(given, "A", do=do).information < -1e-12).any()
            answered += 1
    assert 30 < answered < 250


def test_damaged_graphs_and_priors_give_an_answer_or_a_clear_error():
    rng, answered = np.random.default_rng(0), 0
    for _ in range(150):
        judged = ["none", damaged(rng, "A>B", [*"ABC><-,; \n`'\0", "none", "->"]), "B>A"]
        with suppress(nlj.InputError):
            observer = nlj.graphs(DATA.assign(B=DATA.y, judged=judged), ["A", "B"], background=0.1, link=0.8)
            assert (observer.choices("judged").log_likelihood <= 0).all(), judged
            answered += 1
        prior = damaged(rng, ["logical", "(", "1", ",", "0.3", ")"], [*"(),.-01e ", "nan", "1e999", "2"])
        with suppress(nlj.InputError):
            assert nlj.evidence("y ~ 1 + A", DATA, prior=prior).log_evidence <= 0, prior
            answered += 1
    assert 30 < answered < 200


def saved_text(path):
    net = nlj.network(WET)
    if path.suffix == ".json":
        nlj.save(net, path)
    elif path.suffix == ".csv":
        nlj.network(WET.replace("- rain", "+ rain")).links().to_csv(path, index=False)
    elif path.suffix == ".bif":
        nlj.to_bif(net, path)
    else:
        getattr(nlj.to_pyagrum(net), "save" + path.suffix[1:].upper())(str(path))
    if path.suffix == ".xdsl":
        return path.read_text().replace("aGrUM", "GeNIe")
    return "# order: pyagrum\n" * (path.suffix == ".uai") + path.read_text()


@pytest.mark.parametrize(
    ("suffix", "attempts"),
    [("json", 300), ("csv", 60), ("uai", 150), ("net", 150), ("bifxml", 100), ("xdsl", 100), ("bif", 200)],
)
def test_a_damaged_file_gives_a_network_or_a_clear_error(tmp_path, suffix, attempts):
    rng, path = np.random.default_rng(0), tmp_path / f"wet.{suffix}"
    tokens = re.findall(r'"[^"\n]*"|</?\w+>|[\w.]+|\s+|.', saved_text(path))
    pieces = [*tokens, "-1", "nan", "1e999", "9" * 30, "null", json.dumps("\ud800"), "é", "²", "\0", "/*", '"']
    loaded = 0
    for _ in range(attempts):
        path.write_text(damaged(rng, tokens, pieces), "utf-8")
        with suppress(nlj.InputError):
            weights = nlj.network(path).weights
            assert ((weights >= 0) & (weights <= 1)).all()
            loaded += 1
    assert attempts / 20 < loaded < attempts
