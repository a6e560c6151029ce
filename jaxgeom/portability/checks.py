"""What a check is, and running one against the stored references."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jax
import numpy as np

from jaxgeom.portability.result import Outcome

REFERENCES = files("jaxgeom.portability") / "references.npz"


@dataclass(frozen=True)
class Check:
    """`compute()` gives a value for each reference that `tolerances` names."""

    group: str
    setting: str
    compute: Callable[[], Mapping[str, Any]]
    tolerances: Mapping[str, float]


def load_references() -> dict[str, np.ndarray]:
    with REFERENCES.open("rb") as file:
        return dict(np.load(file, allow_pickle=False))


def relative_error(value: Any, reference: np.ndarray) -> float:
    """The largest difference over the largest reference value; NaN if the shapes differ."""
    found = np.asarray(value, np.float64)
    if found.shape != reference.shape:
        return math.nan
    return float(np.abs(found - reference).max() / np.abs(reference).max())


def run_check(check: Check, references: Mapping[str, np.ndarray]) -> list[Outcome]:
    """Run a check twice, and hold the worse of the two results to the tolerance."""
    values, seconds = [], []
    try:
        for _ in range(2):
            start = time.perf_counter()
            values.append(jax.device_get(check.compute()))
            seconds.append(time.perf_counter() - start)
    except (RuntimeError, ValueError) as error:  # what a backend lacks is a finding: go on
        problem = f"{type(error).__name__}: {error}".splitlines()[0]
        return [
            Outcome(check.group, check.setting, name, tolerance, problem=problem)
            for name, tolerance in check.tolerances.items()
        ]

    first, later = seconds

    def outcome(name: str, tolerance: float) -> Outcome:
        error = float(np.max([relative_error(each[name], references[name]) for each in values]))
        passed = error <= tolerance
        return Outcome(check.group, check.setting, name, tolerance, error, passed, first, later)

    return [outcome(name, tolerance) for name, tolerance in check.tolerances.items()]
