import io
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from jaxgeom import JaxgeomError, write_report
from jaxgeom.analysis.energy.result import ClassifierResult
from jaxgeom.report import exports
from jaxgeom.report.blocks import Table, Term, new_figure
from jaxgeom.report.exports import figure_files, table_files, table_frame
from jaxgeom.report.wording import interval, number
from jaxgeom.statistics.intervals import Interval
from jaxgeom.store.exports import write_exports

STORED = Path(__file__).parents[1] / "store/every_stage"


def test_intervals_get_columns_of_their_own_and_words_stay_in_theirs():
    gain = interval(Interval(0.5, 0.25, 0.75, 9), ".0%")
    rows = [(Term("q² − p²", "a meaning"), gain, 1200), ("b", "too few", -0.0)]
    table = Table("", ("", "Gain [95%]", "n"), rows)
    assert table.cells() == [["q² − p²", "50% [25%, 75%]", "1,200"], ["b", "too few", "0"]]
    files = table_files(table_frame(table), of_page=True)
    assert files["csv"].decode().splitlines() == [
        "\N{BYTE ORDER MARK}Name,Name meaning,Gain,Gain low,Gain high,Gain unit,n",
        "q² − p²,a meaning,50.0,25.0,75.0,%,1200.0",
        "b,,too few,,,,0.0",
    ]
    numeric = pd.read_parquet(io.BytesIO(files["parquet"])).select_dtypes("number")
    assert list(numeric) == ["Gain", "Gain low", "Gain high", "n"]


def test_a_number_that_rounds_to_nothing_has_no_sign():
    tiny = Interval(-0.0004, -0.02, 0.0001, 9)
    assert interval(tiny, ".2f") == f"{tiny:.2f}" == "0.00 [-0.02, 0.00]"
    assert (number(-0.0004, ".1%"), number(-0.3, ".0f"), number(-0.03, ".2f")) == (
        "0.0%",
        "0",
        "-0.03",
    )


def test_only_what_a_spreadsheet_would_run_is_marked_as_text():
    formulas, others = ["=1+1", "+A1", "-1+A1", "@SUM(A1)", "\t=A1", " =A1"], ["-5", "a=b", "$5"]
    frame = pd.DataFrame({"=name": formulas + others, "number": -1.5})
    written = pd.read_csv(io.BytesIO(table_files(frame)["csv"]))
    assert written["'=name"].tolist() == ["'" + text for text in formulas] + others
    assert (written.number == -1.5).all()


def test_figures_come_as_pdf_and_no_other_format(tmp_path):
    assert figure_files(new_figure().subplots().figure, "pdf")[0]["pdf"].startswith(b"%PDF")
    with pytest.raises(JaxgeomError, match="pdf or svg"):
        write_report(tmp_path, "eps")


def test_only_what_has_changed_is_drawn_again(tmp_path, monkeypatch):
    folder = shutil.copytree(STORED / "chains", tmp_path / "chains")
    for path in folder.glob("results/energy.*"):
        path.unlink()
    drawn, real = [], exports.figure_files
    monkeypatch.setattr(exports, "figure_files", lambda *given: drawn.append(1) or real(*given))
    page, figure = write_report(folder).read_bytes(), folder / "exports/figures/classifier-loss.png"
    assert write_report(folder).read_bytes() == page and len(drawn) == 1

    figure.write_bytes(b"edited")
    assert write_report(folder).read_bytes() == page and len(drawn) == 2
    figure.unlink()
    write_report(folder)
    before, result = figure.read_bytes(), ClassifierResult.read(folder)
    replace(result, train_loss=[9.0] * len(result.train_loss)).save(folder)
    write_report(folder)
    assert figure.read_bytes() != before
    write_report(folder, "pdf")
    assert {path.suffix for path in figure.parent.iterdir()} == {".png", ".pdf"}


def test_a_rebuild_removes_stale_exports_and_keeps_the_users_files(traced_run):
    folder = traced_run.path / "exports"
    write_exports(traced_run.path, {"figures/operators-training.svg": b""})
    (folder / "figures/operators-training-edited.svg").touch()
    write_report(traced_run.path)
    assert [path.name for path in folder.glob("figures/*")] == ["operators-training-edited.svg"]
