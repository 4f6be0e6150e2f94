"""Tables as other programs write them. Most hold the same sixteen trials."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest

import nlj
from nlj.io import files

TRIALS = [(1, 1)] * 6 + [(1, 0)] * 2 + [(0, 1)] * 2 + [(0, 0)] * 6
EXPECTED = pytest.approx(-10.698879, abs=1e-6)
BITS, LEVELS = "y ~ 1 + A", "Q1[Sick] ~ 1 + arm[drug]"


def rows(template):
    """A line for each trial, from its number `i`, its `A` and `y`, or the same as words: `arm` and `q`."""
    return "".join(
        template.format(i=i, A=a, y=y, arm=("placebo", "drug")[a], q=("Well", "Sick")[y]) + "\n"
        for i, (a, y) in enumerate(TRIALS, 1)
    )


CSV, WORDS = "A,y\n" + rows("{A},{y}"), "arm,Q1\n" + rows("{arm},{q}")
IMPORT_IDS = '"{""ImportId"":""startDate""}","{""ImportId"":""arm""}","{""ImportId"":""QID7""}"\n'
RESPONSES = rows("2024-05-01 10:{i:02},{arm},{q}")


@pytest.fixture
def evidence(tmp_path):
    def of(content, formula=BITS, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return nlj.evidence(formula, tmp_path / name, **options).log_evidence

    return of


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        '"A" "y"\n' + rows('"{i}" {A} {y}'),
        '"A","y"\n' + rows('"s{i}",{A},{y}'),
        "A\ty\n" + rows("s{i}\t{A}\t{y}"),
        '"note" "A" "y"\n' + rows('"{i}" "say \\"a b\\" c" {A} {y}'),
        '"rt" "A" "y"\n' + rows("0.5 {A} {y}").replace("0.5", "", 1),
        "   A y\n" + rows("{i:<2} {A} {y}"),
        "trial\tA\ty\n" + rows("{i}\t{A}\t{y}\t"),
        "A,y\n" + rows("{A},{y},"),
        "rt,A,y,note\n" + rows("0.{i}5,{A},{y},x,"),
        "BMI,A,y\n" + rows("2{i},{A},{y}"),
        "text,A,y\n" + rows("RT+ASA,{A},{y}").replace("RT+ASA", '"' + "a b; c\n" * 30_000 + '"', 1),
        "C:\\my data\\merged.emrg2\nSubject\tProcedure[Block]\tA\ty\n" + rows("{i}\tp\t{A}\t{y}"),
        "How A changes y in the pilot\n" + CSV,
        "Event Index,A,y\n" + rows("{i},{A},{y}") + "END OF FILE\n",
        "```\n| A | y |\n|---|--:|\n" + rows("| {A} | {y} |") + "```\n",
        "A;y\n" + rows("{A};{y}").replace("1", "WAHR").replace("0", "FALSCH"),
        "A,y,note\n" + rows("{A},{y},fixed width").replace("1,1", "1,1\0", 1) + "\x1a",
        CSV.replace("\n1,0\n", "\nA,y\n1,0\n", 1) + '\ufeff"A","y"\n',
    ],
    ids=lambda content: content[:30],
)
def test_exports_of_zeros_and_ones(evidence, content):
    assert evidence(content) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        WORDS.replace("\nplacebo", "\narm,Q1\nplacebo", 1),
        "StartDate,arm,Q1\nStart Date,arm,How do you feel?\n" + IMPORT_IDS + RESPONSES,
        "StartDate,arm,Q1\nStart Date,Arm,Feeling\n" + RESPONSES + "StartDate,arm,Q1\nStart Date,Arm,Feeling\n",
        "StartDate,EndDate,arm,Q1\nStartdatum,Enddatum,Gruppe,Befinden\n" + rows("1.5.,2.5.,{arm},{q}"),
        "V1,arm,Q1\nResponseID,Arm,How do you feel?\n" + rows("R_{i},{arm},{q}"),
        "Respondent ID,Collector ID,arm,Q1\n,,Response,Sick\n" + rows("{i},7,{arm},{q}"),
    ],
    ids=lambda content: content[:30],
)
def test_further_headers_are_no_trials_in_a_file_or_a_frame(evidence, content, caplog):
    assert evidence(content, LEVELS) == EXPECTED
    assert "These rows are headers" in caplog.text
    assert nlj.evidence(LEVELS, pd.read_csv(io.StringIO(content))).log_evidence == EXPECTED


def test_a_level_may_have_its_columns_name(evidence):
    assert evidence(WORDS.replace("arm,Q1", "drug,sick"), "sick[sick] ~ 1 + drug[drug]") == EXPECTED
    assert evidence("y\ny\nn\ny\n", "y ~ 1") == pytest.approx(np.log(1 / 12))


def test_row_names_are_no_cause(evidence):
    assert evidence('"","A","y"\n' + rows('"s{i}",{A},{y}'), "y ~ 1 + .") == EXPECTED


@pytest.mark.parametrize(
    ("content", "formula", "message"),
    [
        (WORDS.replace("Q1\n", "Q1\nAssigned arm,Feeling\n"), LEVELS, "row 2 looks like a second header"),
        (WORDS + "Q1,arm\nSick,other\n", LEVELS, "row 18 is a second header, with other columns"),
        ("drug,Q1\ndrug,Sick\ndrug,Q1\nnone,Well\n", "Q1[Sick] ~ 1", "row 3 spells the header"),
        ('"A"\t"y"\t"note"\n' + rows('"{i}"\t{A}\t{y}\t'), BITS, "R's row names"),
        ("B\tA\ty\tnote\n" + rows("{i}\t1\t{A}\t{y}\t"), BITS, "R's row names"),
        ("B\tA\ty\tnote\n" + rows("s{i}\t1\t{A}\t{y}\t"), BITS, "R's row names"),
        ("B,A,y,note\n" + rows("{i}7,1,{A},{y},"), BITS, "R's row names"),
        ("trial B A y note\n" + rows("{i} {i} 1 {A} {y} "), BITS, "R's row names"),
        ("k,n\n5,1,200\n7,1,300\n", "k/n ~ 1", "past the 2 named columns"),
        ('arm,k,n\na,600,900\nb,600,900\nGesamt,"1,200","1,800"\n', "k/n ~ 1", "'Gesamt', is the sum"),
        ("age,group,age-group,y\n1,0,1,1\n", "y ~ 1 + age-group", "write `age-group`"),
        ("Run[Block],y\n1,1\n", "y ~ 1 + Run[Block]", r"`Run\[Block\]`"),
        ("id,y\n1.23457E+18,1\n", "y ~ C(id)", "lost its last digits"),
        ('[{"A": 1, "y": 0}]', BITS, "this is JSON"),
        ("<html><table><tr><td>A", BITS, "this is HTML"),
        ("*** Header Start ***\nA: 1\n".encode("utf-16"), BITS, "this is an E-Prime log"),
        (b"%PDF-1.7\n\0\0", BITS, "application/pdf"),
    ],
)
def test_what_is_unclear_or_no_table_is_refused(evidence, content, formula, message):
    with pytest.raises(nlj.InputError, match=message):
        evidence(content, formula)


@pytest.mark.parametrize("label", ["all", "Total", "RT+ASA"])
def test_a_last_level_is_no_total(evidence, label):
    counts = f"dose,k,n,rate\nnone,2,10,0.2\nsome,3,10,0.3\n{label},5,10,0.5\n"
    expected = nlj.evidence("k/n ~ 1", {"k": [5], "n": [10]}).log_evidence
    assert evidence(counts, "k/n ~ 1", by="dose")[label] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["1", "true", "1e5"])
def test_a_name_that_is_no_word_keeps_its_column_text(evidence, name):
    assert evidence(f"{name},y\n" + "007,1\n7,0\n" * 8, "y ~ 1", by=name).index.tolist() == ["007", 7]


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.csv.gz", gzip.compress),
        ("unnamed", bz2.compress),
        ("a.txt.xz", lzma.compress),
        ("a.zip", lambda content: zipped(**{"b/a.csv": content, "__MACOSX/._a.csv": ""})),
    ],
)
def test_compressed_files_and_their_limit(evidence, monkeypatch, name, pack):
    assert evidence(pack(CSV.encode()), name=name) == EXPECTED
    with pytest.raises(nlj.InputError, match=name):
        evidence(pack(CSV.encode())[:-12], name=name)
    monkeypatch.setattr(files, "TABLE_LIMIT", files.TABLE_LIMIT._replace(bytes=2000))
    with pytest.raises(nlj.TooLargeError):
        evidence(pack(CSV.encode() * 100), name=name)


@pytest.mark.parametrize(
    ("name", "message"), [("a.rds", "an R data file"), ("a.edat3", "E-Prime"), ("a.sav", "SPSS"), ("a.zip", "2 files")]
)
def test_other_formats_are_named(evidence, name, message):
    with pytest.raises(nlj.InputError, match=message):
        evidence(zipped(a=CSV, b=CSV), name=name)


@pytest.mark.parametrize(("suffix", "write"), [("dta", pyreadstat.write_dta), ("sav", pyreadstat.write_sav)])
def test_value_labels_or_codes_as_the_formula_names_them(tmp_path, suffix, write):
    frame = pd.DataFrame([(a, 2 - y) for a, y in TRIALS] + [(1, 9)], columns=["A", "y"], dtype="int32")
    labels = {"A": {0: "placebo", 1: "drug"}, "y": {1: "Yes", 2: "No", 9: "Refused"}}
    write(frame, path := str(tmp_path / f"data.{suffix}"), variable_value_labels=labels)
    for formula in (BITS, "y[Yes] ~ 1 + A[drug]", "y[1] ~ 1 + A[1]"):
        for na in (9, "refused"):
            assert nlj.evidence(formula, path, na=na, missing="drop").log_evidence == EXPECTED
    with pytest.raises(nlj.InputError, match="row 17: 'Refused' is not binary"):
        nlj.evidence(BITS, path)


def test_a_hidden_sheet_is_no_rival(tmp_path):
    book = openpyxl.Workbook()
    for sheet, trials in ((book.active, [(1, 1)]), (book.create_sheet("new"), TRIALS)):
        for row in [("A", "y"), *trials]:
            sheet.append(row)
    book.active = 1
    book["Sheet"].sheet_state = "hidden"
    book.save(path := tmp_path / "data.xlsx")
    assert nlj.evidence(BITS, path).log_evidence == EXPECTED
    assert nlj.evidence("y ~ 1", files.File(path, "Sheet")).log_evidence == pytest.approx(np.log(1 / 2))


def test_a_parquet_file_is_as_large_as_its_cells(tmp_path, monkeypatch):
    pd.DataFrame({"y": [1] * 3000}).to_parquet(path := tmp_path / "data.parquet")
    monkeypatch.setattr(files, "TABLE_LIMIT", files.TABLE_LIMIT._replace(bytes=2000))
    assert path.stat().st_size < 2000
    with pytest.raises(nlj.TooLargeError, match="limit for a file"):
        nlj.evidence("y ~ 1", path)


def test_long_ids_and_lists_beside_a_null(tmp_path):
    ids = [1234567890123456789, 1234567890123456790]
    table = pa.table({"id": [*ids, None], "y": [1, 0, 1], "keys": [[1, 2], None, [3, 4]], "about": [{"a": 1}] * 3})
    pyarrow.parquet.write_table(table, tmp_path / "data.parquet")
    for data in (table, tmp_path / "data.parquet", table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert nlj.evidence("y ~ 1", data, by="id", missing="drop").log_evidence.index.tolist() == ids
    with pytest.raises(nlj.InputError, match="lost its last digits"):
        nlj.evidence("y ~ 1", table.to_pandas(), by="id", missing="drop")


@pytest.mark.parametrize(
    ("content", "formula"),
    [
        *((f"{WORDS}drug,{mark}\n", LEVELS) for mark in ("NA", "n/a", "#N/A", "#NV", "#¡VALOR!", "null", "undefined")),
        *((f"{CSV}1,{mark}\n", "y[1] ~ 1 + A") for mark in (".", "?", ".a", "None", "-", "#NULL!")),
        (f"{CSV}1,?\n,word\n", "y[1] ~ 1 + A"),
    ],
    ids=lambda text: text[-12:],
)
def test_a_gap_is_never_absent(evidence, content, formula):
    assert evidence(content, formula, missing="drop") == EXPECTED
    with pytest.raises(nlj.InputError, match=r"row 1[89].* is missing"):
        evidence(content, formula)


def test_a_formula_or_na_decides_what_is_a_gap(evidence):
    assert evidence(WORDS.replace("drug", "NA"), "Q1[Sick] ~ 1 + arm[NA]") == EXPECTED
    assert evidence(WORDS.replace("placebo", "NA") + "drug,skip\n", LEVELS, na="Skip", missing="drop") == EXPECTED
    frame = pd.DataFrame([*TRIALS, (-99, 1), (1, 9.0)], columns=["A", "y"])
    assert nlj.evidence(BITS, frame, na=[-99, "9"], missing="drop").log_evidence == EXPECTED
    circuit = nlj.circuit("y ~ 1 + region[NA]", [0.1, 0.8])
    assert nlj.predict(circuit, {"region": ["NA"]}).probability[0] == pytest.approx(0.82)


@pytest.mark.parametrize(
    "command",
    [
        "compare data.csv y~1",
        "compare data.csv y~1+A --subsets",
        "fit data.csv y~1",
        "learn data.csv",
        "support data.csv",
        "ratings data.csv",
        "predict circuit.json data.csv",
        "represent data.csv --column y",
        "simulate circuit.json data.csv",
        "background data.csv --cause 1",
    ],
)
def test_every_command_takes_na(run, tmp_path, command):
    (tmp_path / "data.csv").write_text("y,A,b,c,d,rating,effect,state\n" + "-99," * 7 + "1\n")
    nlj.save(nlj.circuit(BITS, [0.1, 0.8]), tmp_path / "circuit.json")
    status, _, error = run(*command.split(), "--na", "-99,x")
    assert status == 2
    assert "row 2: '-99' is missing" in error


def test_a_note_lists_what_counts_as_absent(run, tmp_path):
    (tmp_path / "data.csv").write_text("Q1,n\nSick,4\nWell,8\nunsure,1\nunsure,2\n")
    _, out, notes = run("fit", "data.csv", "Q1[Sick] ~ 1", "--count", "n", "--json")
    assert json.loads(out)[0]["weight"] == pytest.approx(4 / 15)
    assert "count as absent: 'Well' (8), 'unsure' (3)." in notes


@pytest.mark.parametrize("row", ["1,yse", "1,99", "1,2", "x,1", "-9,1"])
def test_no_error_advises_making_data_of_a_bad_cell(evidence, row):
    with pytest.raises(nlj.InputError, match=r"row 18.*--na") as error:
        evidence(f"{CSV}{row}\n")
    assert not any(spelling in str(error.value) for spelling in ("[", "C(", "/trials"))


def test_a_decimal_comma_is_no_thousands_separator(tmp_path):
    def with_ratings(*ratings):
        (tmp_path / "data.csv").write_text("a,b,c,d,rating\n" + "".join(f'6,2,0,8,"{x}"\n' for x in ratings))
        return tmp_path / "data.csv"

    assert nlj.support(with_ratings("0,625", "1,625")).rating.tolist() == [0.625, 1.625]
    assert nlj.support(with_ratings("1,625", "2,125")).rating.tolist() == ["1,625", "2,125"]
    with pytest.raises(nlj.InputError, match="'1,625' could have a decimal mark"):
        nlj.ratings(with_ratings("1,625", "2"))


def test_a_spec_is_utf_8(tmp_path):
    (tmp_path / "spec.toml").write_text("replicates = 1", "utf-16")
    with pytest.raises(nlj.InputError, match="must be saved as UTF-8"):
        nlj.sweep(tmp_path / "spec.toml", tmp_path / "out")


def test_the_classifier_keeps_every_cut():
    y = np.arange(200) >= 20
    coded = pd.DataFrame({" B": 1 + y, "B": 0})
    assert nlj.NoisyLogicalClassifier().fit(coded, y).score(coded, y) == 1
    spaced = pd.DataFrame({" B": y})
    assert nlj.NoisyLogicalClassifier().fit(spaced, y).score(spaced, y) == 1
    times, late = 1.7e12 + np.arange(200.0)[:, None] // 2, np.arange(200) >= 100
    assert nlj.NoisyLogicalClassifier().fit(times, late).formula_ == "effect ~ 1 + x0[>1700000000049]"
