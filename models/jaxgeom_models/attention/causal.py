"""Attention over whole sequences, with no cache, that can be differentiated."""

from functools import partial

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

_QUERIES_AT_ONCE = 512  # so that the scores grow with the length, and not with its square


def causal_attention(
    q: Float[Array, "heads dim tokens"],
    k: Float[Array, "kv_heads dim tokens"],
    v: Float[Array, "kv_heads dim tokens"],
    *,
    length: int,
    window: int | None,
) -> tuple[Float[Array, "heads dim tokens"], None]:
    """The tokens are sequences of one `length`, end to end."""
    einsum = partial(jnp.einsum, precision="highest", preferred_element_type=jnp.float32)
    queries = rearrange(q, "(h g) d (b t) -> t b h g d", h=len(k), t=length)
    keys, values = (rearrange(x, "h d (b t) -> b h t d", t=length) for x in (k, v))
    positions = jnp.arange(length)

    @jax.checkpoint
    def attend(query_at: tuple[Array, Array]) -> Array:
        query, position = query_at
        seen = (positions <= position) & (positions > position - (window or length))
        scores = jnp.where(seen[None, None, None], einsum("bhgd,bhtd->bhgt", query, keys), -jnp.inf)
        return einsum("bhgt,bhtd->bhgd", jax.nn.softmax(scores).astype(v.dtype), values)

    mixed = jax.lax.map(attend, (queries, positions), batch_size=min(length, _QUERIES_AT_ONCE))
    return rearrange(mixed, "t b h g d -> (h g) d (b t)"), None
