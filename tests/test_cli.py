import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

COUNTS = "lab,A,k,n\n$x^[red]\x1b[2J,0,1,9\n$x^[red]\x1b[2J,1,8,9\n_b,0,0,9\n_b,1,3,9\n" + "_b,1,0,0\n" * 40


def test_reference_cases(shared, run, monkeypatch):
    monkeypatch.chdir(shared / "cases")
    cases = json.loads(Path("expected.json").read_text())
    assert cases
    for case in cases:
        status, out, err = run(*case["args"], "--json")
        assert status == (2 if "refuses" in case else 0), (case["name"], err)
        assert all(word.lower() in err.lower() for word in case.get("refuses", [])), case["name"]
        for record, wanted in zip(json.loads(out or "[]"), case.get("expect", []), strict=True):
            assert {name: record[name] for name in wanted} == pytest.approx(wanted, abs=case["tolerance"]), case["name"]


def test_standard_input_and_json_nulls(run, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"A,k,n\n0,1,200\n1,200,200\n")))
    status, out, err = run("compare", "-", "k/n ~ 1 + A", "k/n ~ A", "k/n ~ 1", "--json")
    _, impossible, poor = json.loads(out, parse_constant=pytest.fail)
    assert (status, impossible["log_evidence"], impossible["possible"]) == (0, None, False)
    assert 0 < poor["probability"] < 1e-100
    assert "row 2" in err


def test_users_text_stays_text_in_tables_and_figures(run):
    Path("counts.csv").write_text(COUNTS)
    status, out, _ = run("compare", "counts.csv", "k/n ~ 1", "k/n ~ 1 + A", "--by", "lab", "--plot", "out/by.png")
    assert status == 0
    assert r"$x^[red]\x1b[2J" in out
    assert imread("out/by.png").std() > 0.05


def test_support_keeps_the_rows_own_columns(run):
    Path("tables.csv").write_text("id,note,size,a,b,c,d\n007,first,,6,2,2,6\n010,,2.5,8,0,8,0\n")
    status, out, _ = run("support", "tables.csv", "--json", "--plot", "support.svg")
    first, second = json.loads(out)
    assert status == 0
    assert (
        " ".join(first)
        == "id note size a b c d direction delta_p power support strength averaged_strength error method"
    )
    assert (first["id"], first["size"], first["a"], second["note"], second["power"]) == ("007", None, 6, None, None)
    assert "<!-- 1 table; undefined in 1 more -->" in Path("support.svg").read_text()


@pytest.mark.parametrize(
    "options", [["--plot", "x.nope"], ["--missing", "skip"], ["--combine", "sum"], ["--by", "lob"]]
)
def test_bad_options(run, options):
    Path("counts.csv").write_text(COUNTS)
    status, _, err = run("compare", "counts.csv", "k/n ~ 1", *options)
    assert status == 2
    assert options[1] in err


def test_reproduce(run):
    status, out, _ = run("reproduce", "--json")
    claims = [claim for claim in json.loads(out) if claim["source"].startswith("Yuille")]
    assert status == 0
    assert all(claim["holds"] for claim in json.loads(out))
    noisy = [claim["value"] for claim in claims if "noisy-logical" in claim["claim"]]
    linear = [claim["value"] for claim in claims if "linear" in claim["claim"]]
    assert noisy == pytest.approx([-0.26521209121, 1.11148459215, -1.77842165969, 2.85471489381], abs=1e-9)
    assert linear == pytest.approx([4.70969708819, -0.73443825756, 3.07644482880, 3.49249272469], abs=1e-9)
    assert [imread(path).std() > 0.05 for path in Path("figures").glob("*.png")] == [True] * 3


def test_help_imports_nothing_heavy():
    trace = subprocess.run([sys.executable, "-X", "importtime", "-m", "nlj", "--help"], capture_output=True, text=True)
    assert "compare" in trace.stdout
    assert not {"jax", "pandas", "numpy"} & {line.split("|")[-1].strip() for line in trace.stderr.splitlines()}


def test_second_run_uses_a_private_cache(tmp_path):
    command = [sys.executable, "-m", "nlj", "compare", "-", "k/n ~ 1 + A", "--combine", "linear", "--json"]
    counts = "A,k,n\n0,1,10\n1,3,8\n"
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    runs = [subprocess.run(command, input=counts, env=environment, capture_output=True, text=True) for _ in range(2)]
    assert [(run.returncode, run.stderr) for run in runs] == [(0, "")] * 2
    assert runs[0].stdout == runs[1].stdout
    kernel, *_ = tmp_path.rglob("*integrate_piece*-cache")
    assert kernel.parent.stat().st_mode & 0o777 == 0o700


def test_the_analysis_of_ratings_needs_no_jax():
    code = "import sys, nlj.judgments.factorial, nlj.io.writing; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
