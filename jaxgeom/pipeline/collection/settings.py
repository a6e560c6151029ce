"""What to collect. Importing this loads nothing heavy, so commands and presets can share it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxgeom.errors import JaxgeomError, option, require_positive

DTYPES = ("float32", "bfloat16")
CARD_SHARE = 0.92  # of a GPU's memory that the commands let JAX take; left alone, it takes 0.75


@dataclass(frozen=True)
class Collection:
    """The options of `jaxgeom.collect`; docs/collecting.md describes each."""

    model: str | Path
    task: str = "prompts"
    data: str | Path | None = None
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
        if not 0 <= self.temperature < float("inf"):
            raise JaxgeomError(
                f"{option('temperature')} is {self.temperature}; give 0 (greedy) or more."
            )
        if self.device_memory is not None and not 0 < self.device_memory < float("inf"):
            raise JaxgeomError(
                f"{option('device_memory')} is {self.device_memory}; give GB, such as 80."
            )
        if not 0 <= self.seed < 2**32:
            raise JaxgeomError(
                f"{option('seed')} is {self.seed}; give a number from 0 to {2**32 - 1}."
            )
        if self.samples > 1 and not self.temperature:
            raise JaxgeomError(
                f"Greedy decoding would give {self.samples} copies of one chain; add a "
                f"{option('temperature')} such as 0.7, or leave {option('samples')} out."
            )
        if self.dtype not in (None, *DTYPES):
            raise JaxgeomError(f"{option('dtype')} is {self.dtype}; choose {' or '.join(DTYPES)}.")
        if self.pool_layers and self.layers is None:
            raise JaxgeomError(
                f"{option('pool_layers')} has no layers to pool; add {option('layers', 'all')}."
            )
        mesh_shape(self.mesh)
        self._check_hosts()

    def _check_hosts(self) -> None:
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
