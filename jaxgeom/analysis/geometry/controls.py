"""Each result beside its control, and the verdict on whether they differ."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from jaxgeom.analysis.geometry.displacements import Displacements
from jaxgeom.analysis.geometry.gaussian import BesideGaussian
from jaxgeom.analysis.geometry.result import Control, Geometry, Options, is_near_bound
from jaxgeom.analysis.geometry.starts import FEWEST_TO_HALVE, StartGeometry
from jaxgeom.analysis.geometry.summaries import SUMMARIES, Columns
from jaxgeom.analysis.geometry.table import MEASURES, PREFIXES
from jaxgeom.statistics.intervals import OfWeights, ratios, spread_interval, weighted_interval
from jaxgeom.statistics.permutations import permutation_p, permuted_labels, sign_flip_test
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import (
    FEWEST_PROMPTS,
    Evidence,
    decide,
    not_applicable,
    too_little_data,
)

FLOAT32_ROUNDING = 1e-6
PERMUTATIONS = 499
EQUAL_SUBSETS = 100
# The column that splits the chains into two groups, and each group's value and words.
_SPLITS: dict[str, tuple[str, dict[Any, str]]] = {
    "stop_reason": ("stop_reason", {"stop": "that finished", "length": "cut at the token limit"}),
    "loops": ("looping", {True: "in a repetition loop", False: "without one"}),
}


def chain_controls(columns: Columns, moves: Displacements, seed: int) -> dict[str, Control]:
    """The controls that need no measure of the start states."""
    found = {
        "coherence_shuffled": shuffled_order(columns, columns["draw"], seed),
        "alignment_random_pairs": random_pairs(moves, columns["draw"][moves.rows], seed),
        "alignment_stop_reason": between("alignment", "stop_reason", columns, moves, seed),
        "d95_chain_length": chain_length(columns, columns["draw"], seed),
    }
    for measure in ("coherence", "alignment") if columns["looping"].any() else ():
        found[f"{measure}_loops"] = between(measure, "loops", columns, moves, seed)
    return found


def start_controls(starts: StartGeometry, options: Options) -> dict[str, Control]:
    found = {"d95_sample_size": sample_size(starts)}
    for name, fewest in ("d_mle", options.k + 1), ("silhouette", options.most_clusters + 1):
        found[f"{name}_gaussian"] = one_gaussian(name, starts.gaussian.get(name), fewest)
    return found


def _untested(name: str, subject: str, reference: str, need: str) -> Control:
    verdict = too_little_data(f"geometry.{name}", f"that needs {need}")
    return Control(verdict.sentence(subject, reference), verdict)


def _tested(
    name: str,
    evidence: Evidence,
    subject: tuple[str, float],
    reference: tuple[str, float],
    spec: str = ".3f",
    *,
    if_found: str = "",
    source: str = "",
) -> Control:
    """`source` names what the control is, if it could account for the value by itself."""
    verdict = decide(f"geometry.{name}", replace(evidence, rounding=FLOAT32_ROUNDING))
    value, control = float(subject[1]), float(reference[1])
    sides = (f"{words} ({number:z{spec}})" for words, number in (subject, reference))
    sentence = verdict.sentence(next(sides), next(sides), spec)
    if verdict.found and if_found:
        sentence = f"{sentence} {if_found}"
    lead = ""
    if source and reproduces_nearly_all(control, value, or_more=False):
        lead = f"{source} reproduces nearly all of {subject[0]} ({value:z{spec}}): "
        lead += f"it gives {control:z{spec}}."
    return Control(sentence, verdict, value, control, lead)


def _are_enough(*groups: np.ndarray) -> bool:
    return min(len(np.unique(draws)) for draws in groups) >= FEWEST_PROMPTS


def shuffled_order(columns: Columns, draws: np.ndarray, seed: int) -> Control:
    name, subject = "coherence_shuffled", "the coherence"
    reference = "that of the same states in shuffled order"
    own = columns["coherence"]
    shuffled = columns.get(name, np.full(len(draws), np.nan))
    both = np.isfinite(own - shuffled)
    if not _are_enough(draws[both]):
        need = f"{FEWEST_PROMPTS} prompts with four or more states"
        return _untested(name, subject, reference, need)
    evidence = sign_flip_test(own - shuffled, draws, seed=seed)
    sides = (subject, own[both].mean()), (reference, shuffled[both].mean())
    found = _tested(name, evidence, *sides, source="Shuffling the states")
    implied = np.nanmean(columns["coherence_implied"][both])
    explanation = f"The autocorrelation at lags 1 and 2 alone implies {implied:z.3f}."
    return replace(found, sentence=f"{found.sentence} {explanation}")


def random_pairs(moves: Displacements, draws: np.ndarray, seed: int) -> Control:
    name, subject = "alignment_random_pairs", "the alignment"
    reference = "that of starts and ends paired at random"
    if not _are_enough(draws):
        return _untested(name, subject, reference, f"{FEWEST_PROMPTS} prompts with a step")
    own = moves.influence(moves.rows, moves.rows)
    gain = moves.gain_over_random_pairs(own, seed)
    sides = (subject, np.nanmean(own)), (reference, np.nanmean(own - gain))
    evidence = sign_flip_test(gain, draws, seed=seed)
    return _tested(name, evidence, *sides, source="Pairing starts and ends at random")


def between(measure: str, split: str, columns: Columns, moves: Displacements, seed: int) -> Control:
    """The "alignment" or "coherence" of two groups of chains. The test permutes their labels."""
    name, (column, kinds) = f"{measure}_{split}", _SPLITS[split]
    if column not in columns:
        verdict = not_applicable(f"geometry.{name}", "it is not known why each chain ended")
        return Control(verdict.sentence("the alignment of finished chains", "cut ones"), verdict)
    (first, second), marks, rows = kinds, np.asarray(columns[column]), np.argsort(columns["order"])
    rows = rows[np.isfinite(columns[measure][rows]) & np.isin(marks[rows], [first, second])]
    values, is_first, draws = columns[measure][rows], marks[rows] == first, columns["draw"][rows]
    count, others = int(is_first.sum()), int((~is_first).sum())
    # Each group has its own mean direction, so this is not the mean of its chains' alignments.
    of = "among" if measure == "alignment" else "of"
    subject = f"the {measure} {of} the {count:,} chain{'s' * (count != 1)} {kinds[first]}"
    reference = f"that {of} the {others:,} {kinds[second]}"
    if not _are_enough(draws[is_first], draws[~is_first]):
        return _untested(name, subject, reference, f"{FEWEST_PROMPTS} prompts of each kind")
    labels = np.vstack([is_first, permuted_labels(is_first, draws, draws=PERMUTATIONS, seed=seed)])
    if measure == "alignment":
        gaps = np.subtract(*moves.split_alignments(rows, labels))
        values = _at_equal_size(moves, rows, is_first, draws, seed)
    else:
        gaps = labels @ values / labels.sum(1) - ~labels @ values / (~labels).sum(1)
    effect = weighted_interval(_gap, values, is_first, groups=draws, seed=seed)
    sides = (subject, values[is_first].mean()), (reference, values[~is_first].mean())
    found = _tested(name, Evidence(effect, permutation_p(gaps[0], gaps[1:])), *sides)
    remark = (
        f" Each group is measured to its own mean direction, {min(count, others):,} chains at a "
        "time."
    )
    return replace(found, sentence=found.sentence + remark) if measure == "alignment" else found


def _gap(values: np.ndarray, is_first: np.ndarray) -> OfWeights:
    def mean(weights: np.ndarray, members: np.ndarray) -> np.ndarray:
        return ratios(weights @ np.where(members, values, 0), weights @ members)

    return lambda weights: mean(weights, is_first) - mean(weights, ~is_first)


def _at_equal_size(
    moves: Displacements, rows: np.ndarray, is_first: np.ndarray, draws: np.ndarray, seed: int
) -> np.ndarray:
    """Values whose mean in each group is its alignment with its own mean direction.

    A chain counts in that direction, so fewer chains seem better aligned. The larger group is
    therefore measured on subsets as large as the smaller.
    """
    size, rng = min(is_first.sum(), (~is_first).sum()), np.random.default_rng([seed, 3])
    values = np.empty(len(rows))
    for members in is_first, ~is_first:
        own, prompts = rows[members], np.unique(draws[members], return_inverse=True)[1]
        places = rng.random((EQUAL_SUBSETS, prompts.max() + 1))[:, prompts]  # whole prompts
        aligned = moves.split_alignments(own, places.argsort(kind="stable").argsort() < size)[0]
        influence = moves.influence(own, own)
        values[members] = influence - influence.mean() + aligned.mean()
    return values


def sample_size(starts: StartGeometry) -> Control:
    n, d95, halves = starts.n, starts.whole["d95_global"], starts.halves["d95_global"]
    name, subject, reference = "d95_sample_size", f"global d95 at n={n:,}", f"that at n={n // 2:,}"
    if not len(halves) or np.isnan(halves).any():
        return _untested(name, subject, reference, f"{FEWEST_TO_HALVE} distinct start states")
    evidence = Evidence(spread_interval(d95 - halves))
    sides = (subject, d95), (reference, halves.mean())
    return _tested(name, evidence, *sides, ".1f", if_found="Compare runs only at equal n.")


def chain_length(columns: Columns, draws: np.ndarray, seed: int) -> Control:
    """The same chains cut at two lengths: the longest pair that enough of them reach."""
    name, prefixes = "d95_chain_length", prefix_columns(columns)
    for longer, shorter in pairwise(sorted(prefixes, reverse=True)):
        gain = prefixes[longer] - prefixes[shorter]
        both = np.isfinite(gain)
        if _are_enough(draws[both]):
            return _tested(
                name,
                sign_flip_test(gain, draws, seed=seed),
                (f"mean local d95 of the first {longer} states", prefixes[longer][both].mean()),
                (f"that of the first {shorter} of the same chains", prefixes[shorter][both].mean()),
                ".1f",
                if_found="It and G/L depend on chain length.",
            )
    need = f"{FEWEST_PROMPTS} prompts with 16 or more states"
    return _untested(name, "local d95", "that of shorter chains", need)


def prefix_columns(columns: Columns) -> dict[int, np.ndarray]:
    measured = {size: columns.get(name, np.empty(0)) for size, name in PREFIXES.items()}
    return {size: values for size, values in measured.items() if np.isfinite(values).any()}


def one_gaussian(measure: str, found: BesideGaussian | None, fewest: int) -> Control:
    """`measure` is "silhouette" or "d_mle"."""
    name, reference = f"{measure}_gaussian", "that of a Gaussian with the same principal variances"
    subject = "the intrinsic dimension" if measure == "d_mle" else "the best silhouette"
    spec = ".1f" if measure == "d_mle" else ".3f"
    if found is None or not np.isfinite([found.value, *found.clouds]).all():
        return _untested(name, subject, reference, f"{fewest} start states at distinct distances")
    effect = spread_interval(found.value - found.clouds)
    evidence = Evidence(effect, permutation_p(found.value, found.clouds))
    sides = (f"{subject} at n={found.n:,}", found.value), (reference, found.clouds.mean())
    return _tested(name, evidence, *sides, spec, source="One Gaussian cloud")


def _loop_notes(columns: Columns) -> list[str]:
    """How many chains loop, and what the measures of a chain are without them."""
    looping = columns["looping"]
    if not looping.any():
        return []
    others = [
        f"{row.title.lower()} is {SUMMARIES[row.summary](values):{row.spec}}"
        for name, row in MEASURES.items()
        if row.of_paper and row.function
        if len(values := columns[name][~looping & np.isfinite(columns[name])])
    ]
    note = (
        f"A repetition loop ends {looping.sum():,} of the {columns['usable'].sum():,} chains, "
        "which stay in every measure."
    )
    return [f"{note} Without them, {' and '.join(others)}." if others else note]


def notes_on(result: Geometry, given_prompts: int) -> list[str]:
    """Where loops, copies, the amount of data or the search may have set a number."""
    notes = _loop_notes(result.table)
    if result.prompts != given_prompts:
        notes.append(
            f"The {result.chains:,} chains count as {result.prompts:,} in intervals and tests. "
            "Exact copies are one draw, and so are chains with the same start state unless prompts "
            "are given."
        )
    whole, local = result.d95_global, result.d95_local
    if is_near_bound(whole.value, whole.n - 1, result.width):
        notes.append(
            f"Global d95 ({whole.value:.0f}) is near its bound of n − 1 = {whole.n - 1:,}, so it, "
            "G/L and compactness largely reflect the number of prompts."
        )
    if not local.reason:
        steps = result.table["states"][result.table["d95_local"].notna()].median() - 1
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
