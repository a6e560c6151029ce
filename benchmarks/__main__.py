"""`python -m benchmarks`: every feature beside its peers."""

import importlib
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from benchmarks.case import Case, Size
from benchmarks.inputs import Sources
from benchmarks.processes import drop_overrides
from benchmarks.runner import Runner, make_inputs
from benchmarks.summary import summary_cases
from benchmarks.table import print_timings
from benchmarks.timing import REPEATS
from jaxgeom.cli.app import new_app

FEATURES = (
    *("help", "kernels", "geometry", "compare", "report", "operators", "energy", "rank"),
    *("classifier", "topology", "guided", "predict", "fork", "collect", "edits", "replay"),
    *("drift", "screen", "layers", "decoder"),
)

Rows = Annotated[Path | None, typer.Option(metavar="FILE", help="By default it is downloaded.")]


def cases_of(features: Sequence[str]) -> list[Case]:
    modules = [importlib.import_module(f"benchmarks.features.{name}") for name in features]
    return [case for module in modules for case in module.CASES]


def main(
    features: Annotated[
        list[str] | None, typer.Argument(help=f"By default all: {', '.join(FEATURES)}.")
    ] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(help="small, large or target; repeat for several. By default the first two."),
    ] = None,
    summary: Annotated[
        bool, typer.Option(help="The manual's short table, in place of features and sizes.")
    ] = False,
    repeats: Annotated[int, typer.Option(min=1, help="Processes for each timing.")] = REPEATS,
    match: Annotated[str, typer.Option(help="Only cases with this text in job or input.")] = "",
    only: Annotated[
        Literal["inputs", "jaxgeom", "peers", "table"] | None,
        typer.Option(help="Do this part alone, and take the others from --out."),
    ] = None,
    out: Annotated[Path, typer.Option(help="Keeps inputs and timings.")] = Path("runs/benchmarks"),
    gsm8k: Rows = None,
    scotus: Rows = None,
    eobqa: Rows = None,
    solutions: Rows = None,
) -> None:
    """Time the chosen cases, then print their saved timings as Markdown."""
    sizes, out = size or ["small", "large"], out.resolve()
    if unknown := set(features or ()) - set(FEATURES) | set(sizes) - set(get_args(Size)):
        raise typer.BadParameter(f"There is no feature or size {min(unknown)!r}; see --help.")
    if summary:
        cases = summary_cases(cases_of(FEATURES))
    else:
        cases = [case for case in cases_of(features or FEATURES) if case.size in sizes]
    cases = [case for case in cases if match in case.title]

    drop_overrides()
    sources = Sources(*(path and path.resolve() for path in (gsm8k, scotus, eobqa, solutions)))
    runner = Runner(out / "timings", repeats, only in (None, "jaxgeom"), only in (None, "peers"))
    problems = []
    for case in cases if only != "table" else ():
        start = time.perf_counter()
        try:
            runner.time_case(case, make_inputs(case, sources, out / "inputs"))
        except ChildProcessError as error:
            problems.append(f"{case.title} failed in {error}")
        print(f"{case.title}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
    if only != "inputs":
        problems += print_timings(cases, runner.store, worst_first=not summary)
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    app = new_app()
    app.command()(main)
    app()
