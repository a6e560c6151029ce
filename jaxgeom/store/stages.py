"""Each stage, declared: what it keeps in a folder, and what its result depends on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    name: str
    subject: str
    """What a message calls its result."""
    command: str
    """The one that brings it up to date."""
    suffixes: tuple[str, ...] = (".json", ".parquet")
    """Of its files in results/."""
    checkpoints: tuple[str, ...] = ()
    """The folders of weights that belong to its result."""
    scratch: tuple[str, ...] = ()
    """The folders from which it resumes."""
    graded: bool = False
    """Whether its findings change with a run's answers and grades."""
    measures: bool = False
    """Whether its table has a row for each chain, to be scored against the grades."""
    derived: bool = False
    """Whether it follows from the run and the other results, so that it is simply made again."""


# In the order of the page.
STAGES = {
    stage.name: stage
    for stage in (
        Stage("study", "the comparison", "compare"),
        Stage("geometry", "the geometry", "analyze", (".json", ".parquet", ".npz"), measures=True),
        Stage(
            "correctness",
            "the verdicts on correctness",
            "analyze",
            (".json",),
            graded=True,
            derived=True,
        ),
        Stage("layers", "the layers", "analyze", graded=True, measures=True),
        Stage(
            "operators",
            "the operators",
            "train-operators",
            checkpoints=("operators/end", "operators/before_answer"),
            scratch=("operators/training",),
        ),
        Stage("energy", "the energy", "energy", graded=True, measures=True),
        Stage(
            "classifier",
            "the classifier",
            "train-classifier",
            checkpoints=("classifier",),
            graded=True,
        ),
        Stage(
            "topology",
            "the topology",
            "topology",
            scratch=("diagrams",),
            graded=True,
            measures=True,
        ),
        Stage("guided", "the guided decoding", "guide"),
        Stage("portability", "the portability checks", "portability", (".json",)),
        Stage("paths", "the chain browser", "report", graded=True, derived=True),
    )
}
