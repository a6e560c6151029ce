"""One epoch of fine-tuning BERT as the valid-chain classifier, and its test scores."""

import dataclasses
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import DTYPES, Answer, Call, Case, Size, settings
from jaxgeom.store.results import read_per_example

SEED = 42


def labelled(folder: Path, sources: inputs.Sources, *, questions: int) -> None:
    """The chains, and for the peer jaxgeom's own split, batches, rates and starting head."""
    import optax

    from jaxgeom.chains.sources import load_chains
    from jaxgeom.models import Checkpoint
    from jaxgeom.recipe import FINE_TUNING
    from jaxgeom.training.classifier import ChainClassifier, split_chains
    from jaxgeom.training.loop import epoch_order
    from jaxgeom_models.bert.classifier import BertClassifier
    from jaxgeom_models.bert.packing import pack, row_width

    inputs.solutions(folder, sources, questions=questions)
    chains, checkpoint = load_chains(folder / "chains.jsonl"), Checkpoint.open(inputs.ENCODER)
    train, validation, test = split_chains(chains.chains, SEED)
    base_rate = chains.labels[train].mean()
    network = BertClassifier.from_pretrained(checkpoint, base_rate=base_rate, seed=SEED)
    encoded = ChainClassifier(network, checkpoint.tokenizer()).encode(chains)

    def rows(numbers: np.ndarray) -> list[dict[str, Any]]:
        return [
            {
                "input_ids": (tokens := encoded[i].tokens),
                "token_type_ids": [int(t >= encoded[i].second_segment) for t in range(len(tokens))],
                "label": chains.labels[i],
            }
            for i in numbers
        ]

    width = row_width(max(len(encoded[i].tokens) for i in (*train, *validation)))
    owner = pack([encoded[i] for i in train], width).owner
    size, weight = round(FINE_TUNING.batch_size * len(owner) / len(train)), len(owner) / len(train)
    batches = np.split(owner[epoch_order(len(owner), SEED, 1)], range(size, len(owner), size))
    warm = int(FINE_TUNING.warmup * len(batches))
    rate = optax.warmup_cosine_decay_schedule(0.0, FINE_TUNING.learning_rate, warm, len(batches))
    steps = [
        (rows(train[batch[batch >= 0]]), float(rate(step)), weight / len(batch))
        for step, batch in enumerate(batches)
    ]
    assert network.head.bias is not None
    head = {"weight": network.head.kernel[...].T.tolist(), "bias": network.head.bias[...].tolist()}
    plan = {"steps": steps, "validation": rows(validation), "test": rows(test), "head": head}
    (folder / "plan.json").write_text(json.dumps(plan))


def saved(out: Path) -> Answer:
    return {"chance": read_per_example(out, "classifier")["classifier"].to_numpy()}


def train(folder: Path) -> Call:
    from jaxgeom.recipe import FINE_TUNING

    def call(out: Path) -> Answer:
        recipe = dataclasses.replace(FINE_TUNING, epochs=1)
        jaxgeom.train_classifier(folder / "chains.jsonl", out, recipe=recipe, seed=SEED)
        return saved(out)

    return call


def _case(size: Size, questions: int, command: bool) -> Case:
    arguments = ["train-classifier", "{inputs}/chains.jsonl", "--out", "{out}", "--epochs", "1"]
    return Case(
        "Classifier, one epoch",
        f"{2 * questions:,} chains",
        size,
        partial(labelled, questions=questions),
        partial(train),
        arguments if command else (),
        saved,
        peers=settings("transformers", "peers.bert:classifier", dtype=DTYPES),
        tolerance={"chance": 0.002},  # each side draws its own dropout
        in_bfloat16={"chance": 0.02},
    )


CASES = [_case("small", 20, True), _case("large", 50, False)]
