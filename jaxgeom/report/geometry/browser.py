"""The chain browser: which chains it holds, and their data for the page's script."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxgeom.analysis.geometry.result import Paths
from jaxgeom.analysis.geometry.table import all_rows
from jaxgeom.report.blocks import Table, Text
from jaxgeom.report.section import Section
from jaxgeom.result import DataFrame
from jaxgeom.stages import STAGES
from jaxgeom.store.records import plain

LONGEST_PROMPT = 3000
_PER_TOKEN = {
    "logprob": "Log-probability",
    "entropy": "Entropy of the next token",
    "step": "Step length",
    "turn": "Cosine to the step before",
    "to_end": "Distance to the last state",
}
_COORDINATES = ("pc1", "pc2", "pc3")
_FACTS = ("chain", "id", "sample", "stop_reason", "gold", "answer", "answer_forced", "correct")


def tables(result: Paths) -> list[Text | Table]:
    total, shown, pathless = result.chains, result.shown, result.without_path
    if not shown:
        return [Text("No chain can be shown: a path needs two states or more, all finite.")]
    if shown == total:
        sentence = f"The browser has all {total:,} chains."
    else:
        sentence = f"The browser has {shown:,} of the {total:,} chains."
    if pathless:
        sentence += f" Left out for having no finite path: {pathless:,}."
    if shown + pathless < total:
        sentence += (
            " To keep the page small they are drawn at random from each outcome in turn (right or "
            "wrong, finished or cut), so rare outcomes are more common here than in the run. "
            "For a run, `jaxgeom report RUN --chain ID` includes the chain you name."
        )
    if result.asked_for:
        sentence += f" Asked for: {', '.join(result.asked_for)}."
    return [Text(sentence)]


def rows(result: Paths) -> DataFrame:
    """One row per token: h_t, which predicts it, and the step v_t that reading it causes."""
    if (chains := result.table).empty:
        return chains
    counts, series = chains["step"].map(len), ["tokens", "pieces", *_COORDINATES, *_PER_TOKEN]
    table = chains[["chain", "id"]].loc[chains.index.repeat(counts)]
    table["position"] = table.groupby(level=0).cumcount()
    for name, values in chains.filter(series).items():
        pairs = zip(values, counts, strict=True)
        parts = [np.full(count, None) if x is None else x[:count] for x, count in pairs]
        table[str(name).removesuffix("s")] = np.concatenate(parts)
    return table.reset_index(drop=True)


def browser(result: Paths, page: Mapping[str, Any]) -> dict[str, Any] | None:
    if (chains := result.table).empty:
        return None
    per_chain = {"mean_logprob": "Mean log-probability"} if "mean_logprob" in chains else {}
    labels: dict[str, str] = {}
    if geometry := page.get("geometry"):
        # A user's name could be that of anything else that a chain has in the script.
        own = {name: f"user {name}" for name in (*geometry.user_measures, *geometry.labels)}
        measures = all_rows(geometry.user_measures).items()
        titles = {own.get(k, k): row.title for k, row in measures if k in geometry.table}
        labels = {own[name]: name for name in geometry.labels}
        keys = ["example", "sample"] if "example" in chains else ["chain"]
        table = geometry.table.rename(columns=own)[[*keys, *titles, *labels]]
        chains = chains.merge(table, how="left", on=keys)
        per_chain |= titles
    per_token = {k: title for k, title in _PER_TOKEN.items() if k in chains and _known(chains[k])}
    drawn = (*_COORDINATES, *per_token)
    digits = {name: _digits(np.concatenate(_known(chains[name]))) for name in drawn}
    along = _along(result, page)
    titles_along = dict.fromkeys(title for each in along.values() for title in each)
    keys_along = {title: f"along-{place}" for place, title in enumerate(titles_along)}

    def packed(chain: dict[str, Any]) -> dict[str, Any]:
        facts = {name: chain.get(name) for name in (*_FACTS, *per_chain, "pieces")}
        if facts["pieces"] is None:
            facts["text"] = chain.get("text")
        series = {k: chain[k].astype(float).round(digits[k]) for k in digits if _known([chain[k]])}
        facts["sparse"] = {
            keys_along[title]: (positions, np.round(np.asarray(values, float), 4))
            for title, (positions, values) in along[
                chain.get("example"), chain.get("sample")
            ].items()
        }
        facts["prompt"] = _shortened(chain["prompt"]) if "prompt" in chain else None
        facts["labels"] = [(name, chain[key]) for key, name in labels.items()]
        return plain(facts | series)

    return {
        "varianceShares": result.variance_shares.tolist(),
        "perChain": per_chain,
        "perToken": per_token | {key: title for title, key in keys_along.items()},
        "unit": result.view.unit if result.view else "token",
        "chains": [packed(chain) for chain in chains.to_dict("records")],
    }


def _known(column: Iterable[Any]) -> list[np.ndarray]:
    """The chains of an older run have no entropies."""
    return [values for values in column if isinstance(values, np.ndarray)]


def _along(result: Paths, page: Mapping[str, Any]) -> dict[Any, dict[str, tuple[Any, Any]]]:
    """What the page's other stages know of each chain. Their positions count all of its tokens."""
    found: dict[Any, dict[str, tuple[Any, Any]]] = defaultdict(dict)
    if not result.view or (result.view.unit, result.view.part) == ("token", "all"):
        for stage in (name for name in page if name in STAGES):
            for chain, series in STAGES[stage].section().along(page[stage]).items():
                found[chain] |= series
    return found


def _digits(values: np.ndarray) -> int:
    """Decimals that give the largest value four significant digits."""
    return 3 - int(np.floor(np.log10(np.nanmax(np.abs(values), initial=0) or 1)))


def _shortened(prompt: str) -> str:
    if len(prompt) <= LONGEST_PROMPT:
        return prompt
    half = LONGEST_PROMPT // 2
    gap = f"\n\n[{len(prompt) - 2 * half:,} characters are not shown]\n\n"
    return prompt[:half] + gap + prompt[-half:]


SECTION = Section(Paths, "Chains", tables, rows=rows, browser=browser)
