from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from jaxgeom.models import Decoder
from jaxgeom_models.errors import ModelError
from jaxgeom_models.on_demand import fetched


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_layer_is_read_when_it_is_asked_for(tiny_model, dtype):
    decoder = Decoder.load(tiny_model, dtype=dtype, on_demand=True)
    with ThreadPoolExecutor(1) as pool:
        layer = pool.submit(fetched, decoder.layers[1]).result()

    saved = load_file(tiny_model / "model.safetensors")
    for name in ("up", "down"):
        weight, unread = getattr(layer, name)[...], getattr(decoder.layers[1], name).get_value()
        expected = saved[f"model.layers.1.mlp.{name}_proj.weight"].astype(dtype)
        np.testing.assert_array_equal(weight, expected)
        assert weight.sharding == unread.sharding
    assert decoder.on_demand and not any(isinstance(x, jax.Array) for x in jax.tree.leaves(decoder))


def test_a_file_cut_short_after_loading_began_is_named(folder):
    decoder = Decoder.load(folder, on_demand=True)
    (folder / "model.safetensors").write_bytes(b"short")
    with pytest.raises(ModelError, match=r"model\.safetensors is missing, truncated"):
        fetched(decoder.layers[0])
