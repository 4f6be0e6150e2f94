import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import nlj

CLEAN = "A,B,k,n\n0,0,1,9\n0,1,2,9\n1,0,9,11\n1,1,11,12\n"
FRAME = pd.read_csv(io.StringIO(CLEAN))
EXPECTED = pytest.approx(-22.138926389031617, abs=1e-11)


def log_evidence(data, formula="k/n ~ 1 + A - B", **options):
    return nlj.evidence(formula, data, **options).log_evidence


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", "|").replace("\n", "\r"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n") + ",,,,\n,,,,\n",
        CLEAN.replace("\n", "\n\n  \n").swapcase(),
        "Pilot study, spring 2024\n\n" + CLEAN,
        "Pilot study,,,\nExported,today,,\n,,,\n" + CLEAN,
        "Étude pilote à Genève\n".encode("cp1252") + CLEAN.replace(",", ";").encode(),
        "sep=;\nA;B;k;n\n0,0;0,0;1,0;9,0\n0,0;1,0;2,0;9,0\n1,0;0,0;9,0;11,0\n1,0;1,0;11,0;12,0\n",
        '"A","B","k","n"\n"No","FALSE","1","9"\n"no ","true","2","9"\n"YES","0","9","11"\n"yes","1.0","11","1.2e1"\n',
        "A,B,k,n\nn,F,01,09\nn,T,02,09\ny,F,09,11\nY,T,11,12.000\n",
        FRAME.to_csv(),
    ],
)
def test_files_as_people_save_them(saved, content):
    assert log_evidence(saved(content)) == EXPECTED


def test_one_column(saved):
    assert log_evidence(saved("y\n1\n0\n\n1\n"), "y ~ 1") == pytest.approx(np.log(1 / 12))


def test_parquet_and_other_frames(tmp_path):
    FRAME.set_index("A").to_parquet(tmp_path / "data.parquet")
    frames = [pa.Table.from_pandas(FRAME), FRAME.convert_dtypes(), FRAME.astype("category"), FRAME.astype(object)]
    for data in (tmp_path / "data.parquet", FRAME.to_dict("list"), FRAME.astype(str), *frames):
        assert log_evidence(data) == EXPECTED


def test_workbook_finds_its_sheet_and_refuses_to_guess_between_two(tmp_path, run):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("pilot")
    for row in [["Pilot"], [], list(FRAME), *FRAME.to_numpy().tolist()]:
        sheet.append(row)
    book.save(tmp_path / "one.xlsx")
    assert log_evidence(tmp_path / "one.xlsx") == EXPECTED
    book.copy_worksheet(sheet)["C5"] = 20
    book.save(tmp_path / "two.xlsx")
    assert "--sheet" in run("compare", "two.xlsx", "k/n ~ 1")[2]
    assert "'k', row 5: '20'" in run("compare", "two.xlsx", "k/n ~ 1", "--sheet", "pilot copy")[2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1,0,9", "2.5,0,9"), "column 'A', row 4: '2.5' is not binary"),
        (CLEAN.replace("1,0,9", "yse,0,9"), "column 'A', row 4: 'yse' is not binary"),
        ("Title\n\n" + CLEAN.replace("\n1,0,9", "\n\n,0,9"), "column 'A', row 7: the value is missing"),
        (CLEAN.replace("1,0,9", "NA,0,9"), "column 'A', row 4: 'NA' is missing"),
        (CLEAN.replace("9,11", "14,11"), "column 'k', row 4: '14' is more events than the 11 trials in 'n'"),
        (CLEAN.replace("9,11", "0.8,11"), "'0.8' is not a count"),
        (CLEAN.replace(",", ";").replace("9;11", "9;1.000"), "'1.000' could have a decimal mark or a thousands"),
        (CLEAN.replace("9,11", "9,1,100"), "row 4 has the value '100' past the 4 named columns"),
        (CLEAN + "Total,,23,41\n", "row 6, 'Total', is the sum"),
        (CLEAN.replace("B", "A"), "both called 'A'"),
        ("A,B,k,n\n", "no rows"),
        ("", "empty"),
        (bytes(range(256)) * 4, "not text"),
    ],
)
def test_bad_files_name_the_cause(saved, content, message):
    with pytest.raises(nlj.InputError, match=message):
        log_evidence(saved(content))


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_damaged_and_absent_files(saved, tmp_path, name):
    for path in (tmp_path / "absent" / name, saved(CLEAN, name), tmp_path):
        with pytest.raises(nlj.InputError, match=path.name):
            log_evidence(path)


def test_thousands_between_commas(saved):
    assert log_evidence(saved('k,n\n0,"1,000"\n'), "k/n ~ 1") == pytest.approx(-np.log(1001))


def test_dropped_rows_are_counted_and_the_same_for_every_model(saved, caplog):
    result = nlj.compare(["k/n ~ 1", "k/n ~ 1 + A - B"], saved(CLEAN + "\n1,,5,5\n,1,5,5\n"), missing="drop")
    assert result.log_evidence.tolist() == [pytest.approx(-29.769760623947644), EXPECTED]
    assert "Dropped 2 of 6 rows" in caplog.text


def test_labels_keep_their_meaning(saved):
    def groups(*labels, **options):
        path = saved("site,y\n" + "".join(f"{label},1\n" for label in labels))
        return log_evidence(path, "y ~ 1", by="site", **options).index.tolist()

    assert groups("NA", "EU", "None", "NA", na="") == ["NA", "EU", "None"]
    assert groups("Paris", " paris", "PARIS", "Rome") == ["Paris", "Rome"]
    assert groups("Talo 👨\u200d💻 ✅", "Genève") == ["Talo 👨\u200d💻 ✅", "Genève"]
    assert groups("green", "Green.", "\uff47reen", "red") == ["green", "red"]
    assert groups("2", "2.0", "10") == [2, 10]
    assert groups("007", "07", "7") == ["007", "07", 7]
    assert groups(2**60, 2**60 + 1) == [2**60, 2**60 + 1]
    with pytest.raises(nlj.InputError, match="'Aa' differs from 'AA' in letter case alone"):
        groups("AA", "Aa", "aa")


def test_effect_coded_otherwise_is_refused_until_its_level_is_named():
    data = {"y": [1, 2, 2]}
    with pytest.raises(nlj.InputError, match=r"y\[2\] ~"):
        log_evidence(data, "y ~ 1")
    assert log_evidence(data, "y[2] ~ 1", prior="beta(2,1)") == pytest.approx(np.log(1 / 3 * 2 / 4 * 3 / 5))


@pytest.mark.parametrize(
    ("separator", "cells", "over"),
    [
        (",", ['"45,000"', "900", '"1,200,000"'], [1, 0, 1]),
        ("\t", ["45,000", "2,5", "1200,5"], [0, 0, 1]),
        (";", ["45,000", "900", "1200"], [0, 0, 1]),
        (";", ["45.000", "0.125", "1200"], [0, 0, 1]),
        ("\t", ["45.000", "900", "1200"], [0, 0, 1]),
        ("\t", ["45,000", "900", "1,200,000"], None),
        (";", ["45.000", "900", "1200"], None),
    ],
)
def test_a_threshold_never_guesses_at_thousands(saved, separator, cells, over):
    path = saved(f"income{separator}A\n" + "".join(f"{cell}{separator}1\n" for cell in cells))
    model = nlj.circuit("y ~ income[>1000]", [1])
    if over:
        assert nlj.predict(model, path).probability.tolist() == over
        return
    with pytest.raises(nlj.InputError, match=f"row 2: '{cells[0]}' could have a decimal mark or a thousands"):
        nlj.predict(model, path)
    assert nlj.predict(nlj.circuit("y ~ A", [1]), path).income.tolist() == cells


def test_single_precision_meets_thresholds_as_it_prints(tmp_path):
    frame = pd.DataFrame({"x": np.array([0.1, 0.7, 0.10001, 1 / 3, np.nan, 0], np.float32)})
    frame.to_parquet(tmp_path / "x.parquet")
    frame.to_stata(tmp_path / "x.dta")
    model = nlj.circuit("y ~ x[>0.1]:x[<0.7]", [1])
    for data in (frame, frame.astype("Float32"), tmp_path / "x.parquet", tmp_path / "x.dta"):
        assert nlj.predict(model, data).probability.tolist() == [0, 0, 1, 1, 0, 0]


def test_a_guessed_encoding_is_named(saved, caplog):
    text = "Étude pilote à Genève\n" + CLEAN
    assert log_evidence(saved(text)) == log_evidence(saved(CLEAN)) == EXPECTED
    assert not caplog.text
    assert log_evidence(saved(text.encode("cp1252"))) == EXPECTED
    assert "not UTF-8, and is taken for " in caplog.text


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman", "cp437", "cp850"])
@pytest.mark.parametrize("word", ["Genève", "café", "größe"])
def test_misread_letters_never_change_a_number(saved, encoding, word):
    as_level = nlj.circuit(f"y ~ site[{word}]", [0.8]), "site,A\n" + f"{word},1\nRome,0\n" * 30
    as_name = nlj.network(f"{word} ~ 1{{0.5}}; A ~ 1{{0.5}}; y ~ {word}{{0.8}}"), f"{word},A\n" + "1,1\n0,0\n" * 30
    for model, text in (as_level, as_name):
        try:
            found = nlj.predict(model, saved(text.encode(encoding))).iloc[:2, -1].tolist()
        except nlj.InputError as error:
            found = str(error)
        assert found == pytest.approx([0.8, 0]) or "save it as UTF-8" in found


def test_a_tilde_that_is_no_home_folder():
    with pytest.raises(nlj.InputError, match="cannot read"):
        log_evidence("~$data.xlsx")
