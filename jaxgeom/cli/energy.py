"""`jaxgeom energy`, `rank` and `train-classifier`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import jaxgeom
from jaxgeom.chains.splitting import Split
from jaxgeom.cli.options import Limit

Source = Annotated[
    Path,
    Argument(help="A run folder, or rows with question, steps and perhaps answer, label and id."),
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="Where results go; by default, the run folder.")
]
Encoder = Annotated[
    str | None,
    Option(metavar="ID_OR_DIR", help="A BERT; by default google-bert/bert-base-uncased."),
]
Variant = Annotated[
    Literal["published", "equations", "operational"], Option(help="The definition of H.")
]
Pooling = Annotated[Literal["mean", "max", "cls"], Option(help="How tokens become one vector.")]
Goal = Annotated[
    Literal["both", "question", "answer"], Option(help="The text that relevance is measured to.")
]
Steps = Annotated[Split, Option(help="How a chain written as one text is divided into steps.")]


def energy(
    source: Source,
    out: Out = None,
    model: Encoder = None,
    variant: Variant = "published",
    pooling: Pooling = "mean",
    goal: Goal = "both",
    split: Steps = "sentences",
    limit: Limit = None,
) -> None:
    """Embed each step with BERT and run the Hamiltonian analysis, with its controls."""
    from jaxgeom.cli.terminal import show
    from jaxgeom.pipeline.energy.measure import analyze_energy

    folder = analyze_energy(
        source,
        out,
        model=model,
        limit=limit,
        variant=variant,
        pooling=pooling,
        goal=goal,
        split=split,
    )
    show(folder, "energy", "correctness")


def rank(
    source: Source,
    model: Encoder = None,
    variant: Variant = "published",
    pooling: Pooling = "mean",
    goal: Goal = "both",
    split: Steps = "sentences",
    classifier: Annotated[
        Path | None, Option(metavar="DIR", help="Add this classifier's probability of validity.")
    ] = None,
) -> None:
    """Print each question's chains as JSON lines, lowest energy first."""
    import json

    from jaxgeom.store.records import plain

    judge = jaxgeom.ChainClassifier.load(classifier) if classifier else None
    ranking = jaxgeom.rank_chains(
        source, model=model, variant=variant, pooling=pooling, goal=goal, split=split
    )
    rows = plain(ranking)
    if judge:
        chances = judge.predict(ranked.chain for ranked in ranking)
        rows = [row | {"validity": x} for row, x in zip(rows, chances.tolist(), strict=True)]
    for row in rows:
        chain = row.pop("chain")
        print(json.dumps(row | chain))


def train_classifier(
    source: Source,
    out: Out = None,
    model: Encoder = None,
    epochs: Annotated[int | None, Option(metavar="N", help="By default 3.")] = None,
    learning_rate: Annotated[float | None, Option(help="By default 3e-5.")] = None,
    batch_size: Annotated[
        int | None, Option(metavar="N", help="About N chains a step; by default 16.")
    ] = None,
    seed: Annotated[int, Option(help="Seeds the split, the order and dropout.")] = 42,
    split: Steps = "sentences",
    limit: Limit = None,
) -> None:
    """Fine-tune BERT to tell valid chains from invalid ones. The same command resumes."""
    import dataclasses

    from jaxgeom.cli.terminal import show
    from jaxgeom.pipeline.energy import classifier
    from jaxgeom.pipeline.energy.measure import output_folder
    from jaxgeom.training.classifier import FINE_TUNING

    given: dict = {"epochs": epochs, "learning_rate": learning_rate, "batch_size": batch_size}
    recipe = dataclasses.replace(FINE_TUNING, **{k: v for k, v in given.items() if v is not None})
    folder = output_folder(source, out)
    classifier.train_classifier(
        source, folder, model=model, recipe=recipe, seed=seed, split=split, limit=limit
    )
    show(folder, "classifier")
