"""Two writers and two readers, of which one pair differs while the other is alike."""

from functools import cache, partial

import numpy as np

from jaxgeom import Trajectories, kernels
from jaxgeom.analysis.comparison.chains import ConditionChains
from jaxgeom.analysis.crossing.parts import cross
from jaxgeom.analysis.geometry.chains import measure_chains
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.analysis.geometry.table import MEASURES
from tests.calibration import data
from tests.calibration.suite import Case

CHAINS, WIDTH, STATES, SAMPLES = 800, 32, 20, 2
TEXT, MODEL, BOTH = "crossing.text", "crossing.model", "crossing.interaction"
OF_PATHS = [name for name, row in MEASURES.items() if row.of != "start"]
# Each is a seed and a setting: how far a writer's paths wander, or how much noise a reader adds.
PLAIN, OTHER = (0, 0.3), (1, 0.3)
FAR, DROWNING = (2, 1.0), (3, 5.0)


@cache
def reading(writer, reader):
    """A prompt sets its chains' smoothness and drift, whoever writes and reads them."""
    traits = np.random.default_rng(0).lognormal(0, 0.4, (2, CHAINS // SAMPLES, 1, 1))
    traits = traits.repeat(SAMPLES, 1)
    steps = np.random.default_rng([1, writer[0]]).normal(size=(CHAINS, STATES, WIDTH))
    paths = writer[1] * traits[0] * steps.cumsum(1)
    paths[..., :1] += 6 * traits[1] * np.linspace(0, 1, STATES)[:, None]
    rng = np.random.default_rng([2, writer[0], reader[0]])
    paths += 3 * reader[1] * data.noise(rng, *paths.shape, anisotropic=True)
    passed = measure_chains(Trajectories.from_arrays(paths.astype(np.float32)), Options())
    columns = passed.columns | {
        "alignment": np.asarray(kernels.alignment(passed.starts, passed.ends)),
        "states": np.full(CHAINS, STATES),
        "usable": passed.usable,
        "example": np.arange(CHAINS) // SAMPLES,
        "sample": np.arange(CHAINS) % SAMPLES,
        "draw": np.arange(CHAINS) // SAMPLES,
    }
    return columns, passed.starts, passed.ends


def judged(rng, writers, readers, prompts, measures=OF_PATHS):
    """Each measure has tests of its own, so one of them stands for all."""
    name = rng.choice(measures)
    drawn = rng.choice(CHAINS // SAMPLES, prompts, replace=False)
    rows = (SAMPLES * drawn[:, None] + np.arange(SAMPLES)).ravel()
    cells = [
        ConditionChains(
            None,
            {key: values[rows] for key, values in columns.items()},
            {name: MEASURES[name]},
            *(starts[rows], ends[rows], True, Options()),
        )
        for columns, starts, ends in (reading(w, r) for w in writers for r in readers)
    ]
    split = cross(cells, "task", "first", "second").splits[name]
    return split.text, split.model, split.interaction


def case(setting, writer, reader, prompts, **expected):
    measures = ["coherence"] if "planted" in expected else OF_PATHS
    sides = {"writers": (PLAIN, writer), "readers": (PLAIN, reader)}
    return Case(setting, partial(judged, **sides, prompts=prompts, measures=measures), **expected)


CASES = [
    case("12 prompts × 2 chains, only the readers differ", OTHER, FAR, 12, null=(TEXT, BOTH)),
    case("12 prompts × 2 chains, only the writers differ", FAR, OTHER, 12, null=(MODEL, BOTH)),
    case("64 prompts × 2 chains, only the readers differ", OTHER, FAR, 64, null=(TEXT, BOTH)),
    case("64 prompts × 2 chains, only the writers differ", FAR, OTHER, 64, null=(MODEL, BOTH)),
    case(
        "64 prompts × 2 chains: smoother text, and a reader whose noise hides that",
        *(FAR, DROWNING, 64),
        planted={TEXT: 1, MODEL: -1, BOTH: -1},
    ),
]
