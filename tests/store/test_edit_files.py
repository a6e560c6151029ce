"""Files of edits and of directions that users write with their own code."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from jaxgeom import JaxgeomError, edits
from jaxgeom.pipeline.steering.sources import given_vector

VECTOR = np.array([0.5, -1, 2, 3], np.float32)
BFLOAT16 = VECTOR.astype(ml_dtypes.bfloat16)


def written(folder, prompts, **changes):
    numbers = {"prompt": -1, "kind": 0, "layer": 1, "start": 2, "stop": 5} | changes
    tensors = {name: np.array([number]) for name, number in numbers.items()}
    save_file(tensors | {"vector": VECTOR[None]}, folder / "a.safetensors", {"prompts": prompts})
    return folder / "a.safetensors"


def test_edits_are_read_as_the_format_describes_them(tmp_path):
    (edit,) = edits.load(written(tmp_path, "null"))
    assert edit[:4] == (0, 1, 2, 5) and edit.vector.tolist() == VECTOR.tolist()
    by_id = edits.load(written(tmp_path, '["a", "b"]', prompt=1))
    assert {id: len(own) for id, own in by_id.items()} == {"a": 0, "b": 1}


@pytest.mark.parametrize(("prompts", "prompt"), [("null", 0), ("2", -1), ("2", 2), ('["a"]', 1)])
def test_an_edit_of_no_prompt_is_refused_and_not_dropped(tmp_path, prompts, prompt):
    with pytest.raises(JaxgeomError, match=f"whose `prompt` is {prompt}"):
        edits.load(written(tmp_path, prompts, prompt=prompt))


def test_a_layer_between_two_is_refused(tmp_path):
    with pytest.raises(JaxgeomError, match="damaged"):
        edits.load(written(tmp_path, "null", layer=1.5))


@pytest.mark.parametrize("saved", [BFLOAT16, VECTOR.astype(">f8"), VECTOR[:, None]])
def test_a_direction_is_read_in_any_float(tmp_path, saved):
    np.save(tmp_path / "a.npy", saved)
    assert given_vector(tmp_path / "a.npy", 4).tolist() == VECTOR.tolist()


@pytest.mark.parametrize(
    ("saved", "cause"),
    [(BFLOAT16.view("u2"), "bits of bfloat16"), (VECTOR * 1j, "complex"), (1.0, "single number")],
)
def test_what_is_no_direction_is_refused(tmp_path, saved, cause):
    np.save(tmp_path / "a.npy", saved)
    with pytest.raises(JaxgeomError, match=cause):
        given_vector(tmp_path / "a.npy", 4)
