"""What a stage hands to the report and the terminal: sentences, tables and plots."""

import re
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999")
NARROW = 4.2
"""Inches: the widest figure that a phone shows whole."""
_SIGN_OF_ZERO = re.compile(r"(?<![\w.])[-−](?=0(\.0+)?(?![.,]?\w))")


def unsigned_zeros(text: str) -> str:
    """A small negative number that was rounded to nothing keeps no sign.

    >>> unsigned_zeros("-0.00 [-0.01, +0.01], -0% of run-0.")
    '0.00 [-0.01, +0.01], 0% of run-0.'
    """
    return _SIGN_OF_ZERO.sub("", text)


@dataclass(frozen=True)
class Text:
    """Sentences.

    Attributes:
      detail: whether the page folds it away.
      caution: whether it qualifies the findings, so that the terminal's summary has it too.
    """

    text: str
    detail: bool = False
    caution: bool = False

    def __post_init__(self) -> None:
        vars(self)["text"] = unsigned_zeros(self.text)


class Term(str):
    """A cell's text, with a line beneath it that says what it means."""

    meaning: str

    def __new__(cls, text: str, meaning: str = "") -> Self:
        term = super().__new__(cls, text)
        term.meaning = meaning
        return term


class Number(Term):
    """A cell's text that remembers its numbers. Each of `parts` is exported as its own column."""

    value: float | None
    parts: dict[str, object]

    def __new__(cls, text: str, value: float | None = None, **parts: object) -> Self:
        number = super().__new__(cls, unsigned_zeros(text))
        number.value, number.parts = value, parts
        return number

    def of(self, meaning: str) -> Self:
        self.meaning = unsigned_zeros(meaning)
        return self


@dataclass(frozen=True)
class Table:
    """Cells are plain text, numbers or `Number`s; None and NaN show as a dash."""

    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    name: str = ""
    """It is exported as STAGE-name; without one, by its place in the section."""
    detail: bool = False
    """Whether the page folds it away."""

    def cells(self) -> list[list[str]]:
        return [[format_cell(cell) for cell in row] for row in self.rows]

    @property
    def is_grid(self) -> bool:
        """Many rows of bare numbers, which a phone scrolls, as their cards would fill screens."""
        return len(self.rows) > 12 and all(len(cell) < 9 for row in self.cells() for cell in row)


Blocks = list[Text | Table]


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: "Figure"
    detail: bool = False
    """Whether the page folds it away."""
    leads: bool = False
    """Whether it stands before the section's tables."""


def format_cell(value: object) -> str:
    if value is None or value != value:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:z.4g}"
    return value if isinstance(value, str) else str(value)


def new_figure(width: float = 7.0, height: float = 3.6) -> "Figure":
    """An empty figure that needs no display; add axes with `figure.subplots(...)`."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def footnote(figure: "Figure", *sentences: str) -> None:
    """Small print in the figure itself, so that it stays with an exported copy."""
    text = " ".join(sentences).replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}")
    lines = textwrap.fill(text, int(17.5 * figure.get_figwidth()))
    figure.supxlabel(lines, x=0.01, ha="left", size=7.5, color="#444444")


def shortened(text: str, longest: int) -> str:
    """On one line and cut in the middle, since names tend to differ at their ends."""
    text, half = " ".join(text.split()), (longest - 1) // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[-half:]}"


def figure_style() -> AbstractContextManager[None]:
    """The matplotlib settings under which the report draws. `$` in a label stays a dollar sign."""
    from matplotlib import rc_context
    from matplotlib.rcsetup import cycler

    settings: Any = {
        "axes.prop_cycle": cycler(color=PALETTE),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 10,
        "axes.titley": 1.0,  # or every draw measures the tick labels again, to place the title
        "figure.autolayout": False,
        "figure.constrained_layout.use": False,
        "font.size": 9,
        "legend.frameon": False,
        "pdf.fonttype": 42,  # journals refuse the default, Type 3
        "svg.fonttype": "none",
        "svg.hashsalt": "jaxgeom",
        "text.parse_math": False,
        "text.usetex": False,
    }
    return rc_context(settings)
