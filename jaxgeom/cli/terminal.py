"""Printing a folder's results."""

from collections.abc import Sequence
from pathlib import Path

from rich import box, table, text
from rich.console import Console

import jaxgeom
from jaxgeom.report.blocks import Table, Text


def show(folder: str | Path, *stages: str) -> None:
    """How a command ends: with the stages' summary, and the report's place."""
    print_results(folder, *stages)
    print(f"Report: {jaxgeom.write_report(folder)}")


def print_results(folder: str | Path, *stages: str, details: bool = False) -> None:
    """Print what ran, then the summary of the given stages that the folder holds."""
    from jaxgeom.report.page import sections_of

    shown, left_out = sections_of(Path(folder), stages)
    for section, result in shown.values():
        blocks = [block for block in section.tables(result) if details or not block.detail]
        print_blocks(section.title, blocks)
    if left_out:
        print_blocks("Left out", [Text(left_out)])


def print_blocks(title: str, blocks: Sequence[Text | Table]) -> None:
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
