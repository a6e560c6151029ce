"""Two sides dealt at random from one pool of chains, or from two pools that differ."""

from functools import cache, partial
from types import SimpleNamespace

import numpy as np

from jaxgeom import Trajectories, kernels
from jaxgeom.analysis.comparison.chains import ConditionChains
from jaxgeom.analysis.comparison.differences import of_like_paths, of_paths, of_starts
from jaxgeom.analysis.comparison.learnability import cosine_verdict, learnability
from jaxgeom.analysis.comparison.matching import match
from jaxgeom.analysis.comparison.result import LEARNABILITY_MEASURES
from jaxgeom.analysis.geometry.chains import measure_chains
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.analysis.geometry.starts import START_MEASURES
from jaxgeom.analysis.geometry.table import all_rows
from jaxgeom.statistics.intervals import Interval
from tests.calibration import data
from tests.calibration.suite import Case

PROMPTS, WIDTH, STATES = 1200, 32, 20
OF_STARTS = tuple(f"comparison.{name}" for name in START_MEASURES)
OF_PATHS = tuple(
    f"comparison.{name}"
    for name in (
        *("d95_local", "alignment", "coherence", "other", "alignment_finished", "alignment_cut"),
        *("alignment_no_loop", "coherence_no_loop", "d95_local_equal_length"),
    )
)
# The user's measures: one with a long tail, and a yes or no that is mostly no.
ROWS = {name: row for name, row in all_rows(["skewed", "rare"]).items() if row.of != "start"}
OTHERS = [name for name, row in ROWS.items() if not row.of_paper]
# With few prompts, the pairs that ended alike are too few to be tested.
OF_ALL_PATHS = tuple(q for q in OF_PATHS if not q.endswith(("finished", "cut")))
COSINE, LEARNABILITY = "comparison.operator_cosine", "comparison.learnability"


def measured(chains, samples=1):
    passed = measure_chains(Trajectories.from_arrays(chains), Options())
    columns = passed.columns | {
        "alignment": np.asarray(kernels.alignment(passed.starts, passed.ends)),
        "states": np.array([len(chain) for chain in chains]),
        "usable": passed.usable,
        "prompt_key": np.char.add("prompt ", (np.arange(len(chains)) // samples).astype(str)),
    }
    reach = np.linalg.norm(passed.ends - passed.starts, axis=1)
    columns["skewed"] = np.exp((reach - reach.mean()) / reach.std())
    columns["rare"] = (reach > np.quantile(reach, 0.9)).astype(float)
    return columns, passed.starts, passed.ends, samples


@cache
def pool(anisotropic=False, samples=1, clusters=1, drift=0.0, walk=0.3, dimension=WIDTH):
    """A prompt sets its chains' start, smoothness and drift."""
    rng = np.random.default_rng([anisotropic, samples, clusters])
    keys = np.arange(PROMPTS) // samples
    starts = data.noise(rng, PROMPTS, WIDTH, anisotropic=anisotropic)
    starts[:, dimension:] *= 0.02
    starts += (clusters > 1) * 12 * np.eye(WIDTH)[rng.integers(clusters, size=PROMPTS)]
    traits = rng.lognormal(0, 0.4, (2, PROMPTS, 1, 1))[:, keys]
    steps, jitter = data.noise(rng, 2, PROMPTS, STATES, WIDTH, anisotropic=anisotropic)
    paths = walk * traits[0] * (steps - steps.mean((0, 1))).cumsum(1) + jitter
    paths[..., :1] += drift * traits[1] * np.linspace(0, 1, STATES)[:, None]
    return measured((starts[keys, None] + paths - paths[:, :1]).astype(np.float32), samples)


@cache
def real_pool():
    return measured(data.real_chains())


def side(rng, source, prompts, seed, measures):
    """Stop reasons and loops are marked at random."""
    columns, starts, ends, samples = source
    rows = (samples * prompts[:, None] + np.arange(samples)).ravel()
    columns = {name: values[rows] for name, values in columns.items()}
    columns["stop_reason"] = np.where(rng.random(len(rows)) < 0.4, "length", "stop")
    columns["looping"] = rng.random(len(rows)) < 0.1
    columns |= {"order": np.arange(len(rows)), "draw": columns["prompt_key"]}
    return ConditionChains(
        None, columns, measures, starts[rows], ends[rows], True, Options(seed=seed)
    )


def compared(rng, first, second=None, *, sizes, starts=True, others=OTHERS):
    """Each of the `others` has a test of its own, so one of them stands for all."""
    other = others[rng.spawn(1)[0].integers(len(others))]
    measures = {name: row for name, row in ROWS.items() if row.of_paper or name == other}
    sources = first(), (second or first)()
    count = len(sources[0][1]) // sources[0][3]
    dealt = np.split(rng.permutation(count), np.cumsum(np.minimum(sizes, count // 2)))
    # One seed would take the larger side's share from the same corner of the pool every time.
    seed = int(rng.integers(2**31)) if sizes[0] != sizes[1] else 0
    sides = tuple(side(rng, *each, seed, measures) for each in zip(sources, dealt, strict=False))
    matching = match(sides)
    found = of_paths(matching) | of_like_paths(matching) | (of_starts(matching) if starts else {})
    return [each.verdict for each in found.values()]


def cosines(rng, prompts, samples=1, gain=0.0):
    """The operator and the mean are equally good but for `gain`; cosines crowd below 1."""
    keys = np.repeat(np.arange(prompts), samples)
    errors = rng.lognormal(-3, 1, (2, prompts))[:, keys] * rng.lognormal(0, 0.3, (2, len(keys)))
    return [cosine_verdict(errors[0] - errors[1] + gain, keys)]


def trained(task, model, geometry, gain):
    """What `learnability` reads of a condition."""
    end = SimpleNamespace(gain=Interval(gain, 0, 1, 30), train=90, verdicts={})
    return SimpleNamespace(task=task, model=model, level=geometry.get, learnt=end)


def learnt(rng, tasks, models, relation=0.0):
    """Gain and geometry both follow the task and the model, which alone relates them in no way."""

    def trait():
        parts = (
            rng.normal(size=(tasks, 1)),
            rng.normal(size=models),
            rng.normal(size=(tasks, models)),
        )
        return (parts[0] + 0.7 * parts[1] + 0.3 * parts[2]).ravel()

    gains, geometry = trait(), {name: trait() for name in LEARNABILITY_MEASURES}
    geometry["compactness"] += relation * gains
    conditions = [
        trained(
            f"task {place // models}",
            f"model {place % models}",
            {name: values[place] for name, values in geometry.items()},
            gain,
        )
        for place, gain in enumerate(gains)
    ]
    return [each.verdict for each in learnability(conditions, seed=0).correlations.values()]


anisotropic = partial(pool, anisotropic=True, drift=3.0)
CASES = [
    Case(
        "isotropic, 24 against 500 chains",
        partial(compared, first=pool, sizes=(24, 500)),
        OF_STARTS + OF_ALL_PATHS,
    ),
    Case(
        "anisotropic, 32 prompts × 4 chains a side",
        partial(compared, first=partial(anisotropic, samples=4), sizes=(32, 32)),
        OF_STARTS + OF_PATHS,
    ),
    Case(
        "anisotropic, 500 chains a side",
        partial(compared, first=anisotropic, sizes=(500, 500), starts=False),
        OF_PATHS,
    ),
    Case(
        "real states, 32 chains a side",
        partial(compared, first=real_pool, sizes=(32, 32)),
        OF_STARTS + OF_ALL_PATHS,
        real=True,
    ),
    # Apart from the clusters: in ones of fewer than k points, d_mle measures the gaps between them.
    Case(
        "32 chains a side: 32 dimensions against 4",
        partial(compared, first=pool, second=partial(pool, dimension=4), sizes=(32, 32)),
        planted=dict.fromkeys(OF_STARTS[:3], -1),
    ),
    Case(
        "32 chains a side: fewer dimensions, in more clusters",
        partial(
            compared,
            first=partial(pool, clusters=2),
            second=partial(pool, clusters=4, dimension=4),
            sizes=(32, 32),
        ),
        planted=dict.fromkeys(OF_STARTS[3:], 1),
    ),
    Case(
        "128 chains a side: smoother paths that drift together",
        partial(
            compared,
            first=pool,
            second=partial(pool, walk=1.0, drift=25.0),
            sizes=(128, 128),
            others=["directness"],
            starts=False,
        ),
        planted={question: -1 if "d95" in question else 1 for question in OF_PATHS},
    ),
    Case("cosines of 12 test prompts", partial(cosines, prompts=12), (COSINE,)),
    Case(
        "cosines of 24 test prompts × 4 chains", partial(cosines, prompts=24, samples=4), (COSINE,)
    ),
    Case(
        "cosines 0.1 higher on 50 test prompts",
        partial(cosines, prompts=50, gain=0.1),
        planted={COSINE: 1},
    ),
    Case("4 tasks × 2 models", partial(learnt, tasks=4, models=2), (LEARNABILITY,)),
    Case("1 task × 8 models", partial(learnt, tasks=1, models=8), (LEARNABILITY,)),
    Case(
        "6 tasks × 3 models, compactness follows the gain",
        partial(learnt, tasks=6, models=3, relation=6.0),
        planted={LEARNABILITY: 1},
    ),
]
