"""A workbook's cells are read as a spreadsheet shows them."""

from datetime import date, datetime, time, timedelta
from zipfile import ZipFile

import openpyxl
import pytest

from jaxgeom import JaxgeomError
from jaxgeom.tasks import load_examples
from jaxgeom.tasks.rows import read_rows


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.fixture
def read(tmp_path):
    """The prompts and answers of a workbook, after `edits` to the XML of its sheets."""

    def saved_and_read(book, edits=()):
        book.save(tmp_path / "plain.xlsx")
        with ZipFile(tmp_path / "plain.xlsx") as plain, ZipFile(tmp_path / "a.xlsx", "w") as edited:
            for name in plain.namelist():
                content = plain.read(name).decode()
                for old, new in edits:
                    content = content.replace(old, new)
                edited.writestr(name, content)
        table = read_rows(tmp_path / "a.xlsx", ["prompt"], ["answer"])
        return [(row.text("prompt"), row.get("answer")) for row in table.rows]

    return saved_and_read


ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'
SHOWN = [
    *((text, "General", text) for text in ("007", "NA", "#N/A", "1.50", ' a, "b"\n| c ')),
    ("a_x000D_\nb", "@", "a\nb"),
    (True, "General", "TRUE"),
    (0, "General", "0"),
    (12500.0, "General", "12500"),
    (0.1 + 0.2, "General", "0.3"),
    (-0.00001, "General", "-0.00001"),
    (7, "000", "007"),
    (1.5, "0.00", "1.50"),
    (2.675, "0.00", "2.68"),
    (1.5, "0.0##", "1.5"),
    (0.07, "0%", "7%"),
    (-0.125, "0.0%", "-12.5%"),
    (1234567, "#,##0", "1234567"),
    (12345, "0.00E+00", "12345"),
    (-3, '"$"#,##0.00', "-3.00"),
    (1200, ACCOUNTING, "1200.00"),
    (-5, "0.00;[Red]-0.00", "-5.00"),
    (3, "#,##0.00\\ [$€-407]", "3.00"),
    (3, '0" m_2"', "3"),
    (date(2024, 3, 5), "mm-dd-yy", "2024-03-05"),
    (date(2024, 3, 5), "dd/mm/yyyy", "05/03/2024"),
    (date(2024, 3, 5), "[$-409]mmmm\\ d\\,\\ yyyy;@", "March 5, 2024"),
    (datetime(2024, 3, 5, 9, 7), "YYYY-MM-DD HH:MM:SS", "2024-03-05 09:07:00"),
    (time(15, 4), "h:mm AM/PM", "3:04 PM"),
]


def test_cells_are_the_text_that_is_shown(read):
    book = workbook(["prompt", "answer"], *(["x", value] for value, _, _ in SHOWN))
    for row, (_, code, _) in enumerate(SHOWN, 2):
        book.active.cell(row, 2).number_format = code
    assert [answer for _, answer in read(book)] == [shown for _, _, shown in SHOWN]


@pytest.mark.parametrize(
    ("value", "code"),
    [
        (0.5, "# ?/?"),
        (5000, "0,"),
        (timedelta(2), "[h]:mm"),
        (1, "[>5]0;0.0"),
        (time(0, 3, 4), "mm:ss"),
    ],
)
def test_an_unknown_format_is_refused_only_in_a_column_that_is_read(read, value, code):
    book = workbook(["prompt", "notes"], ["x", value])
    book.active["B2"].number_format = code
    assert read(book) == [("x", None)]
    book.active["B1"] = "answer"
    with pytest.raises(JaxgeomError, match=r"row 2: 'answer' has the format .* in B2"):
        read(book)


def test_a_formula_gives_its_saved_result(read):
    book = workbook(["prompt", "answer"], ["x", "=1+1"])

    def result(kind, value):
        edits = [("<v />", "<v></v>"), ("<v/>", "<v></v>"), ("<v></v>", f"<v>{value}</v>")]
        return read(book, [*edits, ('r="B2"', f'r="B2" t="{kind}"')])

    assert (result("n", 2), result("str", "")) == ([("x", "2")], [("x", None)])
    with pytest.raises(JaxgeomError, match="the error #DIV/0! in B2"):
        result("e", "#DIV/0!")
    with pytest.raises(JaxgeomError, match="a formula without a saved result in B2"):
        read(book)


def test_titles_gaps_merged_cells_and_other_sheets(read):
    book = workbook(["Prompt"], [], [None, "Prompt", "Answer"], [1, "x", "a"], [2, "y"], [])
    book.active.append([3, "z"])
    book.active.merge_cells("C4:C5")
    book.active["Z1048576"].number_format = "0.0"
    book.create_sheet("Notes", 0).append(["About this file"])
    assert read(book) == [("x", "a"), ("y", "a"), ("z", None)]
    book.create_sheet("Old").append(["prompt"])
    with pytest.raises(JaxgeomError, match=r"several sheets \('Sheet', 'Old'\)"):
        read(book)
    book["Old"].sheet_state = "hidden"
    assert len(read(book)) == 3


def test_a_workbook_without_the_table_or_past_the_limit(read, monkeypatch):
    with pytest.raises(JaxgeomError, match=r"no column 'prompt' \(it has 'question'\)"):
        read(workbook(["question"], ["x"]))
    with pytest.raises(JaxgeomError, match="has no rows"):
        read(workbook())
    monkeypatch.setattr("jaxgeom.tasks.workbook.MAX_BYTES", 1000)
    with pytest.raises(JaxgeomError, match="more than 128 MiB"):
        read(workbook(["prompt"], ["x"]))


def test_a_task_has_the_same_examples_in_a_workbook_as_in_csv(tmp_path):
    workbook(["id", "question", "answer"], [7, "2, and 2?", 4]).save(tmp_path / "a.xlsx")
    (tmp_path / "a.csv").write_text('id,question,answer\n7,"2, and 2?",4\n')
    found, expected = (load_examples("gsm8k", tmp_path / name) for name in ("a.xlsx", "a.csv"))
    assert found.examples == expected.examples and found.examples[0].gold == "4"
