"""How a result is shown. The same code serves the page, the terminal and a notebook."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from jaxgeom.report.blocks import Plot, Table, Text, figure_style
from jaxgeom.report.findings import Finding

if TYPE_CHECKING:
    import pandas as pd
    from jinja2 import Environment
    from matplotlib.figure import Figure

Shown = TypeVar("Shown")
Along = Mapping[tuple[int, int], Mapping[str, tuple[Any, Any]]]
"""By example and sample, then by title: positions t of h_t, and values that hold until the next."""
_MEDIA = {
    "png": "image/png",
    "svg": "image/svg+xml",
    "pdf": "application/pdf",
    "csv": "text/csv",
}


def no_plots(_: object) -> Sequence[Plot]:
    return ()


@dataclass(frozen=True)
class Section(Generic[Shown]):
    """A result's type and its part of the page. Every function is given the typed result.

    Attributes:
      rows: the table to export; by default, the result's own.
      browser: the data for the chain browser. It also gets the page's results, by stage.
      findings: the most important first. A page opens with the first few of each section.
      about: a sentence for a newcomer on what the stage measures, and of what.
      along: series for the chain browser to draw beside its own.
    """

    result: type[Shown]
    title: str
    tables: Callable[[Shown], Sequence[Text | Table]]
    plots: Callable[[Shown], Sequence[Plot]] = no_plots
    rows: Callable[[Any], "pd.DataFrame | None"] = lambda result: result.table
    browser: Callable[[Shown, Mapping[str, Any]], Any] = lambda *_: None
    findings: Callable[[Shown], Sequence[Finding]] = lambda _: ()
    about: Callable[[Shown], str] = lambda _: ""
    along: Callable[[Shown], Along] = lambda _: {}

    def heading(self, result: Shown) -> str:
        """The title, with the view if that is not the usual one."""
        return f"{self.title} ({view})" if (view := view_of(result)) else self.title

    def html(self, result: Shown) -> str:
        """The findings and the summary, with the details folded away."""
        page = templates().get_template("notebook.html")
        return page.render(
            title=self.heading(result),
            about=self.about(result),
            findings=self.findings(result),
            blocks=self.tables(result),
        )

    def drawn(self, result: Shown) -> Sequence[Plot]:
        """The plots, with as many ticks as they have room for. Call it under `figure_style`."""
        from jaxgeom.report.ticks import space_ticks

        plots = self.plots(result)
        for plot in plots:
            space_ticks(plot.figure)
        return plots

    def figures(self, result: Shown) -> "Figures":
        with figure_style():
            return Figures(self.drawn(result))


def view_of(result: object) -> str:
    view = getattr(result, "view", None)
    return str(view) if view and not view.is_default else ""


class Figures(list["Figure"]):
    """A list of matplotlib figures, which a notebook shows with their captions."""

    def __init__(self, plots: Sequence[Plot]) -> None:
        super().__init__(plot.figure for plot in plots)
        self._plots = plots

    def _repr_html_(self) -> str:
        pictures = []
        for plot in self._plots:
            with figure_style(), io.BytesIO() as picture:
                plot.figure.savefig(picture, format="png")
                pictures.append((plot.caption, data_url("png", picture.getvalue())))
        return templates().get_template("figures.html").render(pictures=pictures)


@cache
def templates() -> "Environment":
    """They escape all text, so what users wrote stays text."""
    import jinja2

    found = jinja2.Environment(loader=jinja2.PackageLoader("jaxgeom.report"), autoescape=True)
    found.policies["json.dumps_kwargs"] = {"separators": ",:", "ensure_ascii": False}
    return found


def data_url(suffix: str, content: bytes) -> str:
    return f"data:{_MEDIA[suffix]};base64,{base64.b64encode(content).decode()}"
