"""What every stage's result can do: be saved, be read back as its type, and show itself."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from jaxgeom.errors import DamagedFile
from jaxgeom.stages import STAGES
from jaxgeom.store import results
from jaxgeom.store.origin import Origin
from jaxgeom.store.records import typed, unsaved
from jaxgeom.store.run import Run
from jaxgeom.store.view import View

if TYPE_CHECKING:
    from pandas import DataFrame

    from jaxgeom.report.section import Figures
else:
    DataFrame = Any  # Reading a result evaluates its annotations.


@dataclass(frozen=True, repr=False)
class Result:
    """A subclass is a frozen dataclass with `repr=False`, whose fields are results/STAGE.json.

    Attributes:
      stage: the name of its record in `jaxgeom.stages`.
      table: its rows, such as one for each chain, which are results/STAGE.parquet; or None.
      view: which of a run's states it is of; None if it takes no view, or was saved without one.
    """

    stage: ClassVar[str]
    _: KW_ONLY
    table: DataFrame = unsaved()
    view: View | None = None

    @classmethod
    def read(cls, folder: str | Path | Run) -> Self:
        """The result that was saved in `folder`, by this version or an earlier one.

        Args:
          folder: the run, or the folder that the stage was given as `out`.

        Returns:
          The result with its `table`. What an earlier version did not save has its default.

        Example:
          geometry = jaxgeom.Geometry.read("runs/demo")
        """
        folder = Path(folder)
        if not results.result_path(folder, cls.stage).exists():
            stage = STAGES[cls.stage]
            raise DamagedFile(
                f"{folder} has no result of {stage.subject}; run `jaxgeom {stage.command}` first, "
                "or give the folder that it wrote to."
            )
        saved, table = results.read_result(folder, cls.stage), None
        if results.has_table(folder, cls.stage):
            table = results.read_per_example(folder, cls.stage)
        try:
            return typed(cls.upgraded(saved) | {"table": table}, cls)
        except (ExceptionGroup, KeyError) as error:
            raise results.damaged(results.result_path(folder, cls.stage)) from error

    @classmethod
    def upgraded(cls, saved: dict[str, Any]) -> dict[str, Any]:
        """The saved JSON in today's shape, where a field's default is not enough."""
        return saved

    def save(self, folder: str | Path, origin: Origin | None = None) -> None:
        """Write results/STAGE.json and its table. The workflows do this by themselves.

        Args:
          folder: one whose `claim` the caller holds.
          origin: what the result was computed from, by which it is later known to be out of date.

        Example:
          with claim(folder, [result.stage], origin):
              result.save(folder, origin)
        """
        results.write_result(folder, self.stage, self, self.table, origin)

    def to_frame(self) -> DataFrame:
        """The result's rows.

        Returns:
          A copy of `table`.

        Example:
          jaxgeom.measure_energy("chains.jsonl").to_frame().groupby("label").energy.mean()
        """
        return self.table.copy()

    def headlines(self) -> list[str]:
        """The few lines of its repr."""
        raise NotImplementedError

    def plot(self) -> "Figures":
        """Draw the report's figures for this result.

        Returns:
          A list of matplotlib figures, which a notebook shows with their captions.

        Example:
          jaxgeom.analyze("runs/demo").plot()[0].savefig("geometry.pdf")
        """
        return STAGES[self.stage].section().figures(self)

    def __repr__(self) -> str:
        view = f" ({self.view})" if self.view and not self.view.is_default else ""
        return f"{type(self).__name__}{view}: " + "\n  ".join(self.headlines())

    def _repr_html_(self) -> str:
        return STAGES[self.stage].section().html(self)
