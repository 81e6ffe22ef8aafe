import csv
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdet
from jaxdet.symbols.artwork import SYMBOLS, format_code
from jaxdet.symbols.registry.codes import CLEAREST, generate_codes
from jaxdet.symbols.registry.register import Register, parse_code


@pytest.fixture
def assign(tmp_path):
    def run(text, **options):
        (tmp_path / "workers.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        jaxdet.assign_symbols(tmp_path / "workers.csv", out=tmp_path / "register.csv", **options)
        return Register.read(tmp_path / "register.csv").entries

    return run


def create_workers(count):
    return "name\n" + "".join(f"worker {index}\n" for index in range(count))


def test_196_codes_differ_in_two_positions_and_none_is_another_reversed(assign):
    codes = [entry.code for entry in assign(create_workers(196))]
    for first, second in itertools.combinations(codes, 2):
        assert np.not_equal(first, second).sum() >= 2
        assert first != second[::-1]
    assert {SYMBOLS[symbol] for code in codes[:49] for symbol in code} == set(CLEAREST)


def test_more_workers_require_a_fourth_sticker_or_a_smaller_distance(assign, tmp_path):
    first = assign(create_workers(196))
    with pytest.raises(jaxdet.JaxdetError, match=r"--stickers 4 or --unprotected"):
        assign(create_workers(197))
    entries = assign(create_workers(300), stickers=4)
    assert entries[:196] == first
    short = {code for entry in first for code in (entry.code, entry.code[::-1])}
    for entry in entries[196:]:
        assert len(entry.code) == 4
        assert not short & set(itertools.combinations(entry.code, 3))
    assert len(set(generate_codes((), 3, protected=False))) == 2744


def test_codes_are_stable_and_a_retired_code_is_reserved_for_its_worker(assign):
    a, b, c = assign("name\nA\nB\nC\n")
    later = assign("name\nD\nC\na\n")
    assert [e.code for e in later[:3]] == [a.code, b.code, c.code]
    assert later[3].code != b.code
    assert [e.left for e in later] == [False, True, False, False]
    assert assign("name\nB\n")[1] == b


def test_workers_with_the_same_name(assign):
    first, second = assign("name\nA\nA\n")
    assert first.code != second.code
    assert assign("name\nA\n") == (first, second)
    with pytest.raises(jaxdet.JaxdetError, match="line 2: cannot tell which 'A'"):
        assign("name,id\nA,1\nA,2\n")


def test_ids_match_across_a_rename_and_stripped_leading_zeros(assign):
    first, second = assign("Name;Employee ID\nA;007\nA;008\n")
    after = assign("name,id\nA,9\nB,8\n")
    assert [(e.name, e.left) for e in after] == [("A", True), ("B", False), ("A", False)]
    assert [e.code for e in after[:2]] == [first.code, second.code]


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffName,Firm\r\n"Å, b",x\r\n,\r\n =1+1 ,y',
        "sep=;\nfirm;Full Name\nx;A\u030a,\xa0 b\ny;=1+1\n",
        '\n\n"name"\t"firm"\n"Å, b"\tx\n=1+1\n',
        'Crew list,\n,\nFirst name,Surname\n"Å,",b\n=1+1,\n',
    ],
)
def test_spreadsheet_export_variants_parse_identically(assign, tmp_path, text):
    assert (
        [entry.name for entry in assign(text)] == ["Å, b", "=1+1"] == [e.name for e in assign(text)]
    )
    assert list(csv.DictReader((tmp_path / "register.csv").open()))[1]["name"] == "'=1+1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A\nB\n", "line 1: .*headings"),
        ("name\nA\nB, c\n", "line 3: more cells"),
        ('name\nA\n"B\nC\n', "line 3: not valid CSV"),
        ("name,id\nA,1\nB,01\n", "line 3: .*line 2"),
        ("name,id\n,1\n", "line 2: .*no name"),
        ("name\né\n".encode("cp1252"), "line 2: not UTF-8"),
        ("name,code\nA,x x x\nB,X X X\n", "line 3: 'x x x' was already given on line 2"),
        ("name,code\nA,x x x\nB,x stra x\n", "line 3: .*is it 'star'"),
    ],
)
def test_errors_report_their_line_number(assign, tmp_path, text, message):
    with pytest.raises(jaxdet.JaxdetError, match=message):
        assign(text)
    assert not (tmp_path / "register.csv").exists()


def test_a_manually_written_register_is_kept_and_its_similar_codes_reported(tmp_path, capsys):
    path = tmp_path / "register.csv"
    path.write_text('name,code,Firm\nA,star circle x,f\nB,"Star, Circle, Square-Empty",g\nC,,h\n')
    a, b, c = jaxdet.assign_symbols(path, out=path).entries
    assert (format_code(a.code), format_code(b.code)) == (
        "star circle x",
        "star circle square_empty",
    )
    assert min(np.not_equal(c.code, other.code).sum() for other in (a, b)) >= 2
    assert "A and B differ in one sticker" in capsys.readouterr().err
    assert [row["Firm"] for row in csv.DictReader(path.open())] == ["f", "g", "h"]


def test_a_list_of_names_is_never_overwritten(tmp_path):
    (path := tmp_path / "workers.csv").write_text("name,firm\nA,f\n")
    with pytest.raises(jaxdet.JaxdetError, match="would be overwritten"):
        jaxdet.assign_symbols(path, out=path)


@given(st.lists(st.integers(0, 13), min_size=3, max_size=4), st.sampled_from(["_", " ", "-"]))
def test_a_formatted_code_parses(code, separator):
    assert parse_code(format_code(code).replace("_", separator).upper()) == tuple(code)


def number_rows(names):
    return "id,name\n" + "".join(f"{row},{name}\n" for row, name in enumerate(names, start=1))


@pytest.mark.parametrize("edited", ["BC", "AC", "XABC", "ABXC", "BAC", "ACX"])
def test_row_numbers_as_ids_never_reassign_a_code(assign, tmp_path, edited):
    assign(number_rows("ABC"))
    stored = (tmp_path / "register.csv").read_bytes()
    with pytest.raises(jaxdet.JaxdetError, match=r"(?s)another worker.*line \d: '.' has the id"):
        assign(number_rows(edited))
    assert (tmp_path / "register.csv").read_bytes() == stored


def test_a_rename_is_logged(assign, capsys):
    assign(number_rows("ABC"))
    assign(number_rows("ABX"))
    assert "'C' is now 'X'" in capsys.readouterr().err


def test_statuses_joined_headings_totals_and_repeated_headers(assign):
    header = "Crew list,,,\nEmployeeID,LastName,FIRSTNAME,Status\n"
    rows = f"{header}7,One,A,Active\n{header}8,Two,B,{{}}\n9,Three,C,Terminated\nTotal,,3,\n"
    first, second = assign(rows.format("active"))
    assert [(entry.name, entry.id) for entry in (first, second)] == [("A One", "7"), ("B Two", "8")]
    after = assign(rows.format("Left"))
    assert [(entry.code, entry.left) for entry in after] == [
        (first.code, False),
        (second.code, True),
    ]


@pytest.mark.parametrize("row", ["Total,2", "TOTAL: 2,", "Grand total,", "2 workers,", ",Total"])
def test_a_total_is_not_a_worker(assign, row):
    entries = assign(f"name,firm\nA,Total\nTotally B,f\n{row}\n")
    assert [entry.name for entry in entries] == ["A", "Totally B"]
