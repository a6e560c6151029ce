"""Each result beside its control, and the verdict on whether they differ."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from jaxgeom.analysis.geometry.displacements import Displacements
from jaxgeom.analysis.geometry.gaussian import BesideGaussian
from jaxgeom.analysis.geometry.result import Control, Geometry, is_near_bound
from jaxgeom.analysis.geometry.starts import FEWEST_TO_HALVE, Halves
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
_LOOPING = ("in a repetition loop", "without one")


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
    sides = (f"{words} ({number:{spec}})" for words, number in (subject, reference))
    sentence = verdict.sentence(next(sides), next(sides), spec)
    if verdict.found and if_found:
        sentence = f"{sentence} {if_found}"
    lead = ""
    if source and reproduces_nearly_all(control, value, or_more=False):
        lead = f"{source} reproduces nearly all of {subject[0]} ({value:{spec}}): "
        lead += f"it gives {control:{spec}}."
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
    explanation = f"The autocorrelation at lags 1 and 2 alone implies {implied:.3f}."
    return replace(found, sentence=f"{found.sentence} {explanation}")


def random_pairs(moves: Displacements, draws: np.ndarray, seed: int) -> Control:
    name, subject = "alignment_random_pairs", "the alignment"
    reference = "that of starts and ends paired at random"
    draws = draws[moves.rows]
    if not _are_enough(draws):
        return _untested(name, subject, reference, f"{FEWEST_PROMPTS} prompts with a step")
    own = moves.influence(moves.rows, moves.rows)
    gain = moves.gain_over_random_pairs(own, seed)
    sides = (subject, np.nanmean(own)), (reference, np.nanmean(own - gain))
    evidence = sign_flip_test(gain, draws, seed=seed)
    return _tested(name, evidence, *sides, source="Pairing starts and ends at random")


def stop_reason(
    moves: Displacements, reasons: np.ndarray | None, draws: np.ndarray, seed: int
) -> Control:
    name, kinds = "alignment_stop_reason", ("that finished", "cut at the token limit")
    if reasons is None:
        verdict = not_applicable(f"geometry.{name}", "it is not known why each chain ended")
        return Control(verdict.sentence("the alignment of finished chains", "cut ones"), verdict)
    rows = moves.rows[np.isin(reasons[moves.rows], ("stop", "length"))]
    return _alignment_between(name, kinds, moves, rows, reasons[rows] == "stop", draws[rows], seed)


def loop_alignment(
    moves: Displacements, looping: np.ndarray, draws: np.ndarray, seed: int
) -> Control:
    name, rows = "alignment_loops", moves.rows
    return _alignment_between(name, _LOOPING, moves, rows, looping[rows], draws[rows], seed)


def loop_coherence(columns: Columns, draws: np.ndarray, seed: int) -> Control:
    name, rows = "coherence_loops", np.argsort(columns["order"])
    rows = rows[np.isfinite(columns["coherence"][rows])]
    values, looping, draws = columns["coherence"][rows], columns["looping"][rows], draws[rows]
    subject, reference = _groups("coherence", _LOOPING, looping)
    if not _are_enough(draws[looping], draws[~looping]):
        return _untested(name, subject, reference, f"{FEWEST_PROMPTS} prompts of each kind")
    effect = weighted_interval(_gap, values, looping, groups=draws, seed=seed)
    labels = permuted_labels(looping, draws, draws=PERMUTATIONS, seed=seed)
    null = labels @ values / labels.sum(1) - ~labels @ values / (~labels).sum(1)
    evidence = Evidence(effect, permutation_p(effect.estimate, null))
    sides = (subject, values[looping].mean()), (reference, values[~looping].mean())
    return _tested(name, evidence, *sides)


def _groups(measure: str, kinds: tuple[str, str], is_first: np.ndarray) -> tuple[str, str]:
    count = int(is_first.sum())
    return (
        f"the {measure} of the {count:,} chain{'s' * (count != 1)} {kinds[0]}",
        f"that of the {len(is_first) - count:,} {kinds[1]}",
    )


def _gap(values: np.ndarray, is_first: np.ndarray) -> OfWeights:
    def mean(weights: np.ndarray, members: np.ndarray) -> np.ndarray:
        return ratios(weights @ np.where(members, values, 0), weights @ members)

    return lambda weights: mean(weights, is_first) - mean(weights, ~is_first)


def _alignment_between(
    name: str,
    kinds: tuple[str, str],
    moves: Displacements,
    rows: np.ndarray,
    is_first: np.ndarray,
    draws: np.ndarray,
    seed: int,
) -> Control:
    """Two groups, each with its own mean direction.

    A chain counts in that direction, so fewer chains seem better aligned. The larger group is
    therefore measured on subsets as large as the smaller, and the test permutes the labels.
    """
    subject, reference = _groups("alignment", kinds, is_first)
    if not _are_enough(draws[is_first], draws[~is_first]):
        return _untested(name, subject, reference, f"{FEWEST_PROMPTS} prompts of each kind")
    labels = np.vstack([is_first, permuted_labels(is_first, draws, draws=PERMUTATIONS, seed=seed)])
    gaps = np.subtract(*moves.split_alignments(rows, labels))

    size, rng = min(is_first.sum(), (~is_first).sum()), np.random.default_rng([seed, 3])
    values, means = np.empty(len(rows)), []
    for members in is_first, ~is_first:
        own, prompts = rows[members], np.unique(draws[members], return_inverse=True)[1]
        places = rng.random((EQUAL_SUBSETS, prompts.max() + 1))[:, prompts]  # whole prompts
        subsets = places.argsort(kind="stable").argsort() < size
        means.append(moves.split_alignments(own, subsets)[0].mean())
        influence = moves.influence(own, own)
        values[members] = influence - influence.mean() + means[-1]
    effect = weighted_interval(_gap, values, is_first, groups=draws, seed=seed)
    evidence = Evidence(effect, permutation_p(gaps[0], gaps[1:]))
    found = _tested(name, evidence, (subject, means[0]), (reference, means[1]))
    return replace(found, sentence=f"{found.sentence} Both are measured {size:,} chains at a time.")


def sample_size(d95: float, n: int, halves: Halves | None) -> Control:
    name, subject, reference = "d95_sample_size", f"global d95 at n={n:,}", f"that at n={n // 2:,}"
    if halves is None or np.isnan(halves.d95).any():
        return _untested(name, subject, reference, f"{FEWEST_TO_HALVE} distinct start states")
    evidence = Evidence(spread_interval(d95 - halves.d95))
    sides = (subject, d95), (reference, halves.d95.mean())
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
                (f"local d95 of the first {longer} states", prefixes[longer][both].mean()),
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
    subject, spec = {
        "silhouette": ("the best silhouette", ".3f"),
        "d_mle": ("the intrinsic dimension", ".1f"),
    }[measure]
    if found is None or not np.isfinite([found.value, *found.clouds]).all():
        return _untested(name, subject, reference, f"{fewest} start states at distinct distances")
    effect = spread_interval(found.value - found.clouds)
    evidence = Evidence(effect, permutation_p(found.value, found.clouds))
    sides = (f"{subject} at n={found.n:,}", found.value), (reference, found.clouds.mean())
    return _tested(name, evidence, *sides, spec, source="One Gaussian cloud")


def loop_notes(columns: Columns) -> list[str]:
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
