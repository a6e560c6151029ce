"""The candidates of one view: its per-chain measures, without their controls, and its probes."""

from concurrent.futures import CancelledError
from dataclasses import replace
from threading import Event

import numpy as np

from jaxgeom import kernels
from jaxgeom.analysis.energy import chains as energy
from jaxgeom.analysis.energy.embedding import EmbeddedChains
from jaxgeom.analysis.energy.options import EnergyOptions
from jaxgeom.analysis.energy.titles import TITLES
from jaxgeom.analysis.geometry.chains import measure_chains
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.analysis.geometry.table import MEASURES
from jaxgeom.analysis.screening.design import Design
from jaxgeom.analysis.screening.probe import probe_scores
from jaxgeom.analysis.screening.result import Candidate
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.store.view import View

_PROBES = {"mean_state": "Probe of the mean state", "last_state": "Probe of the last state"}


def measure_view(chains: Trajectories, design: Design, stop: Event) -> dict[Candidate, np.ndarray]:
    """The scores of the design's chains, for `screen_scores`. `stop` ends it at its next read."""
    view = chains.view or View()
    # This reads the run once. Every further pass is over the one layer's rows that it keeps.
    points = EmbeddedChains.from_trajectories(_until(stop, chains))

    def read(index: int) -> np.ndarray:
        steps = points.steps[points.offsets[index] : points.offsets[index + 1]]
        return points.vectors[np.append(points.question[index], steps) if len(steps) else steps]

    kept = _until(stop, replace(chains, read=read, lengths=points.lengths + (points.lengths > 0)))
    kinds = {
        "geometry": (_geometry(kept), {name: row.title for name, row in MEASURES.items()}),
        "energy": (_energy(points, view), TITLES),
        "probe": (_probes(kept, design), _PROBES),
    }
    return {
        Candidate(kind, view.layer, view.unit, name, titles[name]): values
        for kind, (columns, titles) in kinds.items()
        for name, values in columns.items()
    }


def _until(stop: Event, chains: Trajectories) -> Trajectories:
    def read(index: int) -> np.ndarray:
        if stop.is_set():
            raise CancelledError
        return chains.read(index)

    return replace(chains, read=read)


def _geometry(chains: Trajectories) -> dict[str, np.ndarray]:
    found = measure_chains(chains, Options(controls=False), every_row=True)
    alignment, usable = np.full(len(chains), np.nan), found.usable
    alignment[usable] = kernels.alignment(found.starts[usable], found.ends[usable])
    return {"alignment": alignment, **found.columns}


def _energy(points: EmbeddedChains, view: View) -> dict[str, np.ndarray]:
    """The curves of the energy paper are of a few steps, so tokens get the energies alone."""
    if view.unit == "token":
        return energy.measure_energies(points)
    values = energy.measure_chains(points, EnergyOptions.variant).values
    return {name: column for name, column in values.items() if name != "steps"}


def _probes(chains: Trajectories, design: Design) -> dict[str, np.ndarray]:
    states = np.full((len(_PROBES), len(chains), chains.width), np.nan, np.float32)
    for index in np.flatnonzero(chains.lengths).tolist():
        rows = chains[index]
        states[:, index] = rows[1:].mean(0), rows[-1]
    return {name: probe_scores(each, design) for name, each in zip(_PROBES, states, strict=True)}
