"""The controls of the geometry stage."""

from jaxgeom.statistics.permutations import sign_flip_test
from jaxgeom.statistics.verdict import decide
from tests.calibration.suite import Case

COHERENCE = "geometry.coherence_shuffled"


def _differences(shift):
    return lambda rng: [decide(COHERENCE, sign_flip_test(rng.normal(shift, 1, 24)))]


CASES = [
    Case("24 differences", _differences(0), null=(COHERENCE,)),
    Case("24 differences of one SD", _differences(1), planted={COHERENCE: +1}),
]
