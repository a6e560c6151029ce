import numpy as np
import pytest
from safetensors.numpy import load_file

from jaxgeom.models import Checkpoint, Decoder, ModelError
from tests.models.folders import QUERY, WEIGHTS, edit_json, edit_weights, nudge, read, save_adapter

NAME = f"{QUERY}.weight"
ONES = np.ones((2, 64), np.float32)


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({}, 3),
        ({"use_rslora": True}, 6 / 2**0.5),
        (
            {"r": 16, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {r"1\.self_attn.q_proj": 1}},
            0.5,
        ),
    ],
)
def test_an_adapter_is_merged(folder, tmp_path, alone, options, scale):
    home = tmp_path / "adapter" if alone else folder
    base = str(folder) if alone else "/where/it/was/trained"
    product = save_adapter(home, base_model_name_or_path=base, **options)
    expected = load_file(folder / WEIGHTS)[NAME] + scale * product
    np.testing.assert_allclose(read(Checkpoint.open(home), NAME), expected, atol=1e-5)
    assert Checkpoint.open(home).stop_tokens() == {2, 3}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({"a_later_variant": {"on": 1}}, "a_later_variant"),
        ({"r": 4}, "rank 4"),
        ({"target_modules": ["v_proj"]}, "not among its targets"),
        ({"layers_to_transform": 0}, "not among its targets"),
        ({"extra": {f"{QUERY}.lora_magnitude_vector": ONES[0]}}, "lora_magnitude_vector"),
        ({"extra": {f"{QUERY}.lora_A.weight": ONES[:, :9].copy()}}, "base model does not have"),
        ({"extra": {"model.layers.0.self_attn.q_proj.lora_A.weight": ONES}}, "lacks two factors"),
    ],
)
def test_any_other_adapter_is_refused_by_name(folder, options, named):
    save_adapter(folder, **options)
    with pytest.raises(ModelError, match=f"adapter.*{named}"):
        Decoder.load(folder)


@pytest.mark.parametrize("lost", ["adapter_config.json", "adapter_model.safetensors"])
def test_half_an_adapter_does_not_run_as_its_base(folder, lost):
    save_adapter(folder)
    (folder / lost).unlink()
    with pytest.raises(ModelError, match="adapter"):
        Decoder.load(folder)


@pytest.mark.parametrize("base", [None, "/no/such/folder", "itself"])
def test_an_adapter_without_its_base_says_so(tmp_path, base):
    save_adapter(tmp_path, base_model_name_or_path=str(tmp_path) if base == "itself" else base)
    with pytest.raises(ModelError, match=r"adapter.*base_model_name_or_path"):
        Checkpoint.open(tmp_path)


def test_an_adapter_and_its_base_are_both_in_the_revision(folder, tmp_path):
    home = tmp_path / "adapter"
    revisions = {Checkpoint.open(folder).revision}
    for change in (
        lambda: save_adapter(home, base_model_name_or_path=str(folder)),
        lambda: save_adapter(home, seed=1),
        lambda: edit_json(home / "adapter_config.json", lora_alpha=7),
        lambda: edit_weights(folder, nudge),
    ):
        change()
        revisions.add(Checkpoint.open(home).revision)
    assert len(revisions) == 5


@pytest.mark.parametrize("on_the_hub", [False, True])
def test_a_base_on_the_hub_is_pinned_and_not_yet_downloaded(
    hub, tiny_model, make_model, tmp_path, on_the_hub
):
    home = tmp_path / "adapter"
    product = save_adapter(home, base_model_name_or_path="a/base")
    hub.models |= {"a/base": {"first": tiny_model}, "a/tuned": {"only": home}}
    source = "a/tuned" if on_the_hub else home
    revision = Checkpoint.open(source).revision
    assert WEIGHTS not in hub.sent

    hub.models["a/base"]["second"] = make_model(seed=1)
    assert Checkpoint.open(source).revision != revision
    pinned = Checkpoint.open(source, revision)
    assert pinned.revision == revision
    expected = load_file(tiny_model / WEIGHTS)[NAME] + 3 * product
    np.testing.assert_allclose(read(pinned, NAME), expected, atol=1e-5)


@pytest.mark.slow
def test_each_shard_gets_its_part_of_the_update(folder, run_python):
    np.save(folder / "expected.npy", load_file(folder / WEIGHTS)[NAME] + 3 * save_adapter(folder))
    run_python(f"""
import jax, numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxgeom.models import Checkpoint, make_mesh
sharding = NamedSharding(make_mesh(2, 4), PartitionSpec("data", "model"))
tensors, expected = Checkpoint.open({str(folder)!r}).tensors(), np.load("{folder}/expected.npy")
for turned, whole in ((False, expected), (True, expected.T)):
    found = tensors.read({NAME!r}, whole.shape, sharding, "float32", turned)
    np.testing.assert_allclose(found, whole, atol=1e-5)
""")
