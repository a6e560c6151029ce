"""The table of stages. Staleness, provenance, the page and the exports all follow from it.

A record is a decorated function with the stage's name, which imports its section when that is
first needed. These are the only imports that point up, and they keep every command's start light.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Self

if TYPE_CHECKING:
    from jaxgeom.report.section import Section

Needs = Literal["chains", "grades", "measures", "runs"]


@dataclass(frozen=True)
class Stage:
    """One step of the work, and the result that it keeps in a folder.

    Attributes:
      subject: what a message calls its result.
      command: the one that brings it up to date.
      inputs: what it is computed from, and goes out of date with: a run's chains, their grades
        and other stages' per-chain measures. A result of several runs stays as it was saved.
      suffixes: of its files in results/.
      checkpoints: the folders of weights that belong to its result.
      scratch: the folders from which it resumes.
      measures: whether its table has a row for each chain, to be scored against the grades.
      derived: whether it is simply made again, so that no earlier result is kept.
      name: that of the decorated function, and of its files.
      section: the decorated function. It gives the result's type and its part of the page.
    """

    subject: str
    command: str
    inputs: tuple[Needs, ...] = ()
    suffixes: tuple[str, ...] = (".json", ".parquet")
    checkpoints: tuple[str, ...] = ()
    scratch: tuple[str, ...] = ()
    measures: bool = False
    derived: bool = False
    name: str = field(init=False)
    section: "Callable[[], Section]" = field(init=False)

    def __call__(self, section: "Callable[[], Section]") -> Self:
        vars(self).update(name=section.__name__, section=section)
        STAGES[self.name] = self
        return self


STAGES: dict[str, Stage] = {}
"""In the order of the page."""
RUN_STAGES = ("geometry", "layers", "correctness", "paths")
"""What `analyze` writes for a run."""
_GRADED: tuple[Needs, ...] = ("chains", "grades")


@Stage("the comparison", "compare", ("runs",))
def study() -> "Section":
    from jaxgeom.report.comparison.section import SECTION

    return SECTION


@Stage("the parts of text and model", "compare", ("runs",))
def crossing() -> "Section":
    from jaxgeom.report.crossing import SECTION

    return SECTION


@Stage("the screening", "screen", _GRADED)
def screening() -> "Section":
    from jaxgeom.report.screening import SECTION

    return SECTION


@Stage("the drift", "drift", ("chains",))
def drift() -> "Section":
    from jaxgeom.report.drift import SECTION

    return SECTION


@Stage("the geometry", "analyze", ("chains",), (".json", ".parquet", ".npz"), measures=True)
def geometry() -> "Section":
    from jaxgeom.report.geometry.section import SECTION

    return SECTION


@Stage("the verdicts on correctness", "analyze", (*_GRADED, "measures"), (".json",), derived=True)
def correctness() -> "Section":
    from jaxgeom.report.correctness.section import SECTION

    return SECTION


@Stage("the layers", "analyze", _GRADED, measures=True)
def layers() -> "Section":
    from jaxgeom.report.geometry.layers import SECTION

    return SECTION


@Stage(
    "the operators",
    "train-operators",
    ("chains",),
    checkpoints=("operators/end", "operators/before_answer"),
    scratch=("operators/training",),
)
def operators() -> "Section":
    from jaxgeom.report.operators.section import SECTION

    return SECTION


@Stage("the operators' test", "patch", _GRADED)
def patching() -> "Section":
    from jaxgeom.report.patching.section import SECTION

    return SECTION


@Stage("the steering", "steer", _GRADED)
def steering() -> "Section":
    from jaxgeom.report.steering.section import SECTION

    return SECTION


@Stage("the forks", "fork", _GRADED, scratch=("forks",))
def forks() -> "Section":
    from jaxgeom.report.forks.section import SECTION

    return SECTION


@Stage("the logit lens", "lens", _GRADED)
def lens() -> "Section":
    from jaxgeom.report.lens.section import SECTION

    return SECTION


@Stage("the energy", "energy", _GRADED, measures=True)
def energy() -> "Section":
    from jaxgeom.report.energy.section import SECTION

    return SECTION


@Stage("the classifier", "train-classifier", _GRADED, checkpoints=("classifier",))
def classifier() -> "Section":
    from jaxgeom.report.energy.classifier import SECTION

    return SECTION


@Stage("the topology", "topology", _GRADED, scratch=("diagrams",), measures=True)
def topology() -> "Section":
    from jaxgeom.report.topology.section import SECTION

    return SECTION


@Stage("the guided decoding", "guide")
def guided() -> "Section":
    from jaxgeom.report.topology.guided import SECTION

    return SECTION


@Stage("the portability checks", "portability", suffixes=(".json",))
def portability() -> "Section":
    from jaxgeom.report.portability import SECTION

    return SECTION


@Stage("the chain browser", "report", _GRADED, derived=True)
def paths() -> "Section":
    from jaxgeom.report.geometry.browser import SECTION

    return SECTION


def run_section() -> "Section":
    """How a `Run`, which is no stage's result, shows itself in a notebook."""
    from jaxgeom.report.collection import NOTEBOOK

    return NOTEBOOK


def diagram_section() -> "Section":
    """A persistence diagram is no stage's result, but shows itself as one does."""
    from jaxgeom.report.topology.section import DIAGRAM

    return DIAGRAM
