"""BERT with a binary head."""

from typing import Self

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxgeom_models.bert.network import Bert, dropout, linear, split_key
from jaxgeom_models.bert.packing import Packed
from jaxgeom_models.bert.weights import Weights, load_bert
from jaxgeom_models.checkpoint import Checkpoint


class BertClassifier(nnx.Module):
    """BERT's pooler, then one logit. Read a sequence's logit at its first token.

    Args:
      bert: the encoder.
      rngs: for the starting weights of the pooler and the head.

    Example:
      checkpoint = Checkpoint.open("google-bert/bert-base-uncased")
      network = BertClassifier.from_pretrained(checkpoint, base_rate=0.1)
    """

    def __init__(self, bert: Bert, rngs: nnx.Rngs) -> None:
        width = bert.config.hidden_size
        self.bert = bert
        self.pooler = linear(width, width, rngs)
        self.head = linear(width, 1, rngs)

    @classmethod
    def from_pretrained(cls, checkpoint: Checkpoint, *, base_rate: float, seed: int = 0) -> Self:
        """The head starts out predicting about `base_rate`, so no steps go into learning that."""
        model = cls(load_bert(checkpoint), nnx.Rngs(seed))
        weights = Weights(checkpoint)
        if "pooler.dense.weight" in weights:  # masked-language-model checkpoints may omit it
            weights.fill_linear(model.pooler, "pooler.dense")
        assert model.head.bias is not None
        model.head.kernel[...] *= 0.1
        model.head.bias[...] += jnp.log(base_rate / (1 - base_rate))
        return model

    def __call__(self, batch: Packed, key: Array | None = None) -> Float[Array, "rows width"]:
        bert_key, head_key = split_key(key, 2)
        pooled = jnp.tanh(self.pooler(self.bert(batch, bert_key)))
        logits = self.head(dropout(pooled, self.bert.config.hidden_dropout_prob, head_key))
        return logits.reshape(batch.tokens.shape)
