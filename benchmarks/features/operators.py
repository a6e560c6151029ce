"""Training the five operators: the whole stage, and one epoch of each."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxgeom
from benchmarks.case import DTYPES, OWN_SECONDS, Answer, Call, Case, Peer, Size, settings
from benchmarks.inputs import Sources, write_run
from jaxgeom.store.chain import Chain, ChainRecord
from jaxgeom.store.results import read_result

KINDS = ("linear", "mlp", "deeponet", "turbo", "spectral_kan")
RIDGES = ("ridge", "ridge_velocity")


def planted(folder: Path, sources: Sources | None, *, chains: int, width: int) -> None:
    """A run without answers, and for the peer each network's features and wanted outputs."""
    from jaxgeom.training import fitting
    from jaxgeom.training.endpoints import Endpoints
    from jaxgeom.training.splits import split_by_group
    from jaxgeom_models.operators import Architecture
    from jaxgeom_models.sharding import make_mesh

    states = _planted_states(chains, width)
    write_run(folder / "run", [*map(_chain, range(chains), states)], "planted")
    data = Endpoints.from_run(jaxgeom.Run.open(folder / "run"), "end").complete().complete()
    train, validation, _ = (data[rows] for rows in split_by_group(data.groups))
    for kind in KINDS + RIDGES:
        size = Architecture.sized(kind, width)
        operator = fitting.untrained_operator(size, train, make_mesh(1, 1))
        pairs = [x for pair in fitting.network_pairs(operator, train, validation) for x in pair]
        variance = np.asarray(operator.output.scale[...]).item(0) ** 2
        np.savez(folder / kind, *pairs, widths=size.layer_widths, variance=variance)


def load_pairs(folder: Path, kind: str) -> tuple[list[np.ndarray], list[int], float]:
    """Training and validation pairs, the layers' widths, and what turns a loss into an MSE."""
    with np.load(folder / f"{kind}.npz") as saved:
        pairs = [saved[f"arr_{index}"] for index in range(4)]
        return pairs, saved["widths"].tolist(), float(saved["variance"])


def _planted_states(chains: int, width: int) -> np.ndarray:
    """h0, h1 and hT near a 32-dimensional subspace; the last depends on both of the others."""
    rng = np.random.default_rng(0)
    start, step = rng.normal(size=(2, chains, 32))
    into, out_of = rng.normal(size=(2, 32, width)) / 32**0.5
    states = np.stack([start @ into, (start + step) @ into, np.tanh(start + step) @ out_of], 1)
    return (states + 0.1 * rng.normal(size=states.shape)).astype(np.float16)


def _chain(index: int, states: np.ndarray) -> Chain:
    record = ChainRecord(index, 0, str(index), str(index), "", "", "length")
    tokens, no_answer = np.zeros(2, np.int32), np.full_like(states[0], np.nan)
    return Chain(states, tokens, tokens, np.zeros(2, np.float32), no_answer, record)


def saved(out: Path) -> Answer:
    trainings = read_result(out, "operators")["targets"]["end"]["trainings"]
    return {kind: trainings[kind][0]["validation_curve"] for kind in KINDS} | {
        kind: trainings[kind][0]["validation_mse"] for kind in RIDGES
    }


def stage(folder: Path, epochs: int) -> Call:
    def call(out: Path) -> Answer:
        jaxgeom.train_operators(out, targets=["end"], seeds=1, recipe=jaxgeom.Recipe(epochs=epochs))
        return saved(out)

    return call


class EpochClock:
    """Adds up the median epoch of each network. The first is left out, since it compiles."""

    def __init__(self) -> None:
        self._ends: dict[str, list[float]] = {}

    def tick(self, kind: str, *_: Any) -> None:
        self._ends.setdefault(kind, []).append(time.perf_counter())

    def answer(self) -> Answer:
        return {OWN_SECONDS: sum(np.median(np.diff(ends)) for ends in self._ends.values())}


def epoch(folder: Path, epochs: int, learning_rate: float = 1e-4) -> Call:
    from jaxgeom.training.fitting import squared_error
    from jaxgeom.training.loop import fit
    from jaxgeom_models.operators import Architecture, new_network
    from jaxgeom_models.sharding import make_mesh

    def curves(clock: EpochClock) -> Iterator[tuple[str, np.ndarray]]:
        mesh, recipe = make_mesh(1, 1), jaxgeom.Recipe(learning_rate, epochs=epochs)
        for kind in KINDS:
            (x, y, held_x, held_y), _, variance = load_pairs(folder, kind)
            network = new_network(Architecture.sized(kind, y.shape[1]), mesh)
            tick, pairs = partial(clock.tick, kind), ((x, y), (held_x, held_y))
            losses = fit(network, squared_error, *pairs, recipe, mesh=mesh, on_epoch=tick)
            yield kind, variance * np.array(losses.validation_loss)

    return lambda out: dict(curves(clock := EpochClock())) | dict(clock.answer())


_TOLERANCE = dict.fromkeys(KINDS, 5e-4)
_IN_BFLOAT16 = dict.fromkeys(KINDS, 0.002)


def _stage(size: Size, chains: int) -> Case:
    options = ["--target", "end", "--seeds", "1", "--epochs", "20"]
    return Case(
        "Operators, 20 epochs",
        f"{chains:,} chains × 512",
        size,
        partial(planted, chains=chains, width=512),
        partial(stage, epochs=20),
        ["train-operators", "{out}", *options],
        saved,
        peers=settings("PyTorch", "peers.operators:stage", dtype=DTYPES),
        tolerance=_TOLERANCE,
        in_bfloat16=_IN_BFLOAT16,
    )


def _epoch(width: int, epochs: int, *more: Peer) -> Case:
    return Case(
        "Operators, one epoch",
        f"1,000 chains × {width:,}",
        "target",
        partial(planted, chains=1000, width=width),
        partial(epoch, epochs=epochs),
        peers=[*settings("PyTorch", "peers.operators:epoch", dtype=DTYPES), *more],
        tolerance=_TOLERANCE,
        in_bfloat16=_IN_BFLOAT16,
        only=["warm"],
    )


CASES = [
    _stage("small", 160),
    _stage("large", 1600),
    _epoch(576, 20, *settings("PyTorch", "peers.operators:epoch", dtype=DTYPES, compiled=[True])),
    _epoch(4096, 4),
]
