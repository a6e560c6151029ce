"""The options of the Hamiltonian analysis. Importing this loads nothing heavy."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from jaxgeom.chains.splitting import Split
from jaxgeom.errors import require

if TYPE_CHECKING:
    from jaxgeom_models.bert.encoder import TextEncoder

Goal = Literal["both", "question", "answer"]


@dataclass(frozen=True)
class EnergyOptions:
    """How chains of text become energies.

    Attributes:
      model: A BERT's hub id or folder, or in Python a `TextEncoder`. By default bert-base-uncased.
      variant: The definition of H that is tested, drawn and ranked by.
      pooling: How a text's tokens become one vector.
      goal: What the potential and the relevance are measured against. By default it is both for
        BERT, and the question for a decoder's own states.
      split: How a chain written as one text is divided into steps.
      limit: Use only this many chains, from the first.
      dtype: Of BERT's matrix products. bfloat16 is faster on most devices, and less exact.
    """

    model: "str | Path | TextEncoder | None" = None
    variant: Literal["published", "equations", "operational"] = "published"
    pooling: Literal["mean", "max", "cls"] = "mean"
    goal: Goal | None = None
    split: Split = "sentences"
    limit: int | None = None
    dtype: Literal["float32", "bfloat16"] = "float32"

    def __post_init__(self) -> None:
        for name in "variant", "pooling", "split", "dtype":
            value, choices = getattr(self, name), get_args(EnergyOptions.__annotations__[name])
            require(value in choices, name, repr(value), f"choose {' or '.join(choices)}")
        remedy = f"choose {' or '.join(get_args(Goal))}"
        require(self.goal in (None, *get_args(Goal)), "goal", repr(self.goal), remedy)
