"""Edits as a safetensors file. docs/collecting.md describes its tensors."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from jaxgeom.errors import JaxgeomError
from jaxgeom.store.files import write_bytes
from jaxgeom.store.manifest import read_manifest
from jaxgeom_models.edits import ADD, REMOVE, REPLACE, Edit

EDITS = "edits.safetensors"

Edits = Sequence[Edit] | Sequence[Sequence[Edit]] | Mapping[str, Sequence[Edit]]
"""One list for all prompts, a list for each prompt in turn, or lists by the prompts' ids."""

_ALL_PROMPTS = -1


def save(path: str | Path, edits: Edits) -> None:
    """Write edits to a safetensors file, for the `edits` option of a command.

    Args:
      path: the file.
      edits: one list for all prompts, a list for each prompt in turn, or a dict of lists by id.

    Example:
      edits.save("push.safetensors", [edits.Add(7, vector, "generated")])
    """
    write_bytes(Path(path), as_bytes(edits))


def load(path: str | Path) -> Any:
    """Read edits back.

    Args:
      path: a file that `save` wrote, or a run.

    Returns:
      The edits in the form in which they were saved. A run's are one list if all its prompts
      have the same, and otherwise a list for each prompt.

    Example:
      (edit,) = edits.load("push.safetensors")
    """
    if (path := Path(path)).is_dir():
        if "edits" not in read_manifest(path)["identity"]:
            return []
        path /= EDITS
    try:
        with safetensors.safe_open(path, "numpy") as file:
            prompts = json.loads(file.metadata()["prompts"])
            *numbers, vectors = map(file.get_tensor, ("prompt", *Edit._fields))
        lists: dict[int, list[Edit]] = {}
        for prompt, *fields in zip(*(each.tolist() for each in numbers), vectors, strict=True):
            if fields[0] not in (ADD, REMOVE, REPLACE) or float in map(type, fields):
                raise ValueError
            lists.setdefault(prompt, []).append(Edit(*fields))
        count = len(prompts) if isinstance(prompts, list) else prompts
        places = [_ALL_PROMPTS] if prompts is None else range(count)
    except OSError as error:
        raise JaxgeomError(f"Cannot read the edits in {path}; check the path.") from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise JaxgeomError(
            f"{path} is damaged or holds no edits; write it with `jaxgeom.edits.save(path, "
            "[jaxgeom.edits.Add(layer, vector)])`."
        ) from error
    if stray := [place for place in lists if place not in places]:
        raise JaxgeomError(
            f"{path} has an edit whose `prompt` is {stray[0]}, which its metadata's `prompts` does "
            "not allow; use -1 with null, or places from 0 with the number of lists or their ids."
        )
    own = [lists.get(place, []) for place in places]
    if isinstance(prompts, list):
        return dict(zip(prompts, own, strict=True))
    return own[0] if prompts is None else own


def as_bytes(edits: Edits) -> bytes:
    prompts: Any = None
    if is_one_list(edits):
        placed: list[tuple[int, Any]] = [(_ALL_PROMPTS, edit) for edit in edits]
    else:
        placed = [(place, edit) for place, own in enumerate(lists_of(edits)) for edit in own]
        prompts = list(map(str, edits)) if isinstance(edits, Mapping) else len(edits)
    if len({np.shape(edit.vector) for _, edit in placed}) > 1:
        raise JaxgeomError("The edits' vectors differ in shape; give all the model's width.")
    numbers = np.array([(place, *edit[:-1]) for place, edit in placed], np.int32).reshape(-1, 5)
    tensors = dict(zip(("prompt", *Edit._fields[:-1]), numbers.T.copy(), strict=True))
    tensors["vector"] = np.array([edit.vector for _, edit in placed], np.float32)
    return safetensors.numpy.save(tensors, {"prompts": json.dumps(prompts)})


def is_one_list(edits: Any) -> bool:
    return isinstance(edits, list | tuple) and all(isinstance(each, Edit) for each in edits)


def lists_of(edits: Any) -> list[Sequence[Edit]]:
    """Each prompt's list, of edits that are not one list for all."""
    lists = list(edits.values()) if isinstance(edits, Mapping) else edits
    if not (isinstance(lists, list | tuple) and all(map(is_one_list, lists))):
        raise JaxgeomError(
            "Give the edits as a list of what `jaxgeom.edits.Add` and its like return, as such a "
            "list for each prompt, or as a dict of such lists by id."
        )
    return list(lists)
