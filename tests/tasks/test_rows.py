import csv
import gzip
import io
import json
import random

import pytest

from jaxgeom import JaxgeomError
from jaxgeom.tasks.rows import read_rows

COLUMNS = ["id", "prompt", "answer"]
ROWS = [
    ["1", 'Which café, "Zoë\'s"; or\tnot?', "007"],
    ["2", "Two\nlines, \u2028 😀", "NA"],
    ["3", "a; b; c; d; e", "None"],
    ["4", "=1+1", "1.50"],
]
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def delimited(header=COLUMNS, rows=ROWS, **options):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **options).writerows([header, *rows])
    return text.getvalue()


def read(tmp_path, name, content, optional=("id", "answer")):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_rows(tmp_path / name, ["prompt"], optional)


def cells(table):
    return [[row.get(column) for column in COLUMNS] for row in table.rows]


SAVED = {
    "clean.csv": delimited(),
    "clean.tsv": delimited(delimiter="\t"),
    "clean.jsonl": JSONL,
    "array.json": json.dumps(RECORDS, indent=2),
    "lines.json": JSONL,
    "bom.csv": delimited().encode("utf-8-sig"),
    "bom.jsonl": JSONL.encode("utf-8-sig"),
    "utf16.tsv": delimited(delimiter="\t").encode("utf-16"),
    "crlf.csv": delimited().replace("\n", "\r\n"),
    "crlf.jsonl": JSONL.replace("\n", "\r\n\r\n"),
    "semicolons.csv": delimited(delimiter=";"),
    "quoted.csv": delimited(delimiter=";", quoting=csv.QUOTE_ALL),
    "case.csv": delimited(["ID", "Prompt ", "ANSWER"]),
    "case.jsonl": JSONL.replace('"prompt"', '"Prompt"'),
    "order.csv": delimited(COLUMNS[::-1], [row[::-1] for row in ROWS]),
    "trailing.csv": delimited([*COLUMNS, ""], [[*row, ""] for row in ROWS]),
    "comma-in-name.csv": delimited([*COLUMNS, "notes, if any"], delimiter=";"),
    "comma-in-name.tsv": delimited([*COLUMNS, "notes (a, b)"], delimiter="\t"),
    "wrapped-name.csv": delimited([*COLUMNS, "notes\n(optional)", "by"]),
    "unnamed-column.csv": delimited([*COLUMNS, ""], [[*row, "a note"] for row in ROWS]),
    "unicode.txt": delimited(delimiter="\t").replace("\n", "\r\n").encode("utf-16"),
    "commas.txt": delimited(),
    "UPPER.CSV.GZ": gzip.compress(delimited().encode()),
    "zipped.jsonl.gz": gzip.compress(JSONL.encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_clean_rows(tmp_path, name):
    table = read(tmp_path, name, SAVED[name])
    assert (cells(table), table.skipped) == (ROWS, 0)


def test_parquet_plain_and_gzipped(tmp_path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), tmp_path / "written")
    content = (tmp_path / "written").read_bytes()
    assert cells(read(tmp_path, "rows.parquet", content)) == ROWS
    assert cells(read(tmp_path, "rows.parquet.gz", gzip.compress(content))) == ROWS


def test_titles_and_blank_rows_are_left_out_and_counted(tmp_path):
    table = read(tmp_path, "a.csv", "My prompt list, May\n\n" + delimited(delimiter=";") + "\n;;\n")
    assert (cells(table), table.skipped) == (ROWS, 4)


def test_json_numbers_keep_their_spelling(tmp_path):
    table = read(tmp_path, "a.jsonl", '{"id": 7, "prompt": "x", "answer": 1.50}')
    assert cells(table) == [["7", "x", "1.50"]]


def test_a_single_column_is_not_split_and_may_hold_a_whole_opinion(tmp_path):
    long = "word; " * 50_000
    table = read(tmp_path, "a.csv", f'prompt\n{long}\n"a, b"\n')
    assert [row.text("prompt") for row in table.rows] == [long, "a, b"]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_a_single_column_has_no_separator(tmp_path, name):
    table = read(tmp_path, name, "Prompt\nName a café, any café.\na;b\tc\n")
    assert [row.text("prompt") for row in table.rows] == ["Name a café, any café.", "a;b\tc"]


def test_a_title_or_a_cell_that_is_a_columns_name_is_no_header(tmp_path):
    table = read(tmp_path, "a.csv", "Prompt\n\nid,prompt,answer\n1,x,prompt\n2,y\n")
    assert (cells(table), table.skipped) == ([["1", "x", "prompt"], ["2", "y", None]], 2)


@pytest.mark.parametrize("columns", [["prompt"], ["prompt", "answer"]])
@pytest.mark.parametrize(
    "text", ["```x = 1``` sets what?", "~~~", "--|--", "```sh\nls\n```", "Prompt\nSay it twice."]
)
def test_a_first_row_may_look_like_markdown_or_a_header(tmp_path, columns, text):
    rows = [[text, "1"][: len(columns)], ["y", "2"][: len(columns)]]
    table = read(tmp_path, "a.csv", delimited(columns, rows))
    assert ([row.text("prompt") for row in table.rows], table.skipped) == ([text, "y"], 0)


PIECES = [*",;|\t\"\n'\\=#\x1f", " ", "```", "~~~", "---", "prompt", "é", "NA", "007", "\u2028"]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("header", [["prompt"], ["prompt", "answer"], ["prompt", "id", "answer"]])
def test_whatever_the_csv_module_writes_is_read_back(tmp_path, header, separator):
    rng = random.Random(0)

    def text():
        return "".join(rng.choices(PIECES, k=rng.randint(1, 4)))

    for _ in range(40):
        rows = [[text() for _ in header[: rng.randint(1, 3)]] for _ in range(5)]
        rows = [row for row in rows if all(cell.strip() for cell in row)] + [["last"]]
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        table = read(
            tmp_path, "a.csv", delimited(header, rows, delimiter=separator, quoting=quoting)
        )
        assert [list(row.cells.values()) for row in table.rows] == rows


@pytest.mark.parametrize("first", ["prompt", "cue;prompt", "a | prompt", "|---|"])
def test_every_row_of_a_single_column_is_a_prompt(tmp_path, first):
    table = read(tmp_path, "a.csv", delimited(["prompt"], [[first], ["y"]]))
    assert [row.text("prompt") for row in table.rows] == [first, "y"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_has_one_prompt_a_line(tmp_path, encoding):
    lines = ["Rhyme cue, prompt, hint", '"Hi," she said', "prompt", "a\tb", ' "007" \u2028x', "```"]
    table = read(tmp_path, "a.txt", (" \r\n\r\n".join(lines) + "\r\n").encode(encoding))
    assert ([row.text("prompt") for row in table.rows], table.skipped) == (lines, 5)


@pytest.mark.parametrize("top", ["prompt\r\n", "My list\t\r\n\t\r\nprompt\tid\r\n"])
def test_a_text_file_with_a_header_is_a_table(tmp_path, top):
    table = read(tmp_path, "a.txt", f'{top}"Say ""a"",\nthen b"\r\n'.encode("utf-16"))
    assert [row.text("prompt") for row in table.rows] == ['Say "a",\nthen b']


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_file_past_the_limit_is_refused_unparsed(tmp_path, monkeypatch, name):
    monkeypatch.setattr("jaxgeom.tasks.rows.MAX_BYTES", 1000)
    content = b"x" * 1001
    with pytest.raises(JaxgeomError, match="more than 1 GiB"):
        read(tmp_path, name, gzip.compress(content) if name.endswith(".gz") else content)


def test_flags_and_lists(tmp_path):
    flags = ["yes", "TRUE", "1", "No", "false", "0", "maybe"]
    text = delimited(["prompt", "valid"], [['["a", "b"]', flag] for flag in flags])
    *rows, unclear = read(tmp_path, "a.csv", text, ["valid"]).rows
    assert [row.flag("valid") for row in rows] == [True] * 3 + [False] * 3
    assert rows[0].texts("prompt") == ["a", "b"]
    with pytest.raises(JaxgeomError, match=r"a\.csv, line 8: 'valid' is 'maybe'"):
        unclear.flag("valid")


REFUSED = [
    ("empty.csv", "", "has no rows"),
    ("empty.jsonl", "\n", "has no rows"),
    ("header.csv", "id,prompt\n", "has no rows"),
    ("empty.parquet", "", "not Parquet"),
    ("missing.csv", "id,question\n1,x\n", r"no column 'prompt' \(it has 'id', 'question'\)"),
    ("missing.jsonl", '{"question": "x"}', r"no column 'prompt' \(it has 'question'\)"),
    ("gap.csv", 'id,prompt\n1,"x\ny"\n2,\n', "line 4: there is no value for 'prompt'"),
    ("wrapped.csv", 'prompt,"row\nid"\n,1\n', "line 3: there is no value for 'prompt'"),
    ("comma.csv", "id,prompt\n1,x\n2,y, z\n", r"line 3: .*3 cells under 2"),
    ("comma-trailing.csv", "id,prompt,\n2,y, z,\n", "line 2: .*4 cells under 3"),
    ("quote.csv", 'id,prompt\n1,"x\n2,y\n', "line 2: the row cannot be split"),
    ("twice.csv", "prompt,Prompt\nx,y\n", "line 2: two columns are called 'prompt'"),
    ("latin.csv", "prompt\nx\ncafé\n".encode("cp1252"), "line 3: this is not UTF-8"),
    ("broken.jsonl", '{"prompt": "x"}\n\n{"prompt": y}\n', "line 3: this is not valid JSON"),
    ("strings.json", '["x"]', "row 1: write each row as"),
    ("nested.jsonl", '{"prompt": "x"}\n{"prompt": ["y"]}', "line 2: 'prompt' holds"),
    ("surrogate.jsonl", r'{"prompt": "\ud83d"}', "line 1: 'prompt' holds half"),
    ("short.jsonl.gz", gzip.compress(JSONL.encode())[:-20], "Cannot read"),
    ("footer.csv", "id,prompt\n1,x\nEnd of export\n", "line 3: there is no value for 'prompt'"),
    ("stray-quote.csv", 'prompt,"notes\nx,y\n', "line 1: the row cannot be split"),
    ("joined.csv", 2 * "id,prompt\n1,x\n".encode("utf-8-sig"), "line 3: this repeats the header"),
    ("joined-one.csv", 2 * "prompt\nx\n".encode("utf-8-sig"), "line 3: this repeats the header"),
    ("empty.txt", "\n", "has no rows"),
    ("missing.txt", 'question\tanswer\n"x\ny"\t1\n', "no column 'prompt'"),
    ("quoted.txt", 'x\r\n"y\nz"\r\n'.encode("utf-16"), "line 2: .*spreadsheet's quotes"),
    ("fence.csv", "Here you are:\n```csv\nprompt\nx\n```\n", "line 2: this is Markdown"),
    ("table.csv", "| id | prompt |\n|---|:---|\n| 1 | x |\n", "line 1: this is Markdown"),
    ("points.csv", "prompt;answer\nx;0.125\ny;7.200\n", "line 3: .*'7.200', .* in two"),
    ("decimal.csv", "prompt;answer\nx;1,5\n", "line 2: .*'1,5', .* in two"),
    ("decimal.tsv", "prompt\tanswer\nx\t1,250\ny\t1250,5\n", "line 3: .*'1250,5', .* in two"),
    ("sheet.xls", "x", "is not a row file"),
    ("sheet.xlsx", "x", "not a workbook"),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED, ids=[case[0] for case in REFUSED])
def test_bad_files_get_one_line_with_the_file_place_and_cause(tmp_path, name, content, cause):
    with pytest.raises(JaxgeomError, match=cause) as raised:
        [(row.text("prompt"), row.get("answer")) for row in read(tmp_path, name, content).rows]
    assert name in str(raised.value) and "\n" not in str(raised.value)


def test_a_file_that_is_not_there(tmp_path):
    with pytest.raises(JaxgeomError, match="No such file"):
        read_rows(tmp_path / "absent.csv", ["prompt"])
