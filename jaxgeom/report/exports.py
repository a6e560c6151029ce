"""Tables as CSV and Parquet, with their numbers as numbers; figures as PNG and vector files."""

import io
import re
from collections.abc import Sequence
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxgeom.report.blocks import Number, Table, Term

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DPI = 150
# A larger scatter plot is a picture within its vector file, which would otherwise take megabytes.
MOST_VECTOR_POINTS = 1000
# Without a date, the same results give the same files.
VECTOR_METADATA = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}

_WORDS = " note"
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMERAL = re.compile(r"[+-]?\d*\.?\d+")


def table_frame(table: Table) -> pd.DataFrame:
    """An interval becomes NAME, NAME low and NAME high; words among numbers go to NAME note."""
    columns: dict[str, pd.Series] = {}
    for place, heading in enumerate(table.columns):
        name = heading.replace(" [95%]", "") or ("Value" if place else "Name")
        if name in columns:
            name = f"{name} {place + 1}"
        for part, values in _parts([row[place] for row in table.rows]).items():
            columns[f"{name} {part}".rstrip()] = pd.Series(values)
    return pd.DataFrame(columns)


def _parts(cells: Sequence[object]) -> dict[str, list[object]]:
    has_numbers = any(isinstance(cell, Number | Real) for cell in cells)
    split: list[dict[str, object]] = []
    for cell in cells:
        parts: dict[str, object] = {}
        if isinstance(cell, Number):
            parts = {"": cell.value, **cell.parts}
        elif isinstance(cell, Real):
            parts = {"": cell}
        elif cell is not None and (cell != "" or not has_numbers):
            parts = {_WORDS.strip() * has_numbers: str(cell)}
        split.append(parts | {"meaning": (isinstance(cell, Term) and cell.meaning) or None})
    names = dict.fromkeys(name for each in split for name in each if each[name] is not None)
    return {name: [each.get(name) for each in split] for name in {"": None} | names}


def table_files(frame: pd.DataFrame, *, of_page: bool = False) -> dict[str, bytes]:
    """By suffix. Only Parquet has the columns of arrays, and every text as it is.

    A column of a CSV file may hold both numbers and words, so there a table `of_page` keeps its own
    among them.
    """
    flat = frame[[name for name in frame if not _holds_arrays(frame[name])]].copy()
    for name in flat.select_dtypes("floating"):
        flat[name] += 0  # -0.0 becomes 0.0
    for name in frame if of_page else ():
        if (words := f"{name}{_WORDS}") in flat:
            flat[name] = flat.pop(words).astype(object).fillna(flat[name].astype(object))
    inert = flat.rename(columns=_inert)
    for name in inert.select_dtypes(exclude=["number", "bool"]):
        inert[name] = inert[name].map(_inert)
    return {
        # Without the byte-order mark, a spreadsheet reads ² and − in the system's old encoding.
        "csv": inert.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"),
        "parquet": frame.to_parquet(index=False),
    }


def _holds_arrays(column: pd.Series) -> bool:
    return column.dtype == object and any(isinstance(cell, np.ndarray) for cell in column)


def _inert(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMERAL.fullmatch(cell):
        return "'" + cell
    return cell


def figure_files(figure: "Figure", vector: str) -> tuple[dict[str, bytes], list[float]]:
    """The PNG and the PDF or SVG, by suffix; and where a narrow page may cut the picture apart."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    picture, drawing, canvas = io.BytesIO(), io.BytesIO(), FigureCanvasAgg(figure)
    # Laid out once: savefig would do it for each format, and draw twice to do so.
    figure.set_dpi(DPI)
    canvas.draw()
    figure.set_layout_engine(None)
    pixels = np.array(canvas.buffer_rgba())
    Image.fromarray(pixels).convert("RGB").save(picture, "png", dpi=(DPI, DPI), compress_level=3)
    cuts = _cuts(figure, pixels)
    for axes in figure.axes:
        for points in axes.collections:
            points.set_rasterized(np.size(points.get_offsets()) > 2 * MOST_VECTOR_POINTS)
    figure.savefig(drawing, format=vector, dpi=2 * DPI, metadata=VECTOR_METADATA[vector])
    return {"png": picture.getvalue(), vector: drawing.getvalue()}, cuts


def _cuts(figure: "Figure", pixels: np.ndarray) -> list[float]:
    """As shares of the width: blank columns between panels that each have their own axis."""
    if any(len(axes.get_shared_y_axes().get_siblings(axes)) > 1 for axes in figure.axes):
        return []
    blank = np.flatnonzero(pixels.min(0).min(1) == 255)
    runs = [x for x in np.split(blank, 1 + np.flatnonzero(np.diff(blank) > 1)) if len(x) > 8]
    middles, spans = (
        [x.mean() for x in runs],
        sorted({tuple(a.bbox.intervalx) for a in figure.axes}),
    )
    between = ([x for x in middles if left[1] < x < right[0]] for left, right in pairwise(spans))
    return [round(float(found[0]) / pixels.shape[1], 4) for found in between if found]
