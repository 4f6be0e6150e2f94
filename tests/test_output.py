"""Printed tables, `--out`, notebooks and progress."""

import inspect
import io
import json
import re
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import nlj
from nlj.cli.app import app
from nlj.cli.output import show
from nlj.io.columns import Column
from nlj.io.notation import Notation
from nlj.io.output_columns import typed
from nlj.io.writing import write_table
from nlj.util import progress

COUNTS = "lab,A,k,n\nx,0,1,9\nx,1,8,9\n=y,0,0,9\n=y,1,3,9\n"


def awkward_frame(rows):
    rng = np.random.default_rng(0)
    texts = np.array(["a", "b,c", 'say "hi"', "two\nlines", "", "é", None], object)
    floats = [0.1, -2.5e-20, 1e22, 3.0, np.nan, np.inf]
    return pd.DataFrame(
        {
            **{f"bit{i}": rng.integers(0, 2, rows) for i in range(9)},
            "id": [f"p{i}" for i in range(rows)],
            "text, quoted": rng.choice(texts, rows),
            "few": rng.choice(floats, rows),
            "many": rng.normal(size=rows),
            "single": rng.random(rows, np.float32),
            "truth": rng.random(rows) < 0.5,
            "nullable": pd.array(rng.choice(np.array([1, 2**60 + 1, None], object), rows), "Int64"),
            "mixed": rng.choice(np.array([1, True, 1.5, "one"], object), rows),
        }
    )


@pytest.mark.parametrize("rows", [0, 3, 9000])
def test_text_files_read_back_as_those_of_pandas(rows, tmp_path):
    frame = awkward_frame(rows)
    for name, separator, columns in [
        ("a.csv", ",", frame.columns),
        ("a.tsv", "\t", frame.columns),
        ("b.csv", ",", ["few"]),
    ]:
        write_table(frame[columns], tmp_path / name)
        theirs = io.StringIO(frame[columns].to_csv(index=False, sep=separator))
        options = {"sep": separator, "engine": "pyarrow", "dtype": {"nullable": "Int64"}}
        found, wanted = (pd.read_csv(file, **options) for file in (tmp_path / name, theirs))
        pd.testing.assert_frame_equal(found, wanted, check_exact=True, check_dtype=False)


@pytest.mark.parametrize("rows", [0, 9000])
def test_json_has_every_value_whole(rows, capsys, monkeypatch):
    monkeypatch.setattr("nlj.io.writing._CELLS_AT_ONCE", 2**16)
    frame = awkward_frame(rows)
    show(frame, as_json=True)
    finite = frame.replace(np.inf, np.nan)
    assert json.loads(capsys.readouterr().out) == finite.astype(object).where(finite.notna(), None).to_dict("records")


def test_a_table_is_aligned(capsys):
    show(
        pd.DataFrame(
            {"n": [7, -120, 0], "p": [0.5, 1e-7, np.nan], "名": ["日本", None, "a\tb"], "ok": [True, False, True]}
        )
    )
    assert capsys.readouterr().out.splitlines() == [
        "   n        p  名    ok",
        "----  -------  ----  ---",
        "   7   0.5000  日本  yes",
        "-120  1.0e-07        no",
        "   0           a\\tb  yes",
    ]


def test_columns_typed_at_once_are_as_if_parsed_singly():
    rng = np.random.default_rng(0)
    cells = [
        "0",
        "12",
        "-3",
        "-0",
        "1.000",
        "2.50",
        "1e-05",
        "",
        "007",
        "1e3",
        "9" * 17,
        "NA",
        "-",
        "?",
        "p1",
        " q",
        "r\t",
    ]
    cells += ["'=x", "é", "1\n2", "1,000"]
    for _ in range(400):
        texts = rng.choice(np.array(cells[: rng.integers(2, len(cells) + 1)], object), rng.integers(1, 5))
        columns = [Column("x", pd.Series(texts, dtype=kind), Notation(untyped=True)) for kind in (object, "category")]
        pd.testing.assert_series_equal(*(typed(column) for column in columns), obj=repr(texts))


def test_every_command_with_records_has_out():
    options = [inspect.signature(command.callback).parameters for command in app.registered_commands]
    assert all("out" in names for names in options if "as_json" in names)


@pytest.mark.parametrize("arguments", [["fit", "--by", "lab"], ["compare", "--subsets"]])
def test_out_holds_the_records_of_json(run, arguments):
    Path("counts.csv").write_text(COUNTS)
    command = [*arguments, "counts.csv", "k/n ~ 1 + A"]
    records = pd.DataFrame(json.loads(run(*command, "--json")[1]))
    assert run(*command, "--out", "new/r.parquet") == (0, "", f"Wrote {Path('new/r.parquet')}\n")
    pd.testing.assert_frame_equal(pd.read_parquet("new/r.parquet"), records, check_dtype=False)
    run(*command, "--out", "r.csv")
    pd.testing.assert_frame_equal(pd.read_csv("r.csv"), records.replace("=y", "'=y"), check_dtype=False)


def test_a_bad_out_loses_no_result(run):
    status, _, err = run("fit", "absent.csv", "y ~ 1", "--out", "r.xlsx")
    assert (status, ".csv, .tsv or .parquet" in err) == (2, True)
    Path("taken.csv").mkdir()
    status, out, err = run("info", "--out", "taken.csv")
    assert (status, "jax" in out, "cannot write taken.csv" in err) == (2, True, True)


def test_a_fits_scores_are_printed_once_a_group(run):
    Path("counts.csv").write_text(COUNTS.replace("lab", "effect"))
    weights, scores = run("fit", "counts.csv", "k/n ~ 1 + A", "--by", "effect")[1].split("\n\n")
    saturated = sum(k * np.log(k / 9) for k in (1, 8, 8, 1))
    assert "aic" not in weights
    assert [line.split()[0] for line in scores.splitlines()] == ["effect", "------", "x", "=y"]
    assert f"{saturated:.4f}" in scores


def test_version_and_completion(run, monkeypatch):
    assert re.fullmatch(r"nlj \d+\.\d+\.\d+\n", run("--version")[1])
    for name, value in {"_NLJ_COMPLETE": "complete_bash", "COMP_WORDS": "nlj fit --pos", "COMP_CWORD": "2"}.items():
        monkeypatch.setenv(name, value)
    assert run()[1].split() == ["--posterior"]


def test_notebooks_show_users_text_as_text():
    name, label = "<b>A", "<script>x</script>"
    data = {name: [0, 1], "k": [1, 8], "n": [9, 9], "<i>": [label] * 2}
    formula = f"k/n ~ 1 + `{name}`"
    for job in (nlj.fit, nlj.posterior, nlj.evidence, nlj.compare_subsets):
        html = job(formula, data, by="<i>")._repr_html_()
        assert "&lt;script&gt;x" in html
        assert not re.search("<(b|i|script)>", html)
    assert "&lt;b&gt;A`{0.5}" in nlj.circuit(f"y ~ `{name}`", [0.5])._repr_html_()
    assert nlj.fit(formula, data)._repr_html_().count("log_likelihood") == 1


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def wait_for(self, text):
        deadline = time.monotonic() + 20
        while text not in self.getvalue():
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_progress_is_for_jobs_that_last(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setattr("nlj.util.progress.DELAY", 60)
    with progress.spinner("Quick"):
        assert list(progress.tracked(range(3), "Quick")) == [0, 1, 2]
    assert not terminal.getvalue()
    monkeypatch.setattr("nlj.util.progress.DELAY", 0.01)
    with progress.spinner("Working"):
        terminal.wait_for("Working")
        for step in progress.tracked(range(2), "[Outer]"):
            with progress.spinner("Inner"):
                terminal.wait_for("50%" if step else "[Outer]")
    assert "Inner" not in terminal.getvalue()


def test_a_notebook_shows_progress_on_one_line_and_then_empties_it(monkeypatch):
    monkeypatch.setattr("sys.stderr", output := Terminal())
    monkeypatch.setattr(output, "isatty", lambda: False)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1)))
    monkeypatch.setattr("nlj.util.progress.DELAY", 0.01)
    for step in progress.tracked(range(2), "<Outer>"):
        output.wait_for("50%" if step else "<Outer>")
    assert not re.search("[\n\x1b]", output.getvalue())
    assert re.search(r"\r +\r$", output.getvalue())


def test_progress_that_is_not_wanted_is_not_shown(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setattr("nlj.util.progress.DELAY", 0)
    with progress.progress_bar("Outer", 1, wanted=False):
        assert list(progress.tracked(range(3), "Inner")) == [0, 1, 2]
    assert not terminal.getvalue()
