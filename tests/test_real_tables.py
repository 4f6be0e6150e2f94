"""Tables as people really have them: units, spellings, odd types, merged cells, weights and stray quotes."""

import struct
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

import nlj
from nlj.util.values import as_doubles

Y = [1, 1, 1, 0, 1, 0, 0, 0]
"""With the cause on in the first four rows, the background is 1/4 and the cause's weight 2/3."""
WEIGHTS = pytest.approx([1 / 4, 2 / 3])
COUNTED = pd.DataFrame({"A": [1, 1, 0, 0], "y": [1, 0, 1, 0], "freq": [3, 1, 1, 3]})


def table(on, off):
    """`on` and `off` list the spellings of each half of the column x."""
    return pd.DataFrame({"x": [*(on * 4)[:4], *(off * 4)[:4]], "y": Y})


def weights(formula, data, **options):
    return nlj.fit(formula, data, **options).weights.tolist()


def each_source(frame, folder):
    yield frame
    for name, separator in (("commas.csv", ","), ("tabs.tsv", "\t"), ("semicolons.csv", ";")):
        frame.to_csv(folder / name, sep=separator, index=False)
        yield folder / name


@pytest.mark.parametrize(
    ("on", "off", "cut"),
    [
        (["15.2%", "19 %"], ["14.9%", "0"], 15),
        (["15,25 %"], ["-3,5 %", "−1 %"], 15),
        (["$1,520.00", "$2,400"], ["$980.50", "-$1,700.00", "($1,600.00)"], 1500),
        (["$45,000"], ["$900", "$1,200"], 1500),
        (["1.520,00 €", "2.400 €"], ["980,50 €"], 1500),
        (["£1520"], ["£-3"], 1500),
        (["USD 1 520.25"], ["USD 20"], 1500),
        (["36 months", " 60 Months"], ["1 month", "12months"], 15),
        (["37.5°C"], ["36.9°C"], 37),
        (["31 kg/m2"], ["22.5 kg/m2"], 30),
        (["1e-3 mol/L"], ["2e-5 mol/L"], 1e-4),
        (["1,520.00", "2,400"], ["980.5"], 1500),
    ],
)
def test_numbers_that_carry_one_unit_are_numbers(on, off, cut, tmp_path):
    for source in each_source(table(on, off), tmp_path):
        assert weights(f"y ~ 1 + x[>{cut}]", source) == WEIGHTS


@pytest.mark.parametrize(
    ("on", "off", "message"),
    [
        (["2 years"], ["6 months"], "'6 months' has another unit than '2 years'"),
        (["$20"], ["€10"], "'€10' has another unit than '\\$20'"),
        (["20 ms"], ["10 m"], "another unit"),
        (["20%"], ["0.1"], "'20%' is not a plain number, as '0.1' is"),
        (["20 kg"], ["<5 kg"], "is not a number"),
        (["20-30 kg"], ["5-10 kg"], "is not a number"),
        (["1,520 kg"], ["12 kg"], "decimal mark or a thousands separator"),
    ],
)
def test_mixed_units_are_refused_by_name(on, off, message):
    with pytest.raises(nlj.InputError, match=message):
        nlj.fit("y ~ 1 + x[>15]", table(on, off))


def test_a_unit_leaves_levels_gaps_and_probabilities_as_they_are():
    data = table(["36 months"], ["12 months"])
    assert weights("y ~ 1 + x[36 months]", data) == WEIGHTS
    for gap in (None, "NA", "?", ""):
        assert weights("y ~ 1 + x[>15]", table(["36 months"], ["12 months", gap])) == WEIGHTS
    with pytest.raises(nlj.InputError, match=r"'0.5%' is not a weight from 0 to 1"):
        nlj.network(pd.DataFrame({"cause": ["1"], "effect": ["a"], "weight": ["0.5%"]}))


@pytest.mark.parametrize("pair", ["Present/absent", "POSITIVE/Negative", "pos/neg"])
def test_words_for_presence_are_binary(pair):
    on, off = pair.split("/")
    data = table([on, on.lower()], [off])
    assert weights("y ~ 1 + x", data.assign(y=np.where(Y, on, off))) == WEIGHTS
    assert weights(f"y ~ 1 + x[{on}]", data) == WEIGHTS


def test_phrases_that_differ_in_capitals_are_one_level_and_codes_are_not():
    for spellings in (["Theft of Goods", "Theft Of Goods", "THEFT of goods"], ["Vitamin D", "vitamin d"]):
        assert weights(f"y ~ 1 + x[{spellings[0]}]", table(spellings, ["other"])) == WEIGHTS
    for codes in (["AA", "Aa"], ["genotype AA", "genotype Aa"], ["AaBb", "AABB"]):
        with pytest.raises(nlj.InputError, match="letter case alone"):
            nlj.fit("y ~ x", table(codes, ["other"]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_narrow_float_is_the_number_that_it_prints_as(dtype):
    rng = np.random.default_rng(0)
    numbers = rng.integers(0, 256, 40_000, np.uint8).view(dtype)
    numbers = np.r_[numbers[np.isfinite(numbers)], (rng.integers(1, 10**7, 5000) / 10**4).astype(dtype)]
    assert as_doubles(numbers).tolist() == [float(str(number)) for number in numbers]


@pytest.mark.parametrize("cut", ["0.1", "1234.567"])
@pytest.mark.parametrize("na", [None, 99])
def test_no_float_crosses_its_own_threshold(cut, na):
    plain = table([2000.0], [float(cut)]).astype({"x": "float32"})
    kinds = ["Float32", "category", "float32[pyarrow]", pd.SparseDtype("float32"), ">f4"]
    arrow = pa.table({"x": pa.array(plain.x).dictionary_encode(), "y": Y})
    wrapped = arrow.to_pandas(types_mapper=pd.ArrowDtype)
    for data in (plain, arrow, wrapped, *(plain.astype({"x": kind}) for kind in kinds)):
        assert weights(f"y ~ 1 + x[>{cut}]", data, na=na) == WEIGHTS
        assert weights(f"y ~ 1 + x[>={cut}]", data, na=na, prior="beta(2,2)")[0] == pytest.approx(0.36, abs=0.1)


def test_counts_of_any_type(tmp_path):
    decimals = pa.array([Decimal(f"{count}.000") for count in COUNTED.freq], pa.decimal128(10, 3))
    arrow = pa.table({"A": COUNTED.A, "y": COUNTED.y, "freq": decimals})
    arrow.to_pandas().to_parquet(tmp_path / "x.parquet")
    with_a_gap = pd.concat([COUNTED, pd.DataFrame({"A": [np.nan], "y": [1], "freq": [1]})]).astype({"y": ">i4"})
    for data in (
        tmp_path / "x.parquet",
        arrow.to_pandas(types_mapper=pd.ArrowDtype),
        COUNTED.astype(">i8"),
        with_a_gap,
    ):
        assert weights("y ~ 1 + A", data, count="freq", missing="drop") == WEIGHTS


def test_merged_cells_hold_their_value(tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", None], ["x", "y"], *zip([1, None, None, None, 0, None, None, None], Y, strict=True)]:
        book.active.append(row)
    for area in ("A1:B1", "A3:A6", "A7:A10"):
        book.active.merge_cells(area)
    book.save(tmp_path / "x.xlsx")

    def cell(value, span=""):
        return f'<table:table-cell office:value-type="float" office:value="{value}" {span}/>'

    names = "".join(
        f'<table:table-cell office:value-type="string"><text:p>{x}</text:p></table:table-cell>' for x in "xy"
    )
    firsts = {0: cell(1, 'table:number-rows-spanned="4"'), 4: cell(0, 'table:number-rows-spanned="4"')}
    rows = [names, *(firsts.get(row, "<table:covered-table-cell/>") + cell(y) for row, y in enumerate(Y))]
    spaces = " ".join(f'xmlns:{x}="urn:oasis:names:tc:opendocument:xmlns:{x}:1.0"' for x in ("office", "table", "text"))
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "x.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="s">{body}'
            "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    for name in ("x.xlsx", "x.ods"):
        assert weights("y ~ 1 + x", tmp_path / name) == WEIGHTS
        assert nlj.network("x ~ 1{0.2}; y ~ 1{0.5}").query(tmp_path / name).x.tolist() == [1] * 4 + [0] * 4


def weighted_sav(path, frame):
    """pyreadstat cannot write WEIGHT BY. A text of 20 bytes comes first, and takes three of the file's records."""
    frame = frame.assign(note="a" * 20)[["note", *frame.columns]]
    pyreadstat.write_sav(frame, path, column_labels={"note": "A label"}, missing_ranges={"y": [9]})
    content = bytearray(path.read_bytes())
    struct.pack_into("<i", content, 76, 3 + frame.columns.get_loc("freq"))
    path.write_bytes(content)
    return path


def test_spss_case_weights_count(tmp_path, briefly):
    path = weighted_sav(tmp_path / "x.sav", COUNTED)
    for options in ({}, {"count": "freq"}, {"drop": "freq"}):
        assert weights("y ~ 1 + A", path, **options) == WEIGHTS
    assert weights("y ~ 1 + .", path, drop="note") == WEIGHTS
    assert nlj.graphs(path, ["A", "y"]).edges.equals(nlj.graphs(COUNTED, ["A", "y"], count="freq").edges)
    assert nlj.learn(weighted_sav(path, COUNTED.assign(freq=COUNTED.freq * 50))).formula == "y ~ 1 + A"
    assert weights("y/freq ~ 1 + A", weighted_sav(path, pd.DataFrame({"A": [1, 0], "y": [3, 1], "freq": 4}))) == WEIGHTS
    with pytest.raises(nlj.InputError, match=r"1\.5 is this case's weight"):
        nlj.fit("y ~ 1 + A", weighted_sav(path, COUNTED.assign(freq=1.5)))
    assert weights("y ~ 1", path, drop="freq") == pytest.approx([0.5])


def test_spss_case_weights_count_in_ratings(tmp_path):
    rated = pd.DataFrame(
        {"a": [6, 6, 4, 8], "b": [2, 2, 4, 0], "c": 2, "d": 6, "y": [60, 80, 30, 95], "freq": [3, 1, 2, 2]}
    )
    found = nlj.ratings(weighted_sav(tmp_path / "x.sav", rated), rating="y", priors=[])
    repeated = nlj.ratings(rated.loc[rated.index.repeat(rated.freq)], rating="y", priors=[])
    assert found.scores.r.tolist() == pytest.approx(repeated.scores.r.tolist(), nan_ok=True)


def test_case_weights_of_a_portable_file(tmp_path):
    pyreadstat.write_por(COUNTED, path := tmp_path / "x.por")
    text = path.read_bytes().replace(b"\r\n", b"").replace(b"/70/1/A", b"/64/FREQ70/1/A", 1)
    path.write_bytes(b"".join(text[at : at + 80].ljust(80, b"Z") + b"\r\n" for at in range(0, len(text), 80)))
    assert weights("y ~ 1 + A", path) == WEIGHTS


def test_value_labels_have_one_reading(tmp_path):
    data = table([2], [1]).assign(X=1)
    labels = {"x": {1: "10", 2: "50"}, "X": {1: "90", 2: "0"}}
    pyreadstat.write_dta(data, tmp_path / "x.dta", variable_value_labels=labels)
    for term in ("x[50]", "x[2]", "x[>20]"):
        assert weights(f"y ~ 1 + {term}", tmp_path / "x.dta") == WEIGHTS


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_a_stray_quote_never_swallows_rows(tmp_path, separator):
    def fitted(notes):
        rows = [f"{notes.get(row, 'ok')},{int(row < 4)},{y}" for row, y in enumerate(Y)]
        (tmp_path / "x.txt").write_text("\n".join(["note,x,y", *rows]).replace(",", separator))
        return weights("y ~ 1 + x", tmp_path / "x.txt")

    for notes in ({1: '"hm', 5: 'he said"'}, {1: '"hm', 2: '5" nail'}, {1: '"hm'}):
        with pytest.raises(nlj.InputError, match="row 3 opens a quote"):
            fitted(notes)
    assert fitted({1: '"two\nlines, and\nthree"', 2: 'a 5" nail', 3: '"say ""hi"""'}) == WEIGHTS


@pytest.mark.parametrize(
    ("on", "off", "term"),
    [(["café"], ["thé"], "x[café]"), (["drug", "drug\xa0"], ["placebo"], "x[drug]"), (["£20"], ["£10"], "x[>15]")],
)
def test_a_windows_file(tmp_path, on, off, term):
    pd.concat([table(on, off)] * 20).to_csv(tmp_path / "x.csv", index=False, encoding="cp1252")
    assert weights(f"y ~ 1 + {term}", tmp_path / "x.csv") == WEIGHTS


def test_a_space_that_is_read_as_a_letter_is_refused(tmp_path):
    table(["drug", "drug\xa0"], ["placebo"]).to_csv(tmp_path / "x.csv", index=False, encoding="mac-roman")
    with pytest.raises(nlj.InputError, match=r"nearly 'drug'.*save it as UTF-8"):
        nlj.fit("y ~ 1 + x[drug]", tmp_path / "x.csv")


def test_control_characters_in_a_text(tmp_path):
    text = table([1], [0]).assign(key="\x1b").to_csv(index=False) + "\x1a"
    (tmp_path / "x.csv").write_text(text)
    assert weights("y ~ 1 + x", tmp_path / "x.csv") == WEIGHTS


def test_rows_that_may_start_with_rs_names_are_refused(tmp_path):
    rows = [f"{name}\t{int(row < 4)}\t" for row, name in enumerate("abcdefgh")]
    (tmp_path / "x.tsv").write_text("\n".join(["x\ty", *rows]))
    with pytest.raises(nlj.InputError, match="R's row names"):
        nlj.fit("y ~ 1", tmp_path / "x.tsv")


@pytest.mark.parametrize("cells", [("['B']", "[]"), (["B"], []), ('c("B")', "observational"), ("do(B)", "Observed")])
def test_lists_of_the_variables_that_were_set(cells):
    data = pd.DataFrame({"A": 1, "B": [1, 1, 1, 0], "set": [cells[0], cells[0], cells[1], cells[1]]})
    assert nlj.fit("A ~ 1; B ~ A", data, do="set").weights["B ~ A"] == pytest.approx(0.5)


def test_a_case_with_nothing_observed_gets_the_priors(tmp_path):
    net = nlj.network("a ~ 1{0.2}; b ~ a{1}")
    for text, wanted in {",\n": {2: 0.2}, ",1\n\n,\n,0\n,\n\n": {2: 1, 4: 0.2, 5: 0, 6: 0.2}}.items():
        (tmp_path / "x.csv").write_text("a,b\n" + text)
        assert net.query(tmp_path / "x.csv").a.to_dict() == pytest.approx(wanted)
    (tmp_path / "x.csv").write_text("name,b\nann,1\nbob,\n,\n,\n")
    assert net.query(tmp_path / "x.csv").a.to_dict() == pytest.approx({2: 1, 3: 0.2})


def test_a_finding_headed_in_words_is_not_left_out():
    net = nlj.network("a ~ 1{0.2}; b ~ a{1}; sore_throat ~ a{0.5}")
    with pytest.raises(nlj.InputError, match="did you mean 'sore_throat'"):
        net.query(pd.DataFrame({"b": [1], "Sore throat": [1]}))


LINKS = pd.DataFrame({"cause": ["p", "1", "1", "1", "a"], "effect": [*"epaee"], "weight": [0.8, 0.5, 0.5, 0.1, 0.6]})


@pytest.mark.parametrize("ends", [("From", "To"), ("source", "target"), ("parent", "child")])
@pytest.mark.parametrize(
    ("name", "preventive", "generative"),
    [
        ("sign", "-", "+"),
        ("Gate", "and-not", "or"),
        ("polarity", -1, 1),
        ("type", "inhibits", "activates"),
        ("sign", "-", ""),
    ],
)
def test_links_with_other_headers_and_signs(ends, name, preventive, generative, tmp_path):
    links = LINKS.set_axis([*ends, "weight"], axis=1).assign(**{name: [preventive, *[generative] * 4], "note": "-"})
    for source in each_source(links, tmp_path):
        net = nlj.network(source)
        assert net.query(ask="e").item() == pytest.approx((1 - 0.9 * 0.7) * (1 - 0.4))
    assert str(nlj.network(net.links())) == str(net)


def test_signs_that_cannot_be_read_are_refused():
    for signs, message in [("?++++", "is no sign"), ("-++--", "every link to e is preventive")]:
        with pytest.raises(nlj.InputError, match=message):
            nlj.network(LINKS.assign(sign=list(signs)))
    with pytest.raises(nlj.InputError, match="'binds' is no sign"):
        nlj.network(LINKS.assign(kind=["inhibits", *["binds"] * 4]))


def test_learn_cuts_numbers_that_carry_units(briefly):
    rate = np.random.default_rng(0).integers(500, 2500, 300) / 100
    data = pd.DataFrame({"rate": [f"{x}%" for x in rate], "y": rate > 15})
    learned = nlj.learn(data)
    assert learned.formula == "y ~ 1 + rate[>15]"
    assert learned.predict({"rate": ["14%", "16.5%"]}).round().tolist() == [0, 1]


def test_learn_names_the_columns_that_it_cannot_use(briefly, caplog):
    rng = np.random.default_rng(0)
    cause = rng.random(400) < 0.5
    data = pd.DataFrame({"A": cause, "y": rng.random(400) < np.where(cause, 0.8, 0.1)}).sort_values("y")
    numbers = rng.integers(6, 90, 400)
    odd = {
        "n": (np.arange(400) + 1001, "serial number"),
        "PatientID": (np.arange(400) * 37, "serial number"),
        "visit": (pd.Timestamp("2020-01-01") + pd.to_timedelta(numbers, "D"), "dates"),
        "born": ([f"{1 + x % 28}/{1 + x % 12}/19{x:02}" for x in numbers], "dates"),
        "crp": (np.where(numbers < 9, "<6", numbers.astype(str)), "'<6' is not a number"),
        "term": ([f"{x} {'days' if x % 2 else 'weeks'}" for x in numbers % 3], None),
        "name": ([f"p{row}" for row in range(400)], "no value recurs"),
        "gene": (rng.choice(["AA", "Aa", "aa"], 400), "letter case"),
        "site": ("Rome", "the same in every row"),
    }
    assert nlj.learn(data.assign(**{name: cells for name, (cells, _) in odd.items()})).formula == "y ~ 1 + A"
    for name, (_, reason) in odd.items():
        notes = [note for note in caplog.messages if note.startswith(f"Left out the column {name!r}")]
        assert [reason in note for note in notes] == [True] * bool(reason)


def test_doses_with_counts_are_no_serial_number(briefly):
    doses = pd.DataFrame({"dose": range(1, 21), "k": [2] * 10 + [18] * 10, "n": 20})
    assert nlj.learn(doses, "k/n").formula == "k/n ~ 1 + dose[>10]"
