"""A study's differences between models, each split into the text's part and the model's."""

from dataclasses import dataclass

from jaxgeom.result import DataFrame, Result
from jaxgeom.statistics.verdict import Verdict

PARTS = ("text", "model", "interaction")


@dataclass(frozen=True)
class Split:
    """One measure of two models' texts, as each of them reads them.

    Attributes:
      levels: its value by writer and then by reader, the first model first.
      n: the chains behind each of those.
      text: what a change of writer does, averaged over the two readers.
      model: what a change of reader does, averaged over the two texts. The two parts add up to
        the `difference`.
      interaction: how much larger the text's part is under the second reader than the first.
      marks: those of `compare`'s flags that bear on the model's part.
    """

    title: str
    levels: list[list[float]]
    n: int
    text: Verdict
    model: Verdict
    interaction: Verdict
    marks: str = ""

    @property
    def difference(self) -> float:
        """The second model on its own text, minus the first on its own."""
        return self.levels[1][1] - self.levels[0][0]


@dataclass(frozen=True)
class Crossed:
    """Two models on one task.

    Attributes:
      prompts: those whose replies both models could read.
      left_out: the other prompts.
      flags: by mark, how the readers differ in more than their weights.
      splits: by measure.
    """

    task: str
    first: str
    second: str
    prompts: int
    left_out: int
    flags: dict[str, str]
    splits: dict[str, Split]


@dataclass(frozen=True, repr=False)
class Crossing(Result):
    """Whether two models differ in what they write, or in how they represent the same text.

    Attributes:
      pairs: one for every two models on each task.
      notes: which could not be crossed, and why.

    Example:
      split = jaxgeom.Crossing.read("runs/study").pairs[0].splits["alignment"]
      print(split.difference, split.text.effect, split.model.effect)
    """

    stage = "crossing"

    pairs: list[Crossed]
    notes: list[str]

    def to_frame(self) -> DataFrame:
        """The parts as a table.

        Returns:
          One row for each pair, measure and part.

        Example:
          jaxgeom.Crossing.read("runs/study").to_frame().query("part == 'model'")
        """
        import pandas as pd

        rows = [
            {"task": pair.task, "first": pair.first, "second": pair.second, "measure": name}
            | {"n": split.n, "difference": split.difference, "part": part}
            | {key: getattr(verdict.effect, key, None) for key in ("estimate", "low", "high")}
            | {"outcome": verdict.outcome, "p": verdict.p, "marks": split.marks * (part != "text")}
            for pair in self.pairs
            for name, split in pair.splits.items()
            for part in PARTS
            for verdict in [getattr(split, part)]
        ]
        return pd.DataFrame(rows)

    def headlines(self) -> list[str]:
        return [f"{len(self.pairs)} pair(s) of models that read each other's text", *self.notes[:3]]
