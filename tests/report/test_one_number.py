"""A value, its interval and its difference belong to one estimate, wherever they are shown."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import pytest

from jaxgeom.analysis.comparison.result import Difference
from jaxgeom.analysis.geometry.result import Control, Measure
from jaxgeom.report.blocks import Number, Table
from jaxgeom.stages import STAGES
from jaxgeom.statistics.intervals import Interval
from tests.report.test_figures import EXAMPLES
from tests.sections import sections_of

STORE = Path(__file__).parents[1] / "store"
SAVED = [*sorted(path.parent for path in STORE.glob("*/*/results")), *EXAMPLES]


def parts(value):
    yield value
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from parts(each)


def check(folder, has_copies=False):
    for section, result in sections_of(folder, STAGES)[0].values():
        for part in parts(result):
            if isinstance(part, Measure | Difference) and part.interval:
                assert part.interval.estimate == pytest.approx(part.value, abs=1e-6)
                assert part.interval.low <= part.value <= part.interval.high
            if isinstance(part, Difference) and not math.isnan(part.first + part.second):
                assert part.value == pytest.approx(part.second - part.first)
                assert part.verdict.direction * part.value >= 0
            if isinstance(part, Control) and part.difference:
                gap = part.value - part.control
                assert part.difference.estimate == pytest.approx(gap, abs=1e-5)

        cells = (c for b in section.tables(result) if isinstance(b, Table) for c in parts(b.rows))
        spans = [(x.estimate, x.low, x.high) for x in parts(result) if isinstance(x, Interval)]
        for cell in cells:
            if isinstance(cell, Number) and not math.isnan(cell.parts.get("low", math.nan)):
                assert cell.parts["low"] - 1e-9 <= cell.value <= cell.parts["high"] + 1e-9
                spans.append((cell.value, cell.parts["low"], cell.parts["high"]))
        widths = defaultdict(list)
        for estimate, low, high in spans:
            # Simple fractions, such as accuracies, can be equal by chance.
            is_simple = any(round(estimate * n, 5) % 1 == 0 for n in range(1, 2000))
            if high > low and not is_simple and not has_copies:
                widths[estimate].append(high - low)
        assert not {x: w for x, w in widths.items() if max(w) > 1.001 * min(w)}, section.title


@pytest.mark.parametrize("folder", SAVED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_results_of_earlier_versions(folder):
    check(folder, has_copies=folder == STORE / "without_origins/study")  # the same chains twice
