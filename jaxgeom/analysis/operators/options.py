"""The options of training operators and of predicting. Importing this loads nothing heavy."""

from dataclasses import dataclass
from pathlib import Path

from jaxgeom.errors import JaxgeomError, require_positive
from jaxgeom.recipe import PAPER_RECIPE, Recipe

NETWORKS = {
    "linear": "Linear",
    "mlp": "MLP",
    "deeponet": "DeepONet",
    "turbo": "Turbo",
    "spectral_kan": "Spectral KAN",
}
KINDS = NETWORKS | {"ridge": "Ridge h0", "ridge_velocity": "Ridge h0,h1"}


@dataclass(frozen=True)
class Options:
    """What to train. Seeds 0 to `seeds` − 1 decide the starting weights and the batches.

    Attributes:
      kinds: Any of linear, mlp, deeponet, turbo, spectral_kan, ridge and ridge_velocity. The
        ridges that they are compared with are always fitted.
      seeds: How often each network is trained. Scores are means over the seeds.
      recipe: How each network is trained.
      equal_parameters: Give each network the linear operator's size.
      targets: The states to predict: "end", "before_answer" or both.
    """

    kinds: tuple[str, ...] = tuple(NETWORKS)
    seeds: int = 3
    recipe: Recipe = PAPER_RECIPE
    equal_parameters: bool = False
    targets: tuple[str, ...] = ("end", "before_answer")

    def __post_init__(self) -> None:
        if not self.kinds or not set(self.kinds) <= set(KINDS):
            raise JaxgeomError(f"Cannot train {list(self.kinds)}; choose from {', '.join(KINDS)}.")
        require_positive(self, "seeds")


@dataclass(frozen=True)
class PredictOptions:
    """Which of a run's operators answers, and how.

    Attributes:
      target: The state that the operator predicts: end or before_answer.
      probe: "own" imitates the model's answer; "gold" aims at the right one.
      compare: Also decode the full chains, for the agreement and the speed-up.
      limit: Use only this many rows.
      model: Where the run's model folder is now, if it has moved. Any other model is refused.
      mesh: The devices' layout, such as 1x8.
    """

    target: str | None = None
    probe: str = "own"
    compare: bool = False
    limit: int | None = None
    model: str | Path | None = None
    mesh: str | None = None
