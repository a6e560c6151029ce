"""Printing a folder's results: a summary that fits one screen, or with --details everything."""

import sys
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rich import box, table, text
from rich.console import Console, Group, RenderableType
from rich.rule import Rule

from jaxgeom.cli.verbosity import OUTPUT, height
from jaxgeom.report.blocks import Table, Term, Text

if TYPE_CHECKING:
    from jaxgeom.report.findings import Finding
    from jaxgeom.report.page import Report

_STYLES = {"found": "bold green", "explained by its control": "bold yellow"}


def show(
    folder: str | Path, *stages: str, figures: Literal["pdf", "svg"] = "svg", then: str = ""
) -> None:
    """How a command ends: with what the stages found, the report's place, and a line `then`."""
    from jaxgeom.report.page import Report

    report = Report(Path(folder))
    ending = f"Report: {report.path}\n{then}".strip()
    _print(report, stages, OUTPUT.details, OUTPUT.room - height(ending))
    report.write(figures)
    print(ending)


def print_results(folder: str | Path, *stages: str, details: bool = False) -> None:
    """Print what ran, and what those of the stages that the folder holds have found."""
    from jaxgeom.report.page import Report

    _print(Report(Path(folder)), stages, details or OUTPUT.details, OUTPUT.room)


def print_rows(lines: Sequence[str], then: str = "", *, is_saved: bool = False) -> None:
    """Data is whole for a pipe, unless it `is_saved` elsewhere; a terminal gets its start."""
    if OUTPUT.details or not (is_saved or sys.stdout.isatty()):
        print(*lines, *filter(None, [then]), sep="\n")
        return
    hint, width = "Add --details for every row in full.", _console().width
    room = max(OUTPUT.room - height(f"{hint}\n{then}"), 2)
    shown = [x if len(x) <= width else f"{x[: width - 1]}…" for x in lines[:room]]
    print(*shown, *[hint] * (shown != list(lines)), *filter(None, [then]), sep="\n")


def print_blocks(title: str, blocks: Sequence[Text | Table]) -> None:
    console = _console()
    console.rule(text.Text(title))
    for block in blocks:
        console.print(_block(block, console.width, meanings=True))


def _print(report: "Report", stages: Sequence[str], details: bool, room: int) -> None:
    shown, console = report.shown(stages), _console()

    def fits(*parts: RenderableType) -> bool:
        return len(console.render_lines(Group(*parts, *filter(None, [report.left_out])))) <= room

    if list(shown) == ["collection"]:
        blocks = [block for block in shown["collection"].blocks if details or not block.detail]
        facts = Group(Rule("Run"), *(_block(x, console.width, meanings=True) for x in blocks))
        console.print(facts if details or fits(facts) else _summary(report, stages, fits))
    elif details:
        console.print(*report.about(stages), sep="\n")
        for part in shown.values():
            console.rule(text.Text(part.title))
            console.print(Group(*map(_finding, part.findings)))
            for block in part.blocks:
                console.print(_block(block, console.width, meanings=True))
    else:
        console.print(_summary(report, stages, fits))
    if report.left_out:
        console.print(report.left_out)


def _summary(report: "Report", stages: Sequence[str], fits: Callable[..., bool]) -> Group:
    """The findings; then the cautions and the first table, as far as they fit."""
    from jaxgeom.report.findings import FEWEST, MOST

    hint, about = text.Text("Add --details for the rest.", "dim"), report.about(stages)
    measured = [part for name, part in report.shown(stages).items() if name != "collection"]
    rule = Rule(text.Text(" · ".join(x.title for x in measured if x.findings)))
    # The last findings give way first, then the introduction, then all findings but one.
    choices = [(about, most) for most in range(MOST, FEWEST - 1, -1)]
    choices += [(about[:1], FEWEST), *(([], most) for most in range(FEWEST, 0, -1))]
    parts: list[RenderableType] = []
    for said, most in choices:
        parts = [rule, *said, *(_finding(x) for _, x in report.findings(stages, most)[:most])]
        if fits(*parts, hint):
            break
    blocks = [block for part in measured for block in part.blocks]
    extras: list[Text | Table] = [
        block for block in blocks if isinstance(block, Text) and block.caution
    ]
    extras += [block for block in blocks if isinstance(block, Table) and not block.detail][:1]
    for block in extras:
        if fits(*parts, more := _block(block, _console().width, meanings=False), hint):
            parts.append(more)
    return Group(*parts, hint)


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def _finding(finding: "Finding") -> text.Text:
    strength, console = f"[{finding.strength}]", _console()
    lines = textwrap.wrap(
        f"* {strength} {finding.sentence}",
        console.width,
        subsequent_indent="  ",
        break_on_hyphens=False,
    )
    item = text.Text("\n".join(lines))
    item.stylize(_STYLES.get(finding.strength, "bold"), 2, 2 + len(strength))
    return item


def _block(block: Text | Table, width: int, *, meanings: bool) -> RenderableType:
    if isinstance(block, Text):
        return text.Text(block.text)
    whole = _unbroken(block, width)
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
    defined: dict[str, None] = {}
    for row in block.cells():
        grid.add_row(*map(text.Text, row))
        said = [cell.meaning for cell in row if isinstance(cell, Term) and cell.meaning]
        if said and meanings:
            defined[f"{row[0]}: {'; '.join(said)}."] = None
    legend = (text.Text(line, "dim") for line in defined)
    return Group(text.Text(block.caption, "italic"), grid, *legend, *[""] * meanings)


def _unbroken(block: Table, width: int) -> set[int]:
    """The columns of intervals, if they can stay on one line while the others wrap at spaces."""
    places, needed = set(), -2
    for place, cells in enumerate(zip(block.columns, *block.cells(), strict=True)):
        if any(cell.endswith("]") for cell in cells[1:]):
            places.add(place)
        parts = cells if place in places else " ".join(cells).split()
        needed += 2 + max(map(len, parts), default=0)
    return places if needed <= width else set()
