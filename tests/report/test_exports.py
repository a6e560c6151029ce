import io

import pandas as pd
import pytest

from jaxgeom import JaxgeomError, write_report
from jaxgeom.report.blocks import Table, new_figure
from jaxgeom.report.exports import figure_files, table_files, table_frame
from jaxgeom.report.wording import interval
from jaxgeom.statistics.intervals import Interval
from jaxgeom.store.exports import write_exports


def test_intervals_and_words_among_numbers_get_columns_of_their_own():
    gain = interval(Interval(0.5, 0.25, 0.75, 9), ".0f", 100)
    table = Table("", ("", "Gain [95%]", "n"), [("a", gain, 1200), ("b", "too few", 3)])
    assert table.cells()[0] == ["a", "50 [25, 75]", "1,200"]
    files = table_files(table_frame(table))
    assert files["csv"].decode().splitlines() == [
        "Name,Gain,Gain low,Gain high,Gain note,n",
        "a,50.0,25.0,75.0,,1200",
        "b,,,,too few,3",
    ]
    numeric = pd.read_parquet(io.BytesIO(files["parquet"])).select_dtypes("number")
    assert list(numeric) == ["Gain", "Gain low", "Gain high", "n"]


def test_only_what_a_spreadsheet_would_run_is_marked_as_text():
    formulas, others = ["=1+1", "+A1", "-1+A1", "@SUM(A1)", "\t=A1", " =A1"], ["-5", "a=b", "$5"]
    frame = pd.DataFrame({"=name": formulas + others, "number": -1.5})
    written = pd.read_csv(io.BytesIO(table_files(frame)["csv"]))
    assert written["'=name"].tolist() == ["'" + text for text in formulas] + others
    assert (written.number == -1.5).all()


def test_figures_come_as_pdf_and_no_other_format(tmp_path):
    assert figure_files(new_figure().subplots().figure, "pdf")["pdf"].startswith(b"%PDF")
    with pytest.raises(JaxgeomError, match="pdf or svg"):
        write_report(tmp_path, "eps")


def test_a_rebuild_removes_stale_exports_and_keeps_the_users_files(traced_run):
    exports = traced_run.path / "exports"
    write_exports(traced_run.path, {"figures/operators-training.svg": b""})
    (exports / "figures/operators-training-edited.svg").touch()
    write_report(traced_run.path)
    assert [path.name for path in exports.glob("figures/*")] == ["operators-training-edited.svg"]
