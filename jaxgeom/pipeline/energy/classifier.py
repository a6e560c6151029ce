"""The optional fine-tuning stage: train the valid-chain classifier and test it."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from jaxgeom.analysis.energy.chains import measure_energies
from jaxgeom.analysis.energy.controls import judge_classifier
from jaxgeom.analysis.energy.embedding import embed_chains
from jaxgeom.analysis.energy.options import EnergyOptions
from jaxgeom.analysis.energy.paper import majority_rate
from jaxgeom.analysis.energy.result import ClassifierResult, FineTuning
from jaxgeom.chains.sources import ChainSource
from jaxgeom.chains.splitting import Split
from jaxgeom.chains.text import TextChains
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import JaxgeomError, require
from jaxgeom.pipeline.energy.measure import open_chains
from jaxgeom.recipe import FINE_TUNING, Recipe
from jaxgeom.statistics.auroc import auroc_interval
from jaxgeom.store.earlier import keep_earlier
from jaxgeom.store.origin import Origin
from jaxgeom.store.provenance import claim, saved_origin
from jaxgeom.training.classifier import fine_tune, split_chains
from jaxgeom_models.bert.encoder import DEFAULT_ENCODER
from jaxgeom_models.checkpoint import Checkpoint


def train_classifier(
    source: ChainSource,
    out: str | Path | None = None,
    *,
    model: str | Path | None = None,
    recipe: Recipe = FINE_TUNING,
    seed: int = 42,
    split: Split = "sentences",
    limit: int | None = None,
) -> ClassifierResult:
    """Fine-tune BERT to tell valid chains from invalid ones. The same call resumes.

    Args:
      source: chains, as `measure_energy` takes them. Those with a label are divided 70/15/15 by
        question.
      out: the folder for classifier/ and the results. By default it is the run's own.
      model: a BERT's hub id or folder. By default bert-base-uncased.
      recipe: how to train. Its batch size is counted in chains.
      seed: decides the division, the order of the chains and dropout.
      split: how a chain written as one text is divided into steps.
      limit: use only this many chains, from the first.

    Returns:
      The classifier's scores on the test questions, beside those of the untuned encoder.

    Example:
      scores = jaxgeom.train_classifier("chains.jsonl", "runs/chains")
      jaxgeom.ChainClassifier.load("runs/chains").predict("new.jsonl")
    """
    use_compilation_cache()
    import pandas as pd

    require(0 <= seed < 2**31, "seed", seed, f"give a number from 0 to {2**31 - 1}")
    _, folder, loaded, given = open_chains(source, out, EnergyOptions(split=split, limit=limit))
    chains = TextChains([chain for chain in loaded if chain.label is not None], loaded.source)
    if not len(chains):
        raise JaxgeomError(f"No chain in {loaded.source} has a label; add a column 'label'.")
    parts = split_chains(chains.chains, seed)
    train, validation, test = ([chains.chains[row] for row in part] for part in parts)
    checkpoint = Checkpoint.open(model or DEFAULT_ENCODER)
    choices = asdict(recipe)
    choices.update(revision=checkpoint.revision, seed=seed, split=split)
    origin = Origin((given,), choices | {"limit": limit})
    with claim(folder, ["classifier"], origin):
        if saved_origin(folder, "classifier") not in (None, origin):
            keep_earlier(folder, "classifier")
        weights = folder / "classifier"
        classifier, fitted = fine_tune(checkpoint, train, validation, weights, recipe, seed)
        held_out = TextChains(test, chains.source)
        labels, groups = held_out.labels, held_out.groups
        embedded = embed_chains(held_out, EnergyOptions(checkpoint.name), with_ends=False)
        untuned, chance = measure_energies(embedded), classifier.predict(test)
        scores = {
            "classifier": chance,
            "relevance": untuned["relevance"],
            "energy": -untuned["energy_published"],
        }
        counts = parts.sizes() | {
            "test_valid": int(labels.sum()),
            "unlabelled": len(loaded) - len(chains),
            "blank_rows": loaded.blank_rows,
            "cut": sum(encoded.cut for encoded in classifier.encode(chains)),
        }
        gain, verdict = judge_classifier(chance, scores["relevance"], labels, groups)
        rows = {"id": np.array(chains.ids)[parts.test], "label": labels == 1, **scores}
        result = ClassifierResult(
            {name: auroc_interval(values, labels, groups) for name, values in scores.items()},
            gain,
            float(np.mean((chance > 0.5) == labels)),
            majority_rate(labels),
            fitted.train_loss,
            fitted.validation_loss,
            fitted.best_epoch,
            counts,
            FineTuning(source=chains.source, model=checkpoint.name, **choices),
            verdict,
            table=pd.DataFrame(rows),
        )
        result.save(folder, origin)
    return result
