"""Each result beside its control, and one sentence on whether they differ."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from jaxgeom.analysis.geometry.displacements import Displacements
from jaxgeom.analysis.geometry.result import Control, Geometry
from jaxgeom.analysis.geometry.starts import FEWEST_TO_HALVE, Halves
from jaxgeom.statistics.intervals import (
    Interval,
    bootstrap_interval,
    difference_interval,
    spread_interval,
)

# With fewer prompts than this, a bootstrap interval is too rough to rest a verdict on.
FEWEST_PROMPTS = 8
# Share of its upper bound at which d95 says more about the sample size than about the model.
NEAR_BOUND = 0.5


def _untested(what: str, need: str) -> Control:
    return Control(f"{what} was not tested: that needs {need}.")


def _paired(values: np.ndarray, control: np.ndarray, prompts: np.ndarray, seed: int) -> Control:
    """A comparison without its sentence; `differs` is None if there are too few prompts."""
    both = np.isfinite(values) & np.isfinite(control)
    if len(np.unique(prompts[both])) < FEWEST_PROMPTS:
        return Control("")
    difference = difference_interval(values, control, prompts, seed=seed)
    means = float(values[both].mean()), float(control[both].mean())
    return Control("", excludes_zero(difference), *means, difference)


def excludes_zero(difference: Interval) -> bool:
    """Differences at float32 rounding are not findings."""
    return difference.low > 1e-6 or difference.high < -1e-6


def _relation(found: Control) -> str:
    if not found.differs:
        return "no different from"
    return "higher than" if found.value > found.control else "lower than"


def shuffled_order(columns: Mapping[str, np.ndarray], prompts: np.ndarray, seed: int) -> Control:
    missing = np.full(len(prompts), np.nan)
    found = _paired(columns["coherence"], columns.get("coherence_shuffled", missing), prompts, seed)
    if found.differs is None:
        return _untested(
            "Coherence against shuffled order", f"{FEWEST_PROMPTS} prompts with four or more states"
        )
    implied = np.nanmean(columns["coherence_implied"][np.isfinite(columns["coherence"])])
    return replace(
        found,
        sentence=f"Coherence ({found.value:.3f}) is {_relation(found)} that of the same states in "
        f"shuffled order ({found.control:.3f}; difference {found.difference:+.3f}), and the "
        f"autocorrelation at lags 1 and 2 alone implies {implied:.3f}.",
    )


def random_pairs(
    influence: np.ndarray, control: np.ndarray, prompts: np.ndarray, seed: int
) -> Control:
    found = _paired(influence, control, prompts, seed)
    if found.differs is None:
        return _untested("Alignment against random pairs", f"{FEWEST_PROMPTS} prompts with a step")
    return replace(
        found,
        sentence=f"Alignment ({found.value:.3f}) is {_relation(found)} that of starts and ends "
        f"paired at random ({found.control:.3f}; difference {found.difference:+.3f}).",
    )


def stop_reason(
    moves: Displacements, reasons: np.ndarray | None, prompts: np.ndarray, seed: int
) -> Control:
    """Finished chains against cut-off ones, each group with its own mean direction."""
    what = "Alignment by stop reason"
    if reasons is None:
        return _untested(what, "to know why each chain ended")
    finished, cut = (moves.rows[reasons[moves.rows] == reason] for reason in ("stop", "length"))
    if min(len(np.unique(prompts[rows])) for rows in (finished, cut)) < FEWEST_PROMPTS:
        return _untested(
            what,
            f"{FEWEST_PROMPTS} prompts of each kind, and {len(finished):,} chains finished while "
            f"{len(cut):,} were cut at the token limit",
        )
    groups = [moves.influence(rows, rows) for rows in (finished, cut)]
    rows = np.concatenate([finished, cut])

    def gap(values: np.ndarray, is_finished: np.ndarray) -> float:
        if is_finished.all() or not is_finished.any():
            return np.nan
        return values[is_finished].mean() - values[~is_finished].mean()

    is_finished = np.arange(len(rows)) < len(finished)
    difference = bootstrap_interval(
        gap, np.concatenate(groups), is_finished, groups=prompts[rows], seed=seed
    )
    means = float(groups[0].mean()), float(groups[1].mean())
    found = Control("", excludes_zero(difference), *means, difference)
    return replace(
        found,
        sentence=f"Alignment of the {len(finished):,} chains that finished ({found.value:.3f}) is "
        f"{_relation(found)} that of the {len(cut):,} cut at the token limit ({found.control:.3f}; "
        f"difference {difference:+.3f}).",
    )


def sample_size(d95: float, n: int, halves: Halves | None) -> Control:
    if halves is None or np.isnan(halves.d95).any():
        return _untested("Global d95 against n", f"{FEWEST_TO_HALVE} distinct start states")
    half = spread_interval(halves.d95)
    difference = spread_interval(d95 - halves.d95)
    found = Control("", excludes_zero(difference), d95, half.estimate, difference)
    advice = ", so compare runs only at equal n" if found.differs else ""
    return replace(
        found,
        sentence=f"Global d95 at n={n:,} ({d95:.0f}) is {_relation(found)} that at n={n // 2:,} "
        f"({half:.1f}){advice}.",
    )


def chain_length(columns: Mapping[str, np.ndarray], prompts: np.ndarray, seed: int) -> Control:
    """The same chains cut at two lengths: the longest pair that enough of them reach."""
    sizes = sorted(prefix_columns(columns), reverse=True)
    for longer, shorter in pairwise(sizes):
        found = _paired(
            columns[f"d95_first_{longer}"], columns[f"d95_first_{shorter}"], prompts, seed
        )
        if found.differs is not None:
            advice = ", so it and G/L depend on chain length" if found.differs else ""
            return replace(
                found,
                sentence=f"Local d95 of the first {longer} states ({found.value:.1f}) is "
                f"{_relation(found)} that of the first {shorter} of the same chains "
                f"({found.control:.1f}; difference {found.difference:+.1f}){advice}.",
            )
    return _untested("Local d95 against length", f"{FEWEST_PROMPTS} prompts with 16 or more states")


def prefix_columns(columns: Mapping[str, np.ndarray]) -> dict[int, np.ndarray]:
    return {
        int(name.removeprefix("d95_first_")): values
        for name, values in columns.items()
        if name.startswith("d95_first_") and np.isfinite(values).any()
    }


def one_gaussian(halves: Halves | None, fewest: int) -> Control:
    if halves is None or np.isnan(halves.silhouette).any():
        return _untested("The silhouette against one Gaussian", f"{fewest} distinct start states")
    value = float(halves.silhouette.mean())
    difference = spread_interval(value - halves.gaussian_silhouette)
    found = Control("", excludes_zero(difference), value, value - difference.estimate, difference)
    return replace(
        found,
        sentence=f"The best silhouette at n={halves.rows.shape[1]:,} ({value:.3f}) is "
        f"{_relation(found)} that of one Gaussian cloud with the same principal variances "
        f"({found.control:.3f}; difference {difference:+.3f}).",
    )


def is_near_bound(d95: float, bound: float, width: int) -> bool:
    return bool(bound < width and d95 >= NEAR_BOUND * bound)


def limit_notes(result: Geometry) -> list[str]:
    """Warnings for numbers that the amount of data or the search, not the model, may have set."""
    notes = []
    whole, local = result.d95_global, result.d95_local
    if is_near_bound(whole.value, whole.n - 1, result.width):
        notes.append(
            f"Global d95 ({whole.value:.0f}) is near its bound of n − 1 = {whole.n - 1:,}, so it, "
            "G/L and compactness largely reflect the number of prompts."
        )
    if not local.reason:
        measured = np.isfinite(result.per_chain["d95_local"])
        steps = np.median(result.per_chain["states"][measured]) - 1
        if is_near_bound(local.value, steps, result.width):
            notes.append(
                f"Local d95 ({local.value:g}) is near its bound, the median chain's {steps:g} "
                "steps, so it largely reflects chain length."
            )
    if result.clusters == result.options.most_clusters:
        notes.append(
            f"The best k is the largest tried, {result.clusters}; more clusters may fit better."
        )
    return notes
