"""The controls of the geometry stage."""

from dataclasses import replace
from functools import partial

import numpy as np

from jaxgeom.analysis.geometry import controls, starts
from jaxgeom.analysis.geometry.chains import measure_chains
from jaxgeom.analysis.geometry.measure import chain_columns
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.store.view import View
from tests.calibration.data import marked, noise, real_chains
from tests.calibration.suite import Case

SHUFFLED, PAIRS, STOP = (
    f"geometry.{name}"
    for name in ("coherence_shuffled", "alignment_random_pairs", "alignment_stop_reason")
)
LOOP_COHERENCE, LOOP_ALIGNMENT = "geometry.coherence_loops", "geometry.alignment_loops"
SIZE, LENGTH = "geometry.d95_sample_size", "geometry.d95_chain_length"
MLE, SILHOUETTE = "geometry.d_mle_gaussian", "geometry.silhouette_gaussian"
BY_LABEL = (STOP, LOOP_COHERENCE, LOOP_ALIGNMENT)
OF_CHAINS = (SHUFFLED, PAIRS, *BY_LABEL)
OPTIONS = Options()


def _of_chains(states, flags, prompts=None):
    """The chains with `flags` are marked as cut at the limit, and as looping."""
    reasons = np.where(flags, "length", "stop")
    chains = Trajectories.from_arrays(states, prompts=prompts, stop_reasons=reasons)
    columns, moves = chain_columns(chains, measure_chains(chains, OPTIONS))
    found = controls.chain_controls(columns | {"looping": flags}, moves, OPTIONS.seed)
    return [control.verdict for control in found.values()]


def _noise(rng, count, flagged, width=16, anisotropic=False):
    states = noise(rng, count, 6, width, anisotropic=anisotropic)
    return _of_chains(states, marked(rng, count, flagged))


def _step_means(rng):
    """A state of noise, then the means of steps of 8 to 29 such states."""
    sizes = np.hstack([np.ones((128, 1)), rng.integers(8, 30, (128, 5))])
    chains = Trajectories.from_arrays(noise(rng, 128, 6, 16) / np.sqrt(sizes)[..., None])
    chains = replace(chains, view=View(unit="line"))
    columns, moves = chain_columns(chains, measure_chains(chains, OPTIONS))
    return [each.verdict for each in controls.chain_controls(columns, moves, OPTIONS.seed).values()]


def _copies(rng):
    states = noise(rng, 24, 6, 16).repeat(4, 0)
    return _of_chains(states, marked(rng, 24, 12).repeat(4))


def _samples(rng):
    """The chains of a prompt share their start and most of each later state."""
    states = noise(rng, 24, 6, 16, anisotropic=True).repeat(4, 0)
    states[:, 1:] += 0.1 * noise(rng, 96, 5, 16, anisotropic=True) - 0.3
    return _of_chains(states, marked(rng, 96, 20), np.arange(96) // 4)


def _real(rng):
    """Real states, each chain's in random order, from the start of another chain."""
    chains = [each for each in real_chains() if len(each) >= 6]
    chosen = [chains[index] for index in rng.permutation(len(chains))[:64]]
    states = np.stack([each[rng.permutation(len(each))[:6]] for each in chosen])
    return _of_chains(states, marked(rng, len(states), 10))


def _real_ends(rng):
    """Real first and last states, paired at random."""
    chains = [each for each in real_chains() if len(each) >= 6]
    chosen = [chains[index] for index in rng.permutation(len(chains))[:64]]
    states = np.stack([np.vstack([each[:5], each[-1:]]) for each in chosen])
    states[:, -1] = rng.permutation(states[:, -1])
    return _of_chains(states, marked(rng, len(states), 10))


def _planted(rng):
    """Random walks that drift, but for a quarter of them, which are noise about their start."""
    steps, flags = noise(rng, 48, 16, 16), marked(rng, 48, 12)
    steps[:, 0] *= 4
    states = (steps + 0.35).cumsum(1)
    states[flags, 1:] = states[flags, :1] + steps[flags, 1:]
    return _of_chains(states, flags)


def _flat_chains(rng):
    """Chains in a plane, whose local d95 is two at nearly any length."""
    states = noise(rng, 24, 32, 2) @ np.linalg.qr(noise(rng, 16, 2))[0].T
    return _of_chains(states, np.zeros(24, bool))


def _of_starts(points):
    scores = starts.principal_scores(points, None, OPTIONS)
    return [
        controls.one_gaussian("d_mle", starts.gaussian_mle(points, OPTIONS), 0).verdict,
        controls.one_gaussian("silhouette", starts.gaussian_silhouette(scores, OPTIONS), 0).verdict,
    ]


def _real_starts(rng):
    """A Gaussian with the covariance of real start states."""
    real = np.stack([each[0] for each in real_chains() if len(each)])
    return _of_starts(noise(rng, 24, len(real)) @ (real - real.mean(0)))


def _curved_clusters(rng):
    """Three arcs, far apart, that wind through all of the axes."""
    along = rng.random((96, 1)) * np.arange(1, 7)
    arcs = np.hstack([np.sin(along), np.cos(along)])
    return _of_starts((arcs + 2 * noise(rng, 3, 12)[np.arange(96) % 3]).astype(np.float32))


def _sample_size(rng, variances):
    axes = np.linalg.qr(noise(rng, 16, len(variances)))[0].T
    points = noise(rng, 24, len(variances)) * np.sqrt(variances, dtype=np.float32) @ axes
    orders = starts.random_orders(24, OPTIONS.half_samples, OPTIONS.seed)
    found = starts.measure_starts(points, Options(controls=False, most_clusters=24), orders)
    return [controls.sample_size(found).verdict]


def _gaussian(rng, count, width, anisotropic=False):
    return _of_starts(noise(rng, count, width, anisotropic=anisotropic))


CASES = [
    Case("24 isotropic chains, 12 marked", partial(_noise, count=24, flagged=12), OF_CHAINS),
    Case(
        "128 isotropic chains of width 576, 13 marked",
        partial(_noise, count=128, flagged=13, width=576),
        OF_CHAINS,
    ),
    Case(
        "500 anisotropic chains, 20 marked",
        partial(_noise, count=500, flagged=20, anisotropic=True),
        OF_CHAINS,
    ),
    Case("128 chains of noise, pooled by step", _step_means, (SHUFFLED, PAIRS)),
    Case("24 chains given 4 times, no prompts", _copies, OF_CHAINS),
    Case("24 prompts of 4 similar chains, 20 marked", _samples, OF_CHAINS),
    Case("64 real chains in shuffled order, 10 marked", _real, (SHUFFLED, *BY_LABEL), real=True),
    Case("64 real chains with swapped ends, 10 marked", _real_ends, (PAIRS, *BY_LABEL), real=True),
    Case(
        "36 drifting walks and 12 marked chains of noise",
        _planted,
        planted={SHUFFLED: 1, PAIRS: 1, STOP: 1, LENGTH: 1, LOOP_COHERENCE: -1, LOOP_ALIGNMENT: -1},
    ),
    Case("24 chains in a plane", _flat_chains, (LENGTH,)),
    Case("24 starts of rank 3", partial(_sample_size, variances=[1] * 3), (SIZE,)),
    Case("24 starts with 95% on one axis", partial(_sample_size, variances=[95, 5]), (SIZE,)),
    Case("24 starts of rank 16", partial(_sample_size, variances=[1] * 16), planted={SIZE: 1}),
    Case(
        "24 isotropic starts of width 576",
        partial(_gaussian, count=24, width=576),
        (MLE, SILHOUETTE),
    ),
    Case(
        "256 isotropic starts of width 576",
        partial(_gaussian, count=256, width=576),
        (MLE, SILHOUETTE),
    ),
    Case(
        "96 anisotropic starts of width 12",
        partial(_gaussian, count=96, width=12, anisotropic=True),
        (MLE, SILHOUETTE),
    ),
    Case("24 starts with a real covariance", _real_starts, (MLE, SILHOUETTE), real=True),
    Case("96 starts on three arcs", _curved_clusters, planted={MLE: -1, SILHOUETTE: 1}),
]
