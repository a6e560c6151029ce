"""The per-chain measures that are read from a chain's diagrams, and their titles."""

import math
from collections.abc import Mapping

from jaxgeom.analysis.topology.diagram import Diagram

# The suffix of a family of diagrams or of a measure: is the first token kept?
VARIANTS = {"": True, "_without_first": False}
PER_CHAIN = {
    "total_persistence": "Total persistence",
    "h0_persistence": "Persistence of H0",
    "h1_persistence": "Persistence of H1",
    "h2_persistence": "Persistence of H2",
    "mean_persistence": "Mean persistence",
    "persistence_gain": "Gain per generated token",
    "capacity": "Capacity, Π/log Π",
    "h1_bars": "H1 bars",
    "h2_bars": "H2 bars",
    "betti_0": "β0",
    "betti_1": "β1",
    "betti_2": "β2",
    "rips_persistence": "Rips persistence",
}
TITLES = PER_CHAIN | {
    f"{name}_without_first": f"{title}, no first token" for name, title in PER_CHAIN.items()
}

Families = Mapping[str, list[Diagram]]


def chain_measures(families: Families, new_tokens: int) -> dict[str, float]:
    row: dict[str, float] = {}
    for suffix in VARIANTS:
        diagram, prompt = families["layer" + suffix]
        total, rips = diagram.total_persistence, families.get("rips" + suffix)
        measures = {
            "total_persistence": total,
            "mean_persistence": diagram.mean_persistence,
            "persistence_gain": (total - prompt.total_persistence) / new_tokens,
            "capacity": diagram.capacity(),
            "rips_persistence": sum(d.total_persistence for d in rips) if rips else math.nan,
        }
        for k, lifetimes in enumerate(diagram.lifetimes):
            measures[f"h{k}_persistence"] = lifetimes.sum()
            measures[f"h{k}_bars"] = len(diagram[k])
            measures[f"betti_{k}"] = diagram.betti_signature[k]
        row |= {name + suffix: float(value) for name, value in measures.items()}
    return row
