"""report.html, its exports and the terminal summary, all from saved results only."""

import base64
import importlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from jaxgeom.errors import JaxgeomError
from jaxgeom.report.blocks import Table, Text, figure_style
from jaxgeom.store.exports import write_exports
from jaxgeom.store.files import atomic_write
from jaxgeom.store.manifest import MANIFEST
from jaxgeom.store.ownership import is_foreign, refuse_foreign
from jaxgeom.store.provenance import Standing
from jaxgeom.store.results import has_result, read_per_example, result_path
from jaxgeom.store.stages import STAGES

# Each stage has a module here with its TITLE and `tables(folder)`, and may have `plots(folder)`,
# `browser(folder)`, `rows(folder)` to export in place of results/STAGE.parquet, and ABOVE_FIGURES,
# how many blocks precede the figures if not its whole summary.

_PAGES = ("report.html", "jaxgeom-report.html")  # the second, where the first is the user's own
_MEDIA = {
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".pdf": "application/pdf",
    ".csv": "text/csv",
}


def write_report(folder: str | Path, figures: Literal["pdf", "svg"] = "svg") -> Path:
    """Write one self-contained report.html with every current stage that the folder holds.

    Its figures also go to exports/figures, as PNG and in the format `figures`, and its tables to
    exports/tables, as CSV and Parquet.
    """
    import jinja2
    import matplotlib

    if figures not in ("pdf", "svg"):
        raise JaxgeomError(f"Figures come as pdf or svg, not {figures}; choose one of those.")
    folder, files = Path(folder), dict[str, bytes]()
    path = next((folder / n for n in _PAGES if not is_foreign(folder / n)), folder / _PAGES[0])
    refuse_foreign(filter(is_foreign, [path]))
    modules, left_out = _modules(folder, STAGES)
    with matplotlib.rc_context(figure_style()):  # type: ignore[arg-type]
        sections = [
            _section(folder, stage, module, figures, files) for stage, module in modules.items()
        ]
    templates = jinja2.Environment(loader=jinja2.PackageLoader("jaxgeom.report"), autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": ",:", "ensure_ascii": False}
    page = templates.get_template("report.html").render(
        title=folder.resolve().name,
        sections=sections,
        left_out=left_out and Text(left_out),
        figures=figures,
        embed=lambda name: _data_url(name, files[name]),
    )
    write_exports(folder, files)
    with atomic_write(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return path


def show(folder: str | Path, *stages: str) -> None:
    """How a command ends: with the stages' summary, and the report's place."""
    print_results(folder, *stages)
    print(f"Report: {write_report(folder)}")


def print_results(folder: str | Path, *stages: str, details: bool = False) -> None:
    """Print what ran, then the summary of the given stages that the folder holds."""
    modules, left_out = _modules(Path(folder), stages)
    for module in modules.values():
        blocks = [block for block in module.tables(Path(folder)) if details or not block.detail]
        print_blocks(module.TITLE, blocks)
    if left_out:
        print_blocks("Left out", [Text(left_out)])


def print_blocks(title: str, blocks: Sequence[Text | Table]) -> None:
    from rich import box, table, text
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    console.rule(text.Text(title))
    for block in blocks:
        if isinstance(block, Text):
            console.print(block.text)
            continue
        whole = _unbroken(block, console.width)
        grid = table.Table(
            *(
                table.Column(name, overflow="fold", no_wrap=place in whole)
                for place, name in enumerate(block.columns)
            ),
            box=box.SIMPLE_HEAD,
            show_header=any(block.columns),
            show_edge=False,
            pad_edge=False,
            collapse_padding=True,
        )
        for row in block.cells():
            grid.add_row(*row)
        console.print(block.caption, style="italic")
        console.print(grid)
        console.line()


def _unbroken(block: Table, width: int) -> set[int]:
    """The columns of intervals, if they can stay on one line while the others wrap at spaces."""
    places, needed = set(), -2
    for place, cells in enumerate(zip(block.columns, *block.cells(), strict=True)):
        if any(cell.endswith("]") for cell in cells[1:]):
            places.add(place)
        parts = cells if place in places else " ".join(cells).split()
        needed += 2 + max(map(len, parts), default=0)
    return places if needed <= width else set()


def _modules(folder: Path, stages: Iterable[str]) -> tuple[dict[str, ModuleType], str | None]:
    """Those of the stages that are to be shown, and a note on all the folder's stale ones."""
    held = ["collection"] if (folder / MANIFEST).exists() else []
    standing = Standing.of_page(folder)
    stale = standing.stale if standing else {}
    held += [stage for stage in stages if has_result(folder, stage) and stage not in stale]
    if not held:
        raise JaxgeomError(f"{folder} holds no run and no results; run `jaxgeom analyze` first.")
    modules = {stage: importlib.import_module(f"jaxgeom.report.{stage}") for stage in held}
    return modules, standing.note() if standing else None


def _section(
    folder: Path, stage: str, module: ModuleType, vector: str, files: dict[str, bytes]
) -> dict[str, Any]:
    """What the template shows of a stage. Its exports are added to `files`."""
    from jaxgeom.report.exports import figure_files, table_files, table_frame

    def add(kind: str, name: str, by_suffix: Mapping[str, bytes]) -> str:
        stem = f"{kind}/{stage}-{name}"
        files.update({f"{stem}.{suffix}": content for suffix, content in by_suffix.items()})
        return stem

    blocks: list[tuple[Text | Table, str | None]] = []
    for place, block in enumerate(module.tables(folder), 1):
        stem = None
        if isinstance(block, Table):
            stem = add("tables", block.name or str(place), table_files(table_frame(block)))
        blocks.append((block, stem))
    if hasattr(module, "rows"):
        add("tables", "rows", table_files(module.rows(folder)))
    elif (table := result_path(folder, stage, ".parquet")).exists() and not is_foreign(table):
        add("tables", "rows", table_files(read_per_example(folder, stage)))
    plots = [
        (plot, add("figures", plot.name, figure_files(plot.figure, vector)))
        for plot in (module.plots(folder) if hasattr(module, "plots") else ())
    ]
    browser = module.browser(folder) if hasattr(module, "browser") else None
    blocks.sort(key=lambda each: each[0].detail)
    above = getattr(module, "ABOVE_FIGURES", sum(not block.detail for block, _ in blocks))
    return {
        "stage": stage,
        "title": module.TITLE,
        "above": blocks[:above],
        "below": blocks[above:],
        "plots": plots,
        "browser": browser,
    }


def _data_url(name: str, content: bytes) -> str:
    return f"data:{_MEDIA[Path(name).suffix]};base64,{base64.b64encode(content).decode()}"
