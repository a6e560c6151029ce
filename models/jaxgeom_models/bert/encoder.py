"""Texts to vectors."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgeom_models.bert.network import Bert, first_token
from jaxgeom_models.bert.packing import Encoded, Packed, batches, encode
from jaxgeom_models.bert.weights import load_bert
from jaxgeom_models.checkpoint import Checkpoint
from jaxgeom_models.errors import ModelError
from jaxgeom_models.overlap import ON_CPU, Overlap

DEFAULT_ENCODER = "google-bert/bert-base-uncased"

Pooling = Literal["mean", "max", "cls"]


class TextEmbeddings(NamedTuple):
    """`vectors` [n d], and `cut` [n]: whether the text was longer than the model's context."""

    vectors: np.ndarray
    cut: np.ndarray


@dataclasses.dataclass(frozen=True)
class TextEncoder:
    """A pretrained BERT with its tokenizer.

    Attributes:
      checkpoint: its files.
      bert: its network.

    Example:
      encoder = TextEncoder.load()
      vectors, cut = encoder.embed(["Wind turns turbines.", "Cats purr."], pooling="cls")
    """

    checkpoint: Checkpoint
    bert: Bert = dataclasses.field(repr=False)

    @classmethod
    def load(cls, model: str | Path = DEFAULT_ENCODER, dtype: str = "float32") -> Self:
        """Open a pretrained BERT.

        Args:
          model: its hub id or its folder.
          dtype: of its matrix products: "float32", or the faster and less exact "bfloat16".

        Returns:
          The encoder.
        """
        if dtype not in ("float32", "bfloat16"):
            raise ModelError(f"There is no dtype {dtype!r}; choose float32 or bfloat16.")
        checkpoint = Checkpoint.open(model)
        return cls(checkpoint, load_bert(checkpoint, dtype))

    @property
    def dtype(self) -> Literal["float32", "bfloat16"]:
        return "float32" if self.bert.layers[0].up.kernel.dtype == jnp.float32 else "bfloat16"

    def embed(
        self,
        texts: Sequence[str],
        *,
        pooling: Pooling = "mean",
        on_batch: Callable[[int, int], None] | None = None,
    ) -> TextEmbeddings:
        """Pool the last layer over each text's tokens, [CLS] and [SEP] included.

        A text past the context loses its end. Texts with the same tokens are computed once, so
        their vectors are exactly equal.

        Args:
          texts: a list of texts.
          pooling: "mean", "max" or "cls".
          on_batch: called with the number of distinct texts done, and their total.

        Returns:
          The vectors, [n d], and whether each text was cut.
        """
        if pooling not in get_args(Pooling):
            raise ModelError(f"There is no pooling {pooling!r}; choose mean, max or cls.")
        if isinstance(texts, str):
            raise ModelError("embed takes a list of texts; put the one text in a list.")
        config = self.bert.config
        encoded = encode(
            self.checkpoint.tokenizer(), [[text] for text in texts], config.max_position_embeddings
        )
        vectors = map_sequences(
            lambda batch: _pool(self.bert(batch), batch.positions, pooling),
            encoded,
            config.hidden_size,
            on_batch,
        )
        return TextEmbeddings(vectors, np.array([sequence.cut for sequence in encoded], bool))


def map_sequences(
    function: Callable[[Packed], Array],
    sequences: Sequence[Encoded],
    width: int,
    on_batch: Callable[[int, int], None] | None = None,
) -> np.ndarray:
    """[n width]: what `function` gives at the first token of each sequence."""
    seen: dict[tuple[int, ...], int] = {}
    original = np.array([seen.setdefault(s.tokens, i) for i, s in enumerate(sequences)], int)
    distinct = np.array(list(seen.values()), int)
    results = np.empty((len(sequences), width), np.float32)
    done = 0

    def fetch(owner: np.ndarray, values: Array) -> None:
        nonlocal done
        starts = np.flatnonzero(owner >= 0)
        found = np.asarray(values).reshape(-1, width)[starts]
        if not np.isfinite(found).all():
            raise ModelError(
                "BERT gave NaN or infinity; use undamaged weights, with the tokenizer that came "
                "with them."
            )
        results[distinct[owner.flat[starts]]] = found
        done += len(starts)
        if on_batch:
            on_batch(done, len(distinct))

    # A CPU is fastest while a batch's activations fit its cache; an accelerator wants far more.
    batch_tokens, depth = (1024, ON_CPU) if jax.default_backend() == "cpu" else (16384, 1)
    overlap, running = Overlap(depth), []
    for batch in batches([sequences[i] for i in distinct], batch_tokens):
        running.append((batch.owner, overlap.call(function, batch)))
        if len(running) > depth:  # the device has the next batch while the host unpacks this one
            fetch(*running.pop(0))
    for last in running:
        fetch(*last)
    copies = np.flatnonzero(original != np.arange(len(sequences)))
    results[copies] = results[original[copies]]
    return results


@functools.partial(jax.jit, static_argnames="pooling")
def _pool(
    states: Float[Array, "tokens d"], positions: Int[Array, "rows width"], pooling: Pooling
) -> Float[Array, "tokens d"]:
    """Each sequence's vector, in the place of its first token."""
    if pooling == "cls":
        return states
    sequence, count = first_token(positions).ravel(), len(states)
    if pooling == "max":
        return jax.ops.segment_max(states, sequence, count, indices_are_sorted=True)
    lengths = jnp.maximum(jnp.bincount(sequence, length=count), 1).astype(states.dtype)
    return jax.ops.segment_sum(states, sequence, count, indices_are_sorted=True) / lengths[:, None]
