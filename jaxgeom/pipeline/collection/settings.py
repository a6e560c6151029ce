"""What to collect. Importing this loads nothing heavy, so commands and presets can share it."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxgeom.errors import JaxgeomError, option, require, require_positive
from jaxgeom_models.precision import QUANTIZATIONS

HOSTS = ("coordinator", "hosts", "host_index")
DTYPES = ("float32", "bfloat16")
# The fields that decide what a run's chains say. A run's identity has the second kind only where
# they are set, so that a run from before such a field existed is still the same run.
DECODING = ("max_prompt_tokens", "max_new_tokens", "samples", "temperature", "seed", "execute_code")
WHEN_SET = ("system", "raw", "template_options", "stop", "top_p", "top_k")
CARD_SHARE = 0.92  # of a GPU's memory that the commands let JAX take; left alone, it takes 0.75

_CHOICES = {"dtype": DTYPES, "quantize": QUANTIZATIONS, "pool_by": ("line", "sentence")}
_JSON_SPELLINGS = {"true": "true", "false": "false", "none": "null"}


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
      system: The system message of every prompt whose row has none.
      raw: Give the model each prompt as it is written, with no chat template. A model that has no
        template always reads them so.
      template_options: The chat template's own options, each as NAME=VALUE, such as
        enable_thinking=false. In Python, also a dict.
      stop: End a chain when it has written this text; there may be several.
      max_new_tokens: The longest chain.
      max_prompt_tokens: Cut a long document so that its prompt fits this many tokens.
      samples: Sampled chains for each prompt.
      temperature: Sample at this temperature; 0 is greedy.
      top_p: Sample only among the likeliest tokens that together have this probability.
      top_k: Sample only among this many of the likeliest tokens.
      seed: Seeds sampling, subsets and synthetic problems.
      steps: The steps of a synthetic problem; several numbers are used in turn.
      delimiter: The text that precedes the answer, in place of the task's own.
      execute_code: Grade code by running it, with your rights and no sandbox.
      layers: Also keep the states of these layers at each token: their numbers, or "all".
      pool_layers: Keep only each layer's start and mean state.
      pool_by: Keep only each layer's start and the mean state of each step: line or sentence.
      edits: Change the states as the model runs: a file that `jaxgeom.edits.save` wrote. In Python,
        also a list of edits, such a list for each prompt, or a dict of such lists by id.
      quantize: Hold the layers' weights in 8 bits: int8 or fp8; int8+cache and fp8+cache keep the
        cache in fp8 too. It moves the states, and the report says how far.
      drift_chains: Replay this many chains of a quantised run with the exact weights, to say how
        far each measure moved; 0 for none.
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
    system: str | None = None
    raw: bool = False
    template_options: Mapping[str, Any] | Sequence[str] | str | None = None
    stop: Sequence[str] | str | None = None
    max_new_tokens: int = 512
    max_prompt_tokens: int = 7000
    samples: int = 1
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int | None = None
    seed: int = 0
    steps: int | Sequence[int] | None = None
    delimiter: str | None = None
    execute_code: bool = False
    layers: Sequence[int] | str | None = None
    pool_layers: bool = False
    pool_by: str | None = None
    edits: str | Path | Iterable[Any] | None = field(default=None, repr=False)
    quantize: str | None = None
    drift_chains: int = 64
    dtype: str | None = None
    mesh: str | None = None
    batch_size: int | None = None
    device_memory: float | None = None
    coordinator: str | None = None
    hosts: int | None = None
    host_index: int | None = None

    def __post_init__(self) -> None:
        require_positive(
            self, "limit", "max_new_tokens", "max_prompt_tokens", "samples", "top_k", "batch_size"
        )
        for name, allowed in _CHOICES.items():
            value = getattr(self, name)
            require(value in (None, *allowed), name, value, f"give {' or '.join(allowed)}")
        self._check_prompting()
        heat, cap, seed = self.temperature, self.device_memory, self.seed
        require(0 <= heat < math.inf, "temperature", heat, "give 0 (greedy) or more")
        require(cap is None or 0 < cap < math.inf, "device_memory", cap, "give GB, such as 80")
        require(0 <= seed < 2**32, "seed", seed, f"give a number from 0 to {2**32 - 1}")
        require(self.drift_chains >= 0, "drift_chains", self.drift_chains, "give 0 or more")
        require(0 < self.top_p <= 1, "top_p", self.top_p, "give a share above 0 and at most 1")
        if (self.top_p < 1 or self.top_k) and not self.temperature:
            raise JaxgeomError(
                f"{option('top_k' if self.top_k else 'top_p')} has no effect on greedy decoding; "
                f"add a {option('temperature')} such as 0.7, or leave it out."
            )
        if self.samples > 1 and not self.temperature:
            raise JaxgeomError(
                f"Greedy decoding would give {self.samples} copies of one chain; add a "
                f"{option('temperature')} such as 0.7, or leave {option('samples')} out."
            )
        if (self.pool_layers or self.pool_by) and self.layers is None:
            pooling = option("pool_by" if self.pool_by else "pool_layers")
            raise JaxgeomError(f"{pooling} has no layers to pool; add {option('layers', 'all')}.")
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

    @property
    def stop_texts(self) -> list[str]:
        return sorted(set(_listed(self.stop)))

    @property
    def template_values(self) -> dict[str, Any]:
        """The template's options by name. A typed value is JSON if it can be, and else text."""
        if isinstance(self.template_options, Mapping):
            return json.loads(json.dumps(dict(self.template_options), default=str))
        values: dict[str, Any] = {}
        for typed in _listed(self.template_options):
            name, equals, text = (part.strip() for part in str(typed).partition("="))
            require(name and equals, "template_options", repr(typed), "write it as NAME=VALUE")
            values[name] = text
            with suppress(ValueError):
                values[name] = json.loads(_JSON_SPELLINGS.get(text.lower(), text))
        return values

    def when_set(self) -> dict[str, Any]:
        """Those of `WHEN_SET` that are set, each in one form however it was given."""
        values = {name: getattr(self, name) for name in WHEN_SET}
        values["stop"] = self.stop_texts or None
        values["template_options"] = self.template_values or None
        return {name: x for name, x in values.items() if x != getattr(Collection, name)}

    def _check_prompting(self) -> None:
        for text in _listed(self.stop):
            require(isinstance(text, str) and text, "stop", repr(text), "give a text to stop at")
        require(isinstance(self.system, str | None), "system", self.system, "give a text")
        if self.template_values and self.raw:
            raise JaxgeomError(
                f"{option('raw', True)} uses no template; leave {option('template_options')} out."
            )


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple | set) else [given]


def mesh_shape(mesh: str | None) -> tuple[int, int] | None:
    if mesh is None:
        return None
    data, _, model = mesh.lower().partition("x")
    if not (data.isdecimal() and model.isdecimal() and int(data) and int(model)):
        raise JaxgeomError(f"{option('mesh')} is {mesh}; write it as DATAxMODEL, such as 1x8.")
    return int(data), int(model)
