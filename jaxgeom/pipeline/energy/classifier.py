"""The optional fine-tuning stage: train the valid-chain classifier and test it."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from jaxgeom.analysis.energy.embedding import embed_chains
from jaxgeom.analysis.energy.measures import measure_energies
from jaxgeom.analysis.energy.statistics import majority_rate
from jaxgeom.chains.sources import ChainSource, load_chains
from jaxgeom.chains.splitting import Split
from jaxgeom.chains.text import TextChains
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import JaxgeomError, notices
from jaxgeom.recipe import Recipe
from jaxgeom.statistics.auroc import auroc_difference, auroc_interval
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import Evidence, Verdict, decide
from jaxgeom.store.earlier import keep_earlier
from jaxgeom.store.origin import Input, Origin, checksum_of
from jaxgeom.store.provenance import claim, saved_origin
from jaxgeom.store.results import write_result
from jaxgeom.store.run import Run
from jaxgeom.training.classifier import FINE_TUNING, fine_tune, split_chains
from jaxgeom_models.bert.encoder import DEFAULT_ENCODER
from jaxgeom_models.checkpoint import Checkpoint


@dataclasses.dataclass(frozen=True)
class ClassifierScore:
    """Scores on the test questions; what is saved as results/classifier.json."""

    auroc: dict[str, Interval]
    """Of the classifier, and of the untuned encoder's relevance and −H."""
    gain_over_relevance: Interval
    verdict: Verdict
    """On that gain."""
    accuracy: float
    majority_rate: float
    train_loss: list[float]
    validation_loss: list[float]
    best_epoch: int
    counts: dict[str, int]
    options: dict[str, Any]


def train_classifier(
    source: ChainSource,
    out: str | Path,
    *,
    model: str | Path | None = None,
    recipe: Recipe = FINE_TUNING,
    seed: int = 42,
    split: Split = "sentences",
    limit: int | None = None,
) -> ClassifierScore:
    """Fine-tune BERT on labelled chains, divided 70/15/15 by question, into `out`/classifier.

    `ChainClassifier.load(out)` opens it again. The same call resumes.
    """
    import pandas as pd

    use_compilation_cache()
    if not 0 <= seed < 2**31:
        raise JaxgeomError(f"The seed is {seed}; give a number from 0 to {2**31 - 1}.")
    loaded = load_chains(source, split=split, limit=limit)
    chains = TextChains([chain for chain in loaded if chain.label is not None], loaded.source)
    if not len(chains):
        raise JaxgeomError(f"No chain in {loaded.source} has a label; add a column 'label'.")
    parts = split_chains(chains.chains, seed)
    train, validation, test = ([chains.chains[row] for row in part] for part in parts)
    checkpoint, folder = Checkpoint.open(model or DEFAULT_ENCODER), Path(out)
    choices = {"revision": checkpoint.revision, "seed": seed, "split": split, "limit": limit}
    origin = Origin((_input(source, chains),), choices | dataclasses.asdict(recipe))
    with claim(folder, ["classifier"], origin):
        if saved_origin(folder, "classifier") not in (None, origin):
            keep_earlier(folder, "classifier")
        classifier, fitted = fine_tune(
            checkpoint,
            train,
            validation,
            folder / "classifier",
            recipe=recipe,
            seed=seed,
            on_epoch=_print_epoch,
        )
        held_out = TextChains(test, chains.source)
        labels, groups = held_out.labels, held_out.groups
        untuned = measure_energies(embed_chains(held_out, checkpoint.name, with_ends=False))
        chance = classifier.predict(test)
        scores = {
            "classifier": chance,
            "relevance": untuned["relevance"],
            "energy": -untuned["energy_published"],
        }
        counts = {name: len(rows) for name, rows in parts._asdict().items()} | {
            "test_valid": int(labels.sum()),
            "unlabelled": len(loaded) - len(chains),
            "blank_rows": loaded.blank_rows,
            "cut": sum(encoded.cut for encoded in classifier.encode(chains)),
        }
        options = {"source": chains.source, "model": checkpoint.name, "seed": seed, "split": split}
        score = ClassifierScore(
            {name: auroc_interval(values, labels, groups) for name, values in scores.items()},
            *judge_classifier(chance, scores["relevance"], labels, groups),
            float(np.mean((chance > 0.5) == labels)),
            majority_rate(labels),
            fitted.train_loss,
            fitted.validation_loss,
            fitted.best_epoch,
            counts,
            options | {"revision": checkpoint.revision} | dataclasses.asdict(recipe),
        )
        rows = {"id": np.array(chains.ids)[parts.test], "label": labels == 1, **scores}
        write_result(folder, "classifier", score, pd.DataFrame(rows), origin)
    return score


def _input(source: ChainSource, chains: TextChains) -> Input:
    if isinstance(source, Run | str | Path):
        return Input.of(source)
    return Input("memory", chains.source, content_crc32=checksum_of(list(chains)))


def judge_classifier(
    chance: np.ndarray, relevance: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[Interval, Verdict]:
    """The classifier's gain in AUROC over relevance on the test chains, and the verdict on it."""
    gain = auroc_difference(chance, relevance, labels, groups)
    return gain, decide("classifier.relevance", Evidence(gain, limits=(-1, 1)))


def _print_epoch(epoch: int, train: float, validation: float) -> None:
    notices.info(f"Epoch {epoch}: training loss {train:.4f}, validation {validation:.4f}")
