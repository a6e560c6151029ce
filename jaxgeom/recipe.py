"""How to train."""

import dataclasses

from jaxgeom.errors import require


@dataclasses.dataclass(frozen=True)
class Recipe:
    """AdamW with a cosine schedule. The defaults are those of *The Geometry of Thought*, 3.5.1.

    Attributes:
      learning_rate: At the peak of the cosine schedule.
      batch_size: The chains in a training step.
      epochs: Passes over the training rows. The one of least validation loss is kept.
      weight_decay: AdamW's. The paper gives none, so the default is PyTorch's.
      warmup: The share of all steps over which the learning rate rises from zero.
      clip_norm: The largest global norm of a gradient, or None.

    Example:
      >>> Recipe(learning_rate=3e-3).epochs
      50
    """

    learning_rate: float = 1e-4
    batch_size: int = 64
    epochs: int = 50
    weight_decay: float = 0.01
    warmup: float = 0.0
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        for name in ("learning_rate", "batch_size", "epochs", "clip_norm"):
            value = getattr(self, name)
            require(value is None or value > 0, name, value, "make it greater than zero")
        require(self.weight_decay >= 0, "weight_decay", self.weight_decay, "give zero or more")
        require(0 <= self.warmup < 1, "warmup", self.warmup, "give a share in [0, 1)")


PAPER_RECIPE = Recipe()
# Within the ranges that Devlin et al. recommend for fine-tuning. A batch is counted in chains.
FINE_TUNING = Recipe(learning_rate=3e-5, batch_size=16, epochs=3, warmup=0.1, clip_norm=1.0)
