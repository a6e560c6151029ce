"""What to collect. Importing this loads nothing heavy, so commands and presets can share it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxgeom.errors import JaxgeomError, option, require, require_positive

DTYPES = ("float32", "bfloat16")
CARD_SHARE = 0.92  # of a GPU's memory that the commands let JAX take; left alone, it takes 0.75


@dataclass(frozen=True)
class Collection:
    """The options of a collection.

    A field with its entry below becomes a keyword of `jaxgeom.collect`, a flag of the commands and
    the presets, and a key of a study's file. The entry is its help in all of them.

    Attributes:
      model: A hub id or a model folder.
      task: The rows' columns, prompt and grading: prompts, synthetic, gsm8k, math, scotus,
        casehold, gpqa, arc or humaneval.
      data: The rows, in place of the hub's: a JSONL, JSON, CSV, TSV, .txt, .xlsx or Parquet file.
        In Python, also a list of texts or of dicts, a DataFrame or a datasets.Dataset.
      limit: Use only this many examples.
      max_new_tokens: The longest chain.
      max_prompt_tokens: Cut a long document so that its prompt fits this many tokens.
      samples: Sampled chains for each prompt.
      temperature: Sample at this temperature; 0 is greedy.
      seed: Seeds sampling, subsets and synthetic problems.
      steps: The steps of a synthetic problem; several numbers are used in turn.
      delimiter: The text that precedes the answer, in place of the task's own.
      execute_code: Grade code by running it, with your rights and no sandbox.
      layers: Also keep the states of these layers at each token: their numbers, or "all".
      pool_layers: Keep only each layer's start and mean state.
      dtype: Of the weights and the cache: float32 (the default on a CPU) or bfloat16.
      mesh: The devices' layout, such as 1x8; by default, the one that holds most chains.
      batch_size: Decode at most this many chains at once; by default, as many as fit.
      device_memory: The most GB that weights, cache and temporaries take on each device, a CPU
        included. A dry run takes it for the size of a card.
      coordinator: Run on several hosts: the first one's ADDRESS:PORT, or "auto" to ask SLURM or
        the pod.
      hosts: How many hosts there are, if the coordinator is an address.
      host_index: Which of them this is, from 0.
    """

    model: str | Path
    task: str = "prompts"
    data: str | Path | Iterable[Any] | None = field(default=None, repr=False)
    limit: int | None = None
    max_new_tokens: int = 512
    max_prompt_tokens: int = 7000
    samples: int = 1
    temperature: float = 0.0
    seed: int = 0
    steps: int | Sequence[int] | None = None
    delimiter: str | None = None
    execute_code: bool = False
    layers: Sequence[int] | str | None = None
    pool_layers: bool = False
    dtype: str | None = None
    mesh: str | None = None
    batch_size: int | None = None
    device_memory: float | None = None
    coordinator: str | None = None
    hosts: int | None = None
    host_index: int | None = None

    def __post_init__(self) -> None:
        require_positive(
            self, "limit", "max_new_tokens", "max_prompt_tokens", "samples", "batch_size"
        )
        heat, cap, seed, dtype = self.temperature, self.device_memory, self.seed, self.dtype
        require(0 <= heat < math.inf, "temperature", heat, "give 0 (greedy) or more")
        require(cap is None or 0 < cap < math.inf, "device_memory", cap, "give GB, such as 80")
        require(0 <= seed < 2**32, "seed", seed, f"give a number from 0 to {2**32 - 1}")
        require(dtype in (None, *DTYPES), "dtype", dtype, f"give {' or '.join(DTYPES)}")
        if self.samples > 1 and not self.temperature:
            raise JaxgeomError(
                f"Greedy decoding would give {self.samples} copies of one chain; add a "
                f"{option('temperature')} such as 0.7, or leave {option('samples')} out."
            )
        if self.pool_layers and self.layers is None:
            raise JaxgeomError(
                f"{option('pool_layers')} has no layers to pool; add {option('layers', 'all')}."
            )
        mesh_shape(self.mesh)
        if self.coordinator in (None, "auto"):
            valid = self.hosts is None and self.host_index is None
        else:
            valid = self.host_index in range(self.hosts or 0)
        if not valid:
            raise JaxgeomError(
                f"Give either {option('coordinator', 'auto')}, or "
                f"{option('coordinator', 'ADDRESS:PORT')} with {option('hosts')} and a "
                f"{option('host_index')} from 0 to N-1."
            )


def mesh_shape(mesh: str | None) -> tuple[int, int] | None:
    if mesh is None:
        return None
    data, _, model = mesh.lower().partition("x")
    if not (data.isdecimal() and model.isdecimal() and int(data) and int(model)):
        raise JaxgeomError(f"{option('mesh')} is {mesh}; write it as DATAxMODEL, such as 1x8.")
    return int(data), int(model)
