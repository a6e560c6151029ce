"""What the portability checks found. Importing this loads no JAX, as a report needs none."""

import math
from dataclasses import dataclass

from jaxgeom.result import Result


@dataclass(frozen=True)
class Outcome:
    """One compared value. The times are those of its whole check, the first with compilation."""

    group: str
    setting: str
    name: str
    tolerance: float
    error: float = math.nan
    passed: bool = False
    first_seconds: float = math.nan
    seconds: float = math.nan
    problem: str | None = None  # why the backend could not run it


@dataclass(frozen=True)
class Machine:
    backend: str
    runtime: str
    devices: list[str]
    system: str
    python: str
    libraries: dict[str, str]


@dataclass(frozen=True, repr=False)
class Portability(Result):
    stage = "portability"

    passed: bool
    machine: Machine
    plain_product_errors: dict[str, float]
    """The control: the error of a plain matrix product at each setting."""
    checks: list[Outcome]

    def headlines(self) -> list[str]:
        return [f"{sum(each.passed for each in self.checks)} of {len(self.checks)} checks passed."]
