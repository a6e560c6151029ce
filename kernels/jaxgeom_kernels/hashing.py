"""Finding repeated rows by a hash; `jnp.unique` would sort them by every column."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, UInt32

GOLDEN = jnp.uint32.dtype.type(0x9E3779B9)


def _scramble(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """A bijection in which every input bit affects every output bit (MurmurHash3's last step)."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def distinct_rows(x: Float[Array, "n d"], valid: Bool[Array, " n"]) -> Bool[Array, " n"]:
    """True for the first copy of each valid row, by a 64-bit hash of its values."""
    n = len(x)
    # -0.0 equals 0.0 but has other bits.
    words = lax.bitcast_convert_type(jnp.where(x == 0, 0, x), jnp.uint32).reshape(n, -1)
    mixed = _scramble(words + lax.iota(jnp.uint32, words.shape[1])[None] * GOLDEN)
    hashes = lax.reduce(
        (mixed, _scramble(mixed)),
        (jnp.uint32(0), jnp.uint32(0)),
        lambda a, b: (a[0] + b[0], a[1] + b[1]),
        (1,),
    )
    # Valid rows sort before padding that happens to equal them.
    rank = jnp.arange(n) + jnp.where(valid, 0, n)
    first, second, order = lax.sort((*hashes, rank), num_keys=3)
    repeats = (first[1:] == first[:-1]) & (second[1:] == second[:-1])
    return valid.at[order[1:] % n].min(~repeats)
