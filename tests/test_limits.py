"""Hostile and oversized input: a clear error, quickly, and nothing left behind."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nlj

CAPPED = """
import resource, sys, time
import numpy as np, pandas as pd, jax, nlj

jax.numpy.ones(1).block_until_ready()
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
names = [f"x{i}" for i in range(40)]
wide = pd.DataFrame(np.random.default_rng(0).random((200, 41)) < 0.5, columns=[*names, "y"])
levels = pd.DataFrame({"id": np.arange(30_000).astype(str).astype(object) + "a", "y": 1})
truth = {"formula": "y ~ 1", "weights": {".": 0.5}}
spec = {"replicates": 1, "trials": 1, "truth": truth, "analysis": {"fit": "y ~ 1"}}
people = wide.sample(20_000, replace=True, random_state=0).assign(person=np.arange(20_000))
lattice = [f"v{i} ~ 1{{0.1}}" + "".join(f" + v{i - j}{{0.5}}" for j in (1, 30) if i >= j) for i in range(900)]
net, last = nlj.network(lattice), {"v899": 1}
cases = {
    "atleast": lambda: nlj.evidence("y ~ 1 + atleast(2, .)", wide),
    "atleast nested": lambda: nlj.evidence("y ~ " + "atleast(2, x1, x2, " * 30 + "x0" + ")" * 30, wide),
    "pooled weights": lambda: nlj.posterior("y ~ 1 + .", people, pool="person"),
    "exact query": lambda: net.query(last, method="exact"),
    "traced query": lambda: jax.jit(lambda net: net.log_prob(last))(net),
    "traced sample": lambda: net.sample(10**10, key=jax.random.key(0)),
    "choices": lambda: nlj.graphs(people, names[:5], background=0.1, link=0.8, by="x9").choices(),
    "length": lambda: nlj.evidence("y ~ 1" + " + x0" * 300_000, wide),
    "nesting": lambda: nlj.evidence("y ~ " + "(" * 5000 + "x0" + ")" * 5000, wide),
    "negations": lambda: nlj.evidence("y ~ " + "!" * 5000 + "x0", wide),
    "terms": lambda: nlj.evidence("y ~ " + "*".join(names), wide),
    "named twice": lambda: nlj.evidence(f"y ~ 1 + {' + '.join(names)} - ({' + '.join(names)})", wide),
    "levels": lambda: nlj.fit("y ~ id", levels),
    "crossed levels": lambda: nlj.evidence("y ~ id:other", levels[:9000].assign(other=levels.id[:9000])),
    "linear polarities": lambda: nlj.evidence("y ~ 1 +- .", wide, combine="linear"),
    "subsets": lambda: nlj.compare_subsets("y ~ 1 + .", wide),
    "table": lambda: nlj.table(nlj.circuit("1 + .", np.full(41, 0.1), names)),
    "table under the cap": lambda: nlj.table(nlj.circuit("1 + .", np.full(30, 0.1), names[:29])),
    "effects": lambda: nlj.Background().predict(1, [1] * 10**5 + ["?"]),
    "simulated states": lambda: nlj.simulate(nlj.circuit("1 + .", np.full(41, 0.1), names)),
    "simulated rows": lambda: nlj.simulate(nlj.Background(), 1000, trials=10**6),
    "design": lambda: nlj.sweep(spec | {"design": dict.fromkeys(names, [0, 1])}, sys.argv[1]),
    "cells": lambda: nlj.sweep(spec | {"causes": 26}, sys.argv[1]),
    "files": lambda: nlj.sweep(spec | {"causes": 19, "replicates": 2**32}, sys.argv[1]),
}
for name, case in cases.items():
    start = time.process_time()
    try:
        case()
        print(name, "was not refused")
    except nlj.InputError as error:
        if time.process_time() - start > 5 or not any(x in str(error) for x in ("limit", "more than", "can have")):
            print(name, time.process_time() - start, error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_refusals_are_quick_under_2_gb(tmp_path):
    done = subprocess.run([sys.executable, "-c", CAPPED, tmp_path / "out"], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr[-2000:]
    assert not (tmp_path / "out").exists()


def test_fuzzed_formulas_give_a_number_or_a_clear_error():
    rng, data = (
        np.random.default_rng(0),
        {"y": [0, 1, 1], "A": [0, 1, 1], "B": [1, 0, 1], "s": list("uvw"), "n": [2] * 3},
    )
    pieces = [*"AABB11s++--:*&!().~/[]`0 \\'\"\n\0é", "+-", "C(", "[u]", "[!v]", "[0]", "`A`", "y", "n", "1e9", "²"]
    answered = 0
    for _ in range(6000):
        tokens = ["y", "~", *rng.choice(["1 + A - B", "( A - B ) + ! s [u] & 1", "C( A ) * B +- ."]).split()]
        for _ in range(rng.integers(1, 4)):
            place = rng.integers(len(tokens) + 1)
            tokens[place : place + rng.integers(2)] = rng.choice(pieces, rng.integers(3)).tolist()
        with suppress(nlj.InputError):
            nlj.circuit("".join(tokens), np.full(3, 0.5))
        with suppress(nlj.InputError):
            assert nlj.evidence("".join(tokens), data, drop="n").log_evidence <= 1e-12
            answered += 1
    assert 100 < answered < 3000


def test_fuzzed_files_give_a_circuit_or_a_clear_error(tmp_path):
    rng, text = np.random.default_rng(0), (Path(__file__).parent / "stored/circuit_1.json").read_text()
    oddities = [None, True, -1, 0, 1, 2, -2, 10**30, 0.5, float("nan"), "", "or", "not", "and", "\ud800", [], [[]], {}]
    loaded = []
    for attempt in range(2000):
        holder = content = json.loads(text)
        while True:
            key = list(holder if isinstance(holder, dict) else range(len(holder)))[rng.integers(len(holder))]
            if not (isinstance(holder[key], list | dict) and holder[key] and rng.random() < 0.8):
                break
            holder = holder[key]
        holder[key] = oddities[rng.integers(len(oddities))]
        changed = json.dumps(content).encode()
        cut = rng.integers(len(changed))
        (tmp_path / "x.json").write_bytes(changed if attempt % 4 else changed[:cut] + rng.bytes(2) + changed[cut + 1 :])
        with suppress(nlj.InputError):
            loaded.append(nlj.load(tmp_path / "x.json"))
    assert 20 < len(loaded) < 1000
    assert all(model.formula for model in loaded)
    assert all(0 <= nlj.table(model).min() <= nlj.table(model).max() <= 1 for model in loaded[:3])


@pytest.mark.parametrize(
    ("writer", "arguments"),
    [
        ("nlj.io.writing._write_text", ["simulate", "y ~ 1", "--weights", "1=0.5", "--out", "kept.csv"]),
        ("matplotlib.figure.Figure.savefig", ["compare", "data.csv", "y ~ 1", "--plot", "kept.csv"]),
        ("pathlib.Path.write_text", ["fit", "data.csv", "y ~ 1", "--save", "kept.json"]),
    ],
)
def test_ctrl_c_while_writing_leaves_the_old_file(run, monkeypatch, writer, arguments):
    Path("data.csv").write_text("y\n0\n1\n")
    Path(arguments[-1]).write_text("old")

    def interrupted(*given, **_):
        next(x for x in given if isinstance(x, Path)).write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(writer, interrupted)
    assert run(*arguments)[0] == 130
    assert (sorted(os.listdir()), Path(arguments[-1]).read_text()) == (["data.csv", arguments[-1]], "old")


@pytest.mark.parametrize("name", ["=SUM(A1)", "[red]", "$x^", r"$\frac$"])
def test_odd_names_stay_text_in_every_figure(run, name):
    pd.DataFrame({name: [0, 1] * 6, "y": [0, 1, 0, 1, 1, 1] * 2}).to_csv("data.csv", index=False)
    formula = f"y ~ 1 + `{name}`"
    truth = f"formula = '{formula}'\nweights = {{'.' = [0.2, 0.5]}}"
    Path("spec.toml").write_text(
        f"replicates = 2\ntrials = 3\n[design]\n'{name}' = [0, 1]\n[truth]\n{truth}\n"
        f"[analysis]\ncompare = ['y ~ 1', '{formula}']"
    )
    commands = [
        ["compare", "data.csv", formula, "--subsets"],
        ["compare", "data.csv", formula, "--by-trial"],
        ["fit", "data.csv", formula, "--save", "model.json"],
        ["table", "model.json"],
        ["sweep", "spec.toml", "--out", "out", "--show", "recovery"],
    ]
    for command in commands:
        status, out, err = run(*command, "--plot", "figure.svg")
        assert (status, name in out) == (0, True), err
        assert name in Path("figure.svg").read_text().replace(r"\$", "$")


CLEAN = {"A": [0, 0, 1, 1], "k": [1, 0, 4, 3], "n": [5, 4, 5, 4]}


@pytest.mark.parametrize(
    ("text", "formula", "message"),
    [
        ("A,k,n\nno,1,5\nNo,0,4\nYes,4,5\nyes,3,4", "k/n ~ 1 + A", None),
        ("A,k,n\nNone,1,5\nNone,0,4\nNA,4,5\nNA,3,4", "k/n ~ 1 + A[NA]", None),
        ("```csv\nA,k,n\n0,1,9\n1,7,9\n```\n", "k/n ~ 1 + A", None),
        ("C,k,n\n0,1,9\n1,7,9", "k/n ~ 1 + C", None),
        ("1,k,n\n0,1,9\n1,7,9", "k/n ~ 1 + `1`", None),
        ("1,k,n\n0,1,9\n1,7,9", "k/n ~ 1 + .", None),
        ("A,k,n\n0,1,9\n1,7,9\n1,0,0", "k/n ~ 1 + A", None),
        ("A,y,n\n0,2,1\n0,1,8\n1,2,7\n1,1,2", "y[2] ~ 1 + A", None),
        ("A,y,n\n0,+1,1\n0,-1,8\n1,+1,7\n1,-1,2", "y[1] ~ 1 + A", None),
        ("A,y,n\n0,+1,1\n0,−1,8\n1,+1,7\n1,−1,2", "y[!-1] ~ 1 + A", None),
        ("A,y,n\n0,2,1\n0,1,8\n1,2,7\n1,1,2", "y ~ 1 + A", r"y\[2\]"),
        ("A,y,n\n0,1,1\n0,-1,8\n1,1,7\n1,-1,2", "y ~ 1 + A", "row 3: '-1' is not binary"),
        ("A,k,n\n0,0.11,9\n1,0.78,9", "k/n ~ 1 + A", "row 2: '0.11' is not a count"),
        ("A,k,n\n0,11%,9\n1,78%,9", "k/n ~ 1 + A", "row 2: '11%' is not a number"),
        ("A,k,n\n0,1,9\n1,7,9\nTotal,8,18", "k/n ~ 1", "row 4, 'Total', is the sum"),
        ("A,k,n\n0,1,9\n1,7,9\nAll,8,18", "k/n ~ 1", "row 4, 'All', is the sum"),
        ("A,k,n\n0,1,9\n1,7,9\n,8,18", "k/n ~ 1", "row 4.* is the sum"),
    ],
)
def test_traps_of_the_field(tmp_path, text, formula, message):
    (path := tmp_path / "data.csv").write_text(text)
    options = {"count": "n"} if formula.startswith("y") else {}
    if message:
        with pytest.raises(nlj.InputError, match=message):
            nlj.evidence(formula, path, **options)
    else:
        assert nlj.evidence(formula, path, **options) == nlj.evidence("k/n ~ 1 + A", CLEAN)
