"""The valid-chain classifier of *Optimizing AI Reasoning*, section 4.2.1: fine-tuned BERT."""

import dataclasses
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float

from jaxgeom.chains.sources import ChainSource, load_chains
from jaxgeom.chains.text import TextChain
from jaxgeom.errors import JaxgeomError, notices
from jaxgeom.recipe import Recipe
from jaxgeom.store.files import atomic_write, remove, write_json
from jaxgeom.training.checkpoints import restore_checkpoint
from jaxgeom.training.loop import Fit, fit
from jaxgeom.training.splits import Split, split_by_group
from jaxgeom_models.bert.classifier import BertClassifier
from jaxgeom_models.bert.encoder import map_sequences
from jaxgeom_models.bert.network import Bert, BertConfig
from jaxgeom_models.bert.packing import Encoded, Packed, encode, pack, row_width
from jaxgeom_models.bert.weights import one_device
from jaxgeom_models.checkpoint import Checkpoint

_CONFIG, _WEIGHTS, _TRAINING = "config.json", "weights", "training"


@dataclasses.dataclass(frozen=True)
class ChainClassifier:
    """Scores `[CLS] question [SEP] answer [SEP] step [SEP] ... step [SEP]`.

    Attributes:
      network: the fine-tuned BERT with its head.
      tokenizer: that of the BERT.

    Example:
      classifier = jaxgeom.ChainClassifier.load("runs/chains")
      chain = jaxgeom.TextChain("What can wind produce?", ["Wind turns turbines."], "power")
      classifier.predict([chain]), classifier.encode([chain])[0].cut
    """

    network: BertClassifier = dataclasses.field(repr=False)
    tokenizer: Any = dataclasses.field(repr=False)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open what `train_classifier` saved. It needs neither the hub nor the base model.

        Args:
          folder: the `out` of the training, or classifier/ in it.

        Returns:
          The classifier of the epoch with the lowest validation loss.
        """
        folder = Path(folder)
        if (folder / "classifier").is_dir():
            folder /= "classifier"
        if not ((folder / _CONFIG).exists() and (folder / _WEIGHTS).is_dir()):
            raise JaxgeomError(
                f"{folder} holds no finished classifier; run `jaxgeom train-classifier` first."
            )
        checkpoint = Checkpoint.open(folder)
        config = BertConfig.from_dict(checkpoint.config)
        graph, shapes = nnx.split(
            nnx.eval_shape(lambda: BertClassifier(Bert(config, nnx.Rngs(0)), nnx.Rngs(0)))
        )
        like = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=one_device()), shapes
        )
        network = nnx.merge(graph, restore_checkpoint(folder / _WEIGHTS, like))
        return cls(network, checkpoint.tokenizer())

    def encode(self, chains: Iterable[TextChain]) -> list[Encoded]:
        """The tokens that the network reads.

        Args:
          chains: their questions and answers are BERT's first segment, and their steps its second.

        Returns:
          Each chain's tokens, and whether they were cut to fit.
        """
        parts = [[chain.question, chain.answer, *chain.written_steps] for chain in chains]
        limit = self.network.bert.config.max_position_embeddings
        return encode(self.tokenizer, parts, limit, first_segment=2)

    def predict(self, chains: ChainSource) -> np.ndarray:
        """Score chains.

        Args:
          chains: as `measure_energy` takes them. One written as a text is divided into sentences.

        Returns:
          The probability that each chain is valid.
        """
        encoded = self.encode(load_chains(chains))
        return map_sequences(lambda batch: jax.nn.sigmoid(self.network(batch)), encoded, 1)[:, 0]


def split_chains(chains: Sequence[TextChain], seed: int) -> Split:
    """Divide the chains by question. The sets, and the order in each, follow from the texts."""

    def content(row: int) -> tuple[object, ...]:
        chain = chains[row]
        return chain.question, chain.answer, tuple(chain.steps), bool(chain.label)

    # As objects, since NumPy would pad every question to the longest.
    questions = np.array([chain.question.strip() for chain in chains], object)
    parts = split_by_group(questions, seed=seed)
    return Split(*(np.array(sorted(part, key=content)) for part in parts))


def fine_tune(
    checkpoint: Checkpoint,
    train: Sequence[TextChain],
    validation: Sequence[TextChain],
    folder: Path,
    recipe: Recipe,
    seed: int,
) -> tuple[ChainClassifier, Fit[BertClassifier]]:
    """Train every weight on labelled chains, and keep the best epoch in `folder`.

    The same call resumes after an interruption. An earlier classifier stays until this is done.
    """
    config, weights, training = (folder / name for name in (_CONFIG, _WEIGHTS, _TRAINING))
    base_rate = float(np.mean([bool(chain.label) for chain in train]))
    if not 0 < base_rate < 1:
        raise JaxgeomError(
            f"All {len(train)} training chains are {'valid' if base_rate else 'invalid'}; "
            "a classifier needs labelled chains of both kinds."
        )
    start = ChainClassifier(
        BertClassifier.from_pretrained(checkpoint, base_rate=base_rate, seed=seed),
        checkpoint.tokenizer(),
    )
    encoded = start.encode(train), start.encode(validation)
    width = row_width(max(len(each.tokens) for part in encoded for each in part))
    train_rows = _packed_rows(encoded[0], train, width)
    validation_rows = _packed_rows(encoded[1], validation, width)
    rows_per_batch = round(recipe.batch_size * len(train_rows["labels"]) / len(train))
    if weights.exists() and not training.exists():
        with atomic_write(training) as scratch:  # if it is this very job, no epoch is repeated
            shutil.copytree(weights, scratch)
    fitted = fit(
        start.network,
        _row_losses,
        train_rows,
        validation_rows,
        dataclasses.replace(recipe, batch_size=max(1, rows_per_batch)),
        seed=seed,
        folder=training,
        identity={"revision": checkpoint.revision},
        on_epoch=_announce,
    )
    remove(config)  # written last, it marks a finished classifier
    remove(weights)
    training.rename(weights)
    start.tokenizer.save_pretrained(folder)
    write_json(config, checkpoint.config)
    return ChainClassifier(fitted.model, start.tokenizer), fitted


def _announce(epoch: int, train: float, validation: float) -> None:
    notices.info(f"Epoch {epoch}: training loss {train:.4f}, validation {validation:.4f}")


def _packed_rows(encoded: list[Encoded], chains: Sequence[TextChain], width: int) -> dict[str, Any]:
    """Rows of several chains, weighted so that the mean over rows is the mean over chains."""
    batch = pack(encoded, width)
    labels = np.array([chain.label for chain in chains], np.float32)
    weights = (batch.owner >= 0) * np.float32(len(batch.owner) / len(chains))
    return {"batch": batch, "labels": labels[batch.owner], "weights": weights}


def _row_losses(
    network: BertClassifier, rows: dict[str, Any], key: Array | None
) -> Float[Array, " rows"]:
    batch: Packed = rows["batch"]
    losses = optax.sigmoid_binary_cross_entropy(network(batch, key), rows["labels"])
    return jnp.sum(losses * rows["weights"], axis=1)
