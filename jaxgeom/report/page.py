"""report.html and its exports, from saved results only."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from jaxgeom.errors import JaxgeomError, require
from jaxgeom.report import collection
from jaxgeom.report.blocks import Table, Text, figure_style
from jaxgeom.report.section import Section, data_url, templates
from jaxgeom.stages import STAGES
from jaxgeom.store.exports import write_exports
from jaxgeom.store.files import write_bytes
from jaxgeom.store.manifest import MANIFEST
from jaxgeom.store.ownership import is_foreign, refuse_foreign
from jaxgeom.store.provenance import Standing
from jaxgeom.store.results import has_result
from jaxgeom.store.run import Run

_PAGES = ("report.html", "jaxgeom-report.html")  # the second, where the first is the user's own


def write_report(folder: str | Path | Run, figures: Literal["pdf", "svg"] = "svg") -> Path:
    """Write one self-contained report.html with every current stage that the folder holds.

    Its figures also go to exports/figures, as PNG and as vector files, and its tables to
    exports/tables, as CSV and Parquet. No states are read.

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
    folder, files = Path(folder), dict[str, bytes]()
    path = next((folder / n for n in _PAGES if not is_foreign(folder / n)), folder / _PAGES[0])
    refuse_foreign(filter(is_foreign, [path]))
    shown, left_out = sections_of(folder, STAGES)
    results = {stage: result for stage, (_, result) in shown.items()}
    with figure_style():
        sections = [_laid_out(name, shown[name][0], results, figures, files) for name in shown]
    template = templates().get_template("report.html")
    page = template.render(
        title=folder.resolve().name,
        sections=sections,
        left_out=left_out and Text(left_out),
        figures=figures,
        embed=lambda stem, suffix: data_url(suffix, files[f"{stem}.{suffix}"]),
    )
    write_exports(folder, files)
    write_bytes(path, page.encode())
    return path


def sections_of(
    folder: Path, stages: Iterable[str]
) -> tuple[dict[str, tuple[Section, Any]], str | None]:
    """The run and those of the stages that are current, read; and a note on all the stale ones."""
    shown: dict[str, tuple[Section, Any]] = {}
    if (folder / MANIFEST).exists():
        shown["collection"] = collection.SECTION, Run(folder)
    standing = Standing.of_page(folder)
    for stage in stages:
        if has_result(folder, stage) and not (standing and stage in standing.stale):
            section = STAGES[stage].section()
            shown[stage] = section, section.result.read(folder)
    if not shown:
        raise JaxgeomError(f"{folder} holds no run and no results; run `jaxgeom analyze` first.")
    return shown, standing.note() if standing else None


def _laid_out(
    stage: str, section: Section, results: Mapping[str, Any], vector: str, files: dict[str, bytes]
) -> dict[str, Any]:
    """What the template shows of a stage. Its exports are added to `files`."""
    from jaxgeom.report.exports import figure_files, table_files, table_frame

    def add(kind: str, name: str, by_suffix: Mapping[str, bytes]) -> str:
        stem = f"{kind}/{stage}-{name}"
        files.update({f"{stem}.{suffix}": content for suffix, content in by_suffix.items()})
        return stem

    result = results[stage]
    blocks: list[tuple[Text | Table, str | None]] = []
    for place, block in enumerate(section.tables(result), 1):
        stem = None
        if isinstance(block, Table):
            stem = add("tables", block.name or str(place), table_files(table_frame(block)))
        blocks.append((block, stem))
    if (rows := section.rows(result)) is not None:
        add("tables", "rows", table_files(rows))
    plots = [
        (plot, add("figures", plot.name, figure_files(plot.figure, vector)))
        for plot in section.plots(result)
    ]
    blocks.sort(key=lambda each: each[0].detail)
    above = section.above_figures or sum(not block.detail for block, _ in blocks)
    return {
        "stage": stage,
        "title": section.title,
        "above": blocks[:above],
        "below": blocks[above:],
        "plots": plots,
        "browser": section.browser(result, results),
    }
