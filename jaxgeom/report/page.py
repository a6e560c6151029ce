"""report.html and its exports, from saved results only."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from jaxgeom.errors import JaxgeomError, notices, require
from jaxgeom.report import collection
from jaxgeom.report.blocks import Table, Text
from jaxgeom.report.files import Exports, table_name
from jaxgeom.report.findings import FEWEST, MOST, Finding, leading
from jaxgeom.report.section import Section, data_url, templates, view_of
from jaxgeom.stages import STAGES
from jaxgeom.store.files import write_bytes
from jaxgeom.store.manifest import MANIFEST
from jaxgeom.store.ownership import is_foreign, refuse_foreign
from jaxgeom.store.provenance import SavedView, Standing, run_of, saved_views
from jaxgeom.store.results import has_result, result_path
from jaxgeom.store.run import Run

_PAGES = ("report.html", "jaxgeom-report.html")  # the second, where the first is the user's own


def write_report(folder: str | Path | Run, figures: Literal["pdf", "svg"] = "svg") -> Path:
    """Write one self-contained report.html with every current stage that the folder holds.

    Its figures also go to exports/figures, as PNG and as vector files, and its tables to
    exports/tables, as CSV and Parquet. No states are read, and only what has changed is drawn.

    Args:
      folder: a run, or a folder that a stage has written its results to.
      figures: the vector format of the exported figures.

    Returns:
      The page's path. It is named jaxgeom-report.html if report.html is a file of your own.

    Example:
      jaxgeom.analyze("runs/demo")
      page = jaxgeom.write_report("runs/demo", figures="pdf")
    """
    require(figures in ("pdf", "svg"), "figures", figures, "choose pdf or svg")
    return Report(Path(folder)).write(figures)


@dataclass
class Part:
    """A result with its section."""

    section: Section
    result: Any

    @property
    def title(self) -> str:
        return self.section.heading(self.result)

    @cached_property
    def blocks(self) -> Sequence[Text | Table]:
        return self.section.tables(self.result)

    @cached_property
    def findings(self) -> Sequence[Finding]:
        return self.section.findings(self.result)

    @property
    def about(self) -> str:
        return self.section.about(self.result)


class Report:
    """A folder's current results, each read once for both the terminal and the page.

    Attributes:
      left_out: the sentences on the results that are out of date, if any.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._parts = folder, dict[str, Part]()
        if (folder / MANIFEST).exists():
            self._parts["collection"] = Part(collection.SECTION, run := Run(folder))
            standing = Standing(folder, run) if len(run) else None
        else:
            standing = Standing.of_page(folder)
        self._stale = standing.stale if standing else {}
        self.left_out = standing.note() if standing else None

    @property
    def path(self) -> Path:
        return _page_of(self.folder)

    def shown(self, stages: Iterable[str] = STAGES) -> dict[str, Part]:
        """The run and those of the stages that are current, in their order."""
        current = [x for x in stages if x not in self._stale and has_result(self.folder, x)]
        for name in current:
            if name not in self._parts:
                section = STAGES[name].section()
                self._parts[name] = Part(section, section.result.read(self.folder))
        shown = {
            name: self._parts[name] for name in ("collection", *current) if name in self._parts
        }
        if not (shown or self.left_out):
            raise JaxgeomError(
                f"{self.folder} holds no run and no results; run `jaxgeom analyze` first."
            )
        return shown

    def about(self, stages: Iterable[str] = STAGES) -> list[str]:
        """What ran, and what the first of the stages measures."""
        shown = self.shown(stages)
        run = [shown.pop("collection").about] if "collection" in shown else []
        views = {view_of(part.result) for part in shown.values()} - {""}
        said = [part.about for part in shown.values() if part.about][:1]
        return [*run, *said, *(f"The view: {view}." for view in sorted(views))]

    def findings(
        self, stages: Iterable[str] = STAGES, most: int = MOST
    ) -> list[tuple[str, Finding]]:
        """With their stages. The run's plain counts only make up the number."""
        found = {name: part.findings for name, part in self.shown(stages).items()}
        counts = [("collection", each) for each in found.pop("collection", ())]
        chosen = leading(found, most)
        return chosen + counts[: max(FEWEST - len(chosen), 0)]

    def write(self, figures: Literal["pdf", "svg"] = "svg") -> Path:
        refuse_foreign(filter(is_foreign, [path := self.path]))
        shown, opening, exports = self.shown(), self.findings(), Exports(self.folder, figures)
        about = self.about()
        sections = [_laid_out(name, shown, opening, about, exports) for name in shown]
        run = run_of(self.folder)
        page = (templates().get_template("report.html")).render(
            title=self.folder.resolve().name,
            about=about,
            opening=opening,
            sections=sorted(sections, key=lambda each: each["stage"] == "collection"),
            left_out=self.left_out and Text(self.left_out),
            views=[_linked(view, figures) for view in saved_views(self.folder)],
            run=run != self.folder and (run.name, f"../../{_page_of(run).name}"),
            figures=figures,
            embed=lambda stem, suffix: data_url(suffix, exports.files[f"{stem}.{suffix}"]),
        )
        exports.write()
        write_bytes(path, page.encode())
        return path


def _page_of(folder: Path) -> Path:
    return next((folder / n for n in _PAGES if not is_foreign(folder / n)), folder / _PAGES[0])


def _laid_out(
    stage: str,
    shown: dict[str, Part],
    opening: list[tuple[str, Finding]],
    said: list[str],
    exports: Exports,
) -> dict[str, Any]:
    """What the template shows of a stage, which leaves out what the page has opened with."""
    part, results = shown[stage], {name: each.result for name, each in shown.items()}
    blocks = [
        (block, table_name(block, place) if isinstance(block, Table) else None)
        for place, block in enumerate(part.blocks, 1)
    ]
    has_more = stage != "collection"
    return {
        "stage": stage,
        "title": part.title,
        "about": "" if part.about in said else part.about,
        "findings": [x for x in part.findings if has_more and (stage, x) not in opening],
        "blocks": blocks,
        "pictures": exports.add(stage, part.section, part.result, part.blocks),
        "browser": part.section.browser(part.result, results),
    }


def _linked(saved: SavedView, figures: Literal["pdf", "svg"]) -> dict[str, Any]:
    """A view's entry on its run's page. Its own page is written first, if that is behind."""
    folder, page = saved.folder, _page_of(saved.folder)
    newest = max((result_path(folder, name).stat().st_mtime for name in saved.stages), default=0)
    if not page.exists() or page.stat().st_mtime < newest:
        try:
            Report(folder).write(figures)
        except JaxgeomError as error:
            notices.warning(f"The page of {folder} is not renewed. {error}")
    by = folder.name.removeprefix(saved.view.name).removeprefix("-by-")
    return {
        "title": str(saved.view) + f", compared by {by}" * bool(by),
        "href": f"{folder.parent.name}/{quote(folder.name)}/{page.name}",
        "subjects": [STAGES[name].subject for name in saved.stages],
        "stale": bool(saved.stale),
    }
