"""`jaxgeom train-operators` and `jaxgeom predict`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import jaxgeom
from jaxgeom.analysis.operators.options import Options, PredictOptions
from jaxgeom.cli.options import given_options, with_options
from jaxgeom.cli.terminal import print_rows
from jaxgeom.cli.views import LayerFlag, PartFlag, UnitFlag, show_view
from jaxgeom.errors import JaxgeomError
from jaxgeom.recipe import Recipe
from jaxgeom.store.view import DEFAULT, chosen_view

KINDS = "linear, mlp, deeponet, turbo, spectral_kan, ridge or ridge_velocity"


@with_options(Recipe, without=("warmup", "clip_norm"))
@with_options(Options, without=("kinds", "recipe", "targets"))
def train_operators(
    context: Context,
    run: Annotated[Path, Argument(help="A run folder.")],
    operator: Annotated[
        list[str] | None, Option(help=f"{KINDS}; repeat for several. By default, all.")
    ] = None,
    target: Annotated[
        list[str] | None, Option(help="end or before_answer. By default, both.")
    ] = None,
    layer: LayerFlag = None,
    unit: UnitFlag = None,
    part: PartFlag = None,
    mesh: Annotated[
        str | None, Option(metavar="DATAxMODEL", help="By default, weights span all devices.")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Replace operators that were trained with other options.")
    ] = False,
    **_: Any,
) -> None:
    """Learn to predict a chain's end from its start, beside baselines. The same command resumes."""
    view = chosen_view(layer, unit, part) or DEFAULT
    found = jaxgeom.train_operators(
        run,
        kinds=operator or Options.kinds,
        targets=target or Options.targets,
        recipe=Recipe(**given_options(context, Recipe)),
        mesh=mesh,
        replace=replace,
        **vars(view),
        **given_options(context, Options),
    )
    show_view((found.view or view).folder(run), "operators")


@with_options(PredictOptions)
def predict(
    context: Context,
    folder: Annotated[Path, Argument(help="A run with trained operators, or one saved operator.")],
    data: Annotated[Path | None, Option(metavar="FILE", help="Rows in place of the hub's.")] = None,
    operator: Annotated[
        str | None, Option(help=f"{KINDS}. By default, the best on the validation rows.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save every answer as JSON Lines.")
    ] = None,
    layer: LayerFlag = None,
    unit: UnitFlag = None,
    part: PartFlag = None,
    **_: Any,
) -> None:
    """Answer prompts from the prefill and at most one decoding step."""
    from jaxgeom.store.earlier import write_answers
    from jaxgeom.store.ownership import refuse_all_but_answers

    if out and (out.is_dir() or (data and out.resolve() == data.resolve())):
        raise JaxgeomError(f"--out {out} is a folder or the --data file; name a new .jsonl file.")
    if out:
        refuse_all_but_answers(out)

    options = given_options(context, PredictOptions)
    predictions = jaxgeom.predict(
        folder, data, kind=operator, layer=layer, unit=unit, part=part, **options
    )
    frame = predictions.to_frame()
    if out:
        write_answers(out, frame.to_json(orient="records", lines=True, force_ascii=False).encode())
    shown = frame.drop(columns="token").dropna(axis=1, how="all")
    print_rows(shown.to_string(index=False).split("\n"), str(predictions), is_saved=bool(out))
