"""The Hamiltonian analysis from text to statistics, and its embedding and kernels alone."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import DTYPES, Answer, Call, Case, Peer, Size, settings
from jaxgeom.store.results import read_per_example

COMPARED = ("energy_published", "relevance", "smoothness", "curvature", "length", "action")
_TOLERANCE = dict.fromkeys(COMPARED, 2e-3)
_IN_BFLOAT16 = dict.fromkeys(COMPARED, 0.03)


def bert_settings(name: str, function: str) -> list[Peer]:
    narrow = settings(name, f"peers.bert:{function}", dtype=["bfloat16"], batch_size=[16, 64])
    return [*narrow, Peer(name, f"peers.bert:{function}", {"dtype": "float32", "batch_size": 16})]


def eobqa(folder: Path, sources: inputs.Sources) -> None:
    from jaxgeom.chains.eobqa import download_eobqa
    from jaxgeom.chains.sources import load_chains

    inputs.fetch_model(inputs.ENCODER)
    chains = load_chains(sources.eobqa or download_eobqa(folder))
    inputs.write_lines(folder / "chains.jsonl", [vars(chain) for chain in chains])


def goal_of(row: Mapping[str, Any]) -> str:
    return f"{row['question']} {row['answer']}"


def distinct_texts(rows: list[dict[str, Any]], with_ends: bool = True) -> list[str]:
    ends = [row[name] for row in rows for name in ("question", "answer") if with_ends]
    steps = [step for row in rows for step in row["steps"]]
    return list(dict.fromkeys([*steps, *map(goal_of, rows), *ends]))


def saved(out: Path) -> Answer:
    return compared(read_per_example(out, "energy"))


def compared(frame: Any) -> Answer:
    return {name: frame[name].to_numpy() for name in COMPARED}


def analysis(folder: Path, dtype: str = "float32") -> Call:
    encoder = jaxgeom.models.TextEncoder.load(dtype=dtype)
    return lambda out: compared(
        jaxgeom.measure_energy(folder / "chains.jsonl", model=encoder).table
    )


def embedding(folder: Path, chains: int) -> Call:
    encoder = jaxgeom.models.TextEncoder.load()
    texts = distinct_texts(inputs.read_lines(folder / "chains.jsonl")[:chains])
    return lambda out: {"vectors": encoder.embed(texts).vectors}


def measures(folder: Path, count: int) -> Call:
    """Every per-chain measure, PCA included, of random two-step chains."""
    from jaxgeom.analysis.energy.chains import measure_chains

    vectors = np.random.default_rng(0).random((5 * count, 768), np.float32)
    numbers = np.arange(count)
    question, answer, goal = (numbers + place * count for place in (2, 3, 4))
    steps, offsets, ids = np.arange(2 * count), 2 * np.arange(count + 1), [*map(str, numbers)]
    chains = jaxgeom.EmbeddedChains(
        vectors, steps, offsets, question, answer, goal, numbers % 2.0, numbers, ids
    )
    return lambda out: {"energy": measure_chains(chains, "published").values["energy_published"]}


def _analysis(size: Size, questions: int, dtype: str) -> Case:
    return Case(
        f"Energy in {dtype}",
        f"{2 * questions:,} chains",
        size,
        partial(inputs.solutions, questions=questions),
        partial(analysis, dtype=dtype),
        ["energy", "{inputs}/chains.jsonl", "--out", "{out}", "--dtype", dtype],
        saved,
        peers=bert_settings("transformers, NumPy", "energy"),
        tolerance=_TOLERANCE,
        in_bfloat16=_IN_BFLOAT16,
    )


CASES = [
    *(_analysis("small", 7, dtype) for dtype in DTYPES),
    *(_analysis("large", 70, dtype) for dtype in DTYPES),
    Case(
        "Energy",
        "eOBQA",
        "target",
        partial(eobqa),
        partial(analysis),
        peers=bert_settings("transformers, NumPy", "energy"),
        tolerance=_TOLERANCE,
        in_bfloat16=_IN_BFLOAT16,
        only=["new process"],
    ),
    Case(
        "Embedding",
        "150 chains of eOBQA",
        "target",
        partial(eobqa),
        partial(embedding, chains=150),
        peers=bert_settings("transformers", "embedding"),
        in_bfloat16={"vectors": 0.03},
    ),
    *(
        Case("Energy kernels", f"{count:,} chains", "target", None, partial(measures, count=count))
        for count in (10**4, 10**5)
    ),
]
