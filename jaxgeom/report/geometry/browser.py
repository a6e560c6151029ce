"""The chain browser: which chains it holds, and their data for the page's script."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgeom.report.blocks import Table, Text
from jaxgeom.report.section import Folder, Section
from jaxgeom.store.provenance import Standing
from jaxgeom.store.records import plain
from jaxgeom.store.results import has_result, read_per_example, read_result

if TYPE_CHECKING:
    import pandas as pd


LONGEST_PROMPT = 3000
_PER_TOKEN = {
    "logprob": "Log-probability",
    "step": "Step length",
    "turn": "Cosine to the step before",
    "to_end": "Distance to the last state",
}
_COORDINATES = ("pc1", "pc2", "pc3")
_GEOMETRY = {
    "alignment": "Alignment",
    "coherence": "Coherence",
    "d95_local": "Local d95",
    "directness": "Directness",
}
_FACTS = ("chain", "id", "sample", "stop_reason", "gold", "answer", "answer_forced", "correct")


def tables(folder: Path) -> list[Text | Table]:
    result = read_result(folder, "paths")
    total, shown, pathless = result["chains"], result["shown"], result["without_path"]
    if not shown:
        return [Text("No chain can be shown: a path needs two states or more, all finite.")]
    if shown == total:
        sentence = f"The report's browser has all {total:,} chains."
    else:
        sentence = f"The report's browser has {shown:,} of the {total:,} chains."
    if pathless:
        sentence += f" Left out for having no finite path: {pathless:,}."
    if shown + pathless < total:
        sentence += (
            " To keep the page small they are drawn at random from each outcome in turn (right or "
            "wrong, finished or cut), so rare outcomes are more common here than in the run. "
            "For a run, `jaxgeom report RUN --chain ID` includes the chain you name."
        )
    if result["asked_for"]:
        sentence += f" Asked for: {', '.join(result['asked_for'])}."
    return [Text(sentence)]


def rows(folder: Path) -> "pd.DataFrame":
    """One row per token: h_t, which predicts it, and the step v_t that reading it causes."""
    import pandas as pd

    chains = read_per_example(folder, "paths")
    if chains.empty:
        return chains
    counts = chains["step"].map(len)
    columns = {name: np.repeat(chains[name].to_numpy(), counts) for name in ("chain", "id")}
    columns["position"] = np.concatenate([np.arange(count) for count in counts])
    for name in ("tokens", "pieces", *_COORDINATES, *_PER_TOKEN):
        if name in chains:
            parts = [
                np.full(count, None) if values is None else values[:count]
                for values, count in zip(chains[name], counts, strict=True)
            ]
            columns[name.removesuffix("s")] = np.concatenate(parts)
    return pd.DataFrame(columns)


def browser(folder: Path) -> dict[str, Any] | None:
    chains = read_per_example(folder, "paths")
    if chains.empty:
        return None
    standing = Standing.of_page(folder)
    if has_result(folder, "geometry") and not (standing and "geometry" in standing.stale):
        keys = ["example", "sample"] if "example" in chains else ["chain"]
        measures = read_per_example(folder, "geometry").filter([*keys, *_GEOMETRY])
        chains = chains.merge(measures, how="left", on=keys)
    per_chain = {"mean_logprob": "Mean log-probability", **_GEOMETRY}
    per_chain = {name: title for name, title in per_chain.items() if name in chains}
    per_token = {name: title for name, title in _PER_TOKEN.items() if name in chains}
    digits = {
        name: _digits(np.concatenate(list(chains[name]))) for name in (*_COORDINATES, *per_token)
    }

    def packed(chain: dict[str, Any]) -> dict[str, Any]:
        facts = {name: chain.get(name) for name in (*_FACTS, *per_chain, "pieces")}
        if facts["pieces"] is None:
            facts["text"] = chain.get("text")
        series = {name: chain[name].astype(float).round(digits[name]) for name in digits}
        return plain(facts | series | {"prompt": _shortened(chain.get("prompt", ""))})

    return {
        "varianceShares": read_result(folder, "paths")["variance_shares"],
        "perChain": per_chain,
        "perToken": per_token,
        "chains": [packed(chain) for chain in chains.to_dict("records")],
    }


def _digits(values: np.ndarray) -> int:
    """Decimals that give the largest value four significant digits."""
    return 3 - int(np.floor(np.log10(np.nanmax(np.abs(values), initial=0) or 1)))


def _shortened(prompt: str) -> str:
    if len(prompt) <= LONGEST_PROMPT:
        return prompt
    half = LONGEST_PROMPT // 2
    gap = f"\n\n[{len(prompt) - 2 * half:,} characters are not shown]\n\n"
    return prompt[:half] + gap + prompt[-half:]


SECTION: Section = Section(
    Folder, "Chains", tables, rows=rows, browser=lambda folder, _: browser(folder)
)
