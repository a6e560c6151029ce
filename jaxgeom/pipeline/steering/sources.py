"""Where a steering direction comes from: a run's states, or a file."""

from base64 import b64decode, b64encode
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.analysis.array_files import arrays_in
from jaxgeom.engine import Completion, Request
from jaxgeom.engine.capture import Capture
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.pipeline.passes import Key, Passes


def given_vector(given: str | Path | ArrayLike, width: int) -> np.ndarray:
    """[d] float32, from an array or from a file that holds one, as a file of one edit does."""
    name, values = option("vector"), given
    if isinstance(given, str | Path):
        name, arrays = str(given), arrays_in(Path(given))
        if len(arrays) != 1 and "vector" not in arrays:
            raise JaxgeomError(
                f"{name} holds {len(arrays)} arrays; save one alone, or name it 'vector'."
            )
        values = (arrays.get("vector") or next(iter(arrays.values())))[:]
        if values.dtype.name in ("int16", "uint16") or values.dtype.kind == "c":
            hint = ", which may be the bits of bfloat16" * (values.dtype.kind != "c")
            raise JaxgeomError(f"{name} holds {values.dtype.name}{hint}; save it as float32.")
    try:
        with np.errstate(over="ignore"):
            vector = np.squeeze(np.asarray(values, np.float32))
    except (TypeError, ValueError) as error:
        raise JaxgeomError(f"{name} is not an array of numbers; give {width} of them.") from error
    if vector.shape != (width,):
        raise JaxgeomError(
            f"{name} has shape {list(vector.shape)} and the model's states have [{width}]; give a "
            "vector of that width."
        )
    if not np.isfinite(vector).all():
        raise JaxgeomError(f"{name} holds NaN or infinity; give finite numbers.")
    if not vector.any():
        raise JaxgeomError(f"{name} is all zeros, which would change nothing; give a direction.")
    return vector


def mean_states(setup: Setup, passes: Passes, chains: np.ndarray, layer: int) -> np.ndarray:
    """[chains d]: the mean state of each one's own tokens. A layer not stored is replayed."""
    run, identity = setup.run, setup.run.manifest["identity"]
    if layer == setup.config.layers:
        return np.array([run[index].states[1:].mean(0, float) for index in chains])
    # The means of a chain's steps would weigh its tokens unequally.
    if layer in identity.get("layers", ()) and not identity.get("pool_by"):
        place = identity["layers"].index(layer)
        return np.array([run.layer_states(index)[1:, place].mean(0, float) for index in chains])

    def packed(key: Key, place: int, done: Completion) -> str:
        state = np.full(run.width, np.nan) if done.layers is None else done.layers[1, 0]
        return b64encode(state.astype("<f4").tobytes()).decode()

    groups = {}
    for index in chains:
        (prompt, reply), record = run.tokens(index), run.records[index]
        key, edits = (record.example, record.sample), setup.edits(record.example)
        groups[key] = [Request(prompt, len(reply), key, edits=edits, reply=reply)]
    read = passes.run("states", groups, packed, replay=True, layers=Capture([layer], pooled=True))
    return np.array([np.frombuffer(b64decode(state), "<f4") for (state,) in read.values()], float)
