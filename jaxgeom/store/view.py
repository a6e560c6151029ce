"""A view: which of a run's states make a chain's trajectory. Each view has a folder of results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self, get_args

from jaxgeom.errors import JaxgeomError, option, require

Unit = Literal["token", "line", "sentence"]
Part = Literal["all", "thinking", "answer"]

VIEWS = "views"


@dataclass(frozen=True)
class View:
    """Which states of a run's chains are measured.

    Attributes:
      layer: A layer that the run stored, numbered as hidden_states. By default, the final states.
      unit: A state for each token, or the mean state of each line or sentence.
      part: The whole chain, or only its thinking or the answer after that.
    """

    layer: int | None = None
    unit: Unit = "token"
    part: Part = "all"

    def __post_init__(self) -> None:
        if self.layer is not None:
            is_number = isinstance(self.layer, Integral) and not isinstance(self.layer, bool)
            require(is_number, "layer", repr(self.layer), "give one layer's number")
            vars(self)["layer"] = int(self.layer)
        for name, kind in ("unit", Unit), ("part", Part):
            value, choices = getattr(self, name), get_args(kind)
            require(value in choices, name, repr(value), f"choose {' or '.join(choices)}")

    def __str__(self) -> str:
        layer = "final layer" if self.layer is None else f"layer {self.layer}"
        return f"{layer}, by {self.unit}" + ("" if self.part == "all" else f", {self.part} only")

    @property
    def is_default(self) -> bool:
        return self == View()

    @property
    def name(self) -> str:
        """That of its folder.

        >>> View(7, "line").name, View(part="answer").name
        ('layer-7-line', 'final-token-answer')
        """
        layer = "final" if self.layer is None else f"layer-{self.layer}"
        return f"{layer}-{self.unit}" + ("" if self.part == "all" else f"-{self.part}")

    @property
    def flags(self) -> str:
        """What chooses it on the command line, with a space before each flag."""
        chosen = {name: x for name, x in vars(self).items() if x not in (None, "all")}
        return "".join(f" --{name} {value}" for name, value in chosen.items())

    def folder(self, run: Path) -> Path:
        """Where a run keeps this view's results."""
        return run if self.is_default else run / VIEWS / self.name

    def of(self, manifest: Mapping[str, Any]) -> Self:
        """With one name for each of that run's layers: the last is None, and none is negative."""
        depth = (manifest.get("model_config") or {}).get("num_hidden_layers")
        if self.layer is None or depth is None:
            return self
        remedy = f"choose one of the model's, 0 to {depth}"
        require(-depth - 1 <= self.layer <= depth, "layer", self.layer, remedy)
        layer = self.layer % (depth + 1)
        return replace(self, layer=None if layer == depth else layer)


DEFAULT = View()


def refuse_a_view(name: str, wanted: View, held: View | None = None) -> None:
    """Only a run has states other than those that it shows."""
    if wanted not in (DEFAULT, held):
        raise JaxgeomError(
            f"{name} is not a run, so it has no other layers, steps or parts; leave out "
            f"{option('layer')}, {option('unit')} and {option('part')}, or give a run."
        )


def chosen_view(layer: int | None, unit: Unit | None, part: Part | None) -> View | None:
    """None if none of the three is given."""
    if layer is None and unit is None and part is None:
        return None
    return View(layer, unit or "token", part or "all")
