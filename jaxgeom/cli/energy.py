"""`jaxgeom energy`, `rank` and `train-classifier`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import jaxgeom
from jaxgeom.analysis.energy.options import EnergyOptions
from jaxgeom.cli.options import given_options, with_options
from jaxgeom.cli.terminal import print_rows, show
from jaxgeom.cli.views import LayerFlag, PartFlag, UnitFlag, show_view
from jaxgeom.recipe import FINE_TUNING, Recipe
from jaxgeom.store.view import chosen_view

Source = Annotated[
    Path,
    Argument(help="A run folder, or rows with question, steps and perhaps answer, label and id."),
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="Where results go; by default, the run folder.")
]


@with_options(EnergyOptions)
def energy(
    context: Context,
    source: Source,
    out: Out = None,
    layer: LayerFlag = None,
    unit: UnitFlag = None,
    part: PartFlag = None,
    **_: Any,
) -> None:
    """Embed each step with BERT and run the Hamiltonian analysis, with its controls.

    With --layer, --unit or --part, a run's own states take the place of BERT's.
    """
    from jaxgeom.pipeline.energy.measure import own_states_folder

    options = given_options(context, EnergyOptions)
    jaxgeom.energy(source, out, layer=layer, unit=unit, part=part, **options)
    view = chosen_view(layer, unit, part)
    show_view(
        own_states_folder(source, view, out) if view else out or source, "energy", "correctness"
    )


@with_options(EnergyOptions)
def rank(
    context: Context,
    source: Source,
    classifier: Annotated[
        Path | None, Option(metavar="DIR", help="Add this classifier's probability of validity.")
    ] = None,
    **_: Any,
) -> None:
    """Print each question's chains as JSON lines, lowest energy first."""
    from jaxgeom.store.records import plain

    options = given_options(context, EnergyOptions)
    lines = []
    for row in plain(jaxgeom.rank(source, classifier=classifier, **options)):
        if not classifier:
            del row["validity"]
        chain = row.pop("chain")
        lines.append(json.dumps(row | chain))
    print_rows(lines)


@with_options(EnergyOptions, without=("variant", "pooling", "goal", "dtype"))
@with_options(Recipe, without=("weight_decay", "warmup", "clip_norm"), defaults=FINE_TUNING)
def train_classifier(
    context: Context,
    source: Source,
    out: Out = None,
    seed: Annotated[int, Option(help="Seeds the split, the order and dropout.")] = 42,
    **_: Any,
) -> None:
    """Fine-tune BERT to tell valid chains from invalid ones. The same command resumes."""
    recipe = replace(FINE_TUNING, **given_options(context, Recipe))
    options = given_options(context, EnergyOptions)
    jaxgeom.train_classifier(source, out, recipe=recipe, seed=seed, **options)
    show(out or source, "classifier")
