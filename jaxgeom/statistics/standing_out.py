"""Whether one treatment stands out from others that were drawn at random."""

import warnings
from dataclasses import replace

import numpy as np

from jaxgeom.statistics.intervals import Interval, student
from jaxgeom.statistics.verdict import ALPHA, Evidence, Verdict

FEWEST_DRAWS = round(1 / ALPHA)
"""With fewer, no rank among them is rare enough to be a finding."""


def standing_out(effects: np.ndarray) -> list[Evidence]:
    """For each measure, the first treatment's mean effect less that of the others.

    `effects` is [treatments prompts measures], with NaN where a prompt has none. Each treatment has
    an effect of its own that more prompts would not average away, so treatments are the draws. Each
    is scored against the rest, and the first is ranked among the others' largest scores over all
    measures (Westfall and Young's max-T). That is exact if the first was drawn like the others,
    whatever the shape of their distribution, and it allows for the number of measures.
    """
    count, known = len(effects), np.isfinite(effects).sum(1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of means of nothing
        means = np.nanmean(effects, 1)
        rest = np.where(np.eye(count, dtype=bool)[..., None], np.nan, means)
        gaps = means - np.nanmean(rest, 1)
        # One more prompt might have changed as much as any did, so rare changes count for little.
        one_more = np.nanmax(np.abs(effects), (0, 1)) / known
        between, within = np.nanvar(rest, 1, ddof=1), np.nanvar(effects, 1, ddof=1) / known
        scales = np.sqrt(between + within + one_more**2)
        scores = np.nan_to_num(np.abs(gaps) / scales)
    largest = np.sort(scores[1:].max(1))[::-1]
    critical = max(largest[max(int(np.ceil(ALPHA * count)) - 2, 0)], student(count - 1))
    return [
        Evidence(
            Interval(gap, gap - critical * scale, gap + critical * scale, n),
            float(1 + (largest >= score * (1 - 1e-9)).sum()) / count,
        )
        for gap, scale, score, n in zip(
            *(each[0].tolist() for each in (gaps, scales, scores, known)), strict=True
        )
    ]


def above_its_shuffles(sizes: np.ndarray, rows: int) -> Evidence:
    """The first size as a multiple of the mean of all. Only a large one is evidence."""
    ratios = sizes / sizes.mean()
    ours, reach = float(ratios[0]), float(np.quantile(ratios, 1 - ALPHA) - 1)
    p = float(np.mean(ratios >= ours * (1 - 1e-9)))
    return Evidence(Interval(ours, ours - reach, ours + reach, rows), p, 1.0, (0, np.inf))


def only_if(evidence: Evidence, condition: Verdict) -> Evidence:
    """Evidence that counts for no more than a finding that it rests on."""
    return replace(evidence, p=max(evidence.p or 0.0, condition.p))
