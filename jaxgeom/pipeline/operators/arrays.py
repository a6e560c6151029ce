"""One operator on states from anywhere."""

from dataclasses import dataclass
from pathlib import Path

from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxgeom.analysis.operators.options import Options
from jaxgeom.analysis.operators.result import GIVEN, OperatorResults
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.pipeline.operators.bench import Bench
from jaxgeom.recipe import PAPER_RECIPE, Recipe
from jaxgeom.report.section import Figures
from jaxgeom.result import DataFrame
from jaxgeom.training.endpoints import Endpoints
from jaxgeom.training.trained import TrainedOperator
from jaxgeom_models.sharding import make_mesh


@dataclass(frozen=True, repr=False)
class FittedOperator(TrainedOperator):
    """A trained operator with its test scores, whose one target is called "given"."""

    results: OperatorResults

    def __str__(self) -> str:
        return "\n".join([repr(self), *self.results.targets[GIVEN].findings()])

    def _repr_html_(self) -> str:
        return self.results._repr_html_()

    def plot(self) -> Figures:
        """The test scores and the training curves, as a list of matplotlib figures."""
        return self.results.plot()

    def to_frame(self) -> DataFrame:
        """Every score, with one row for each predictor."""
        return self.results.to_frame().loc[GIVEN]


def fit_operator(
    starts: ArrayLike,
    targets: ArrayLike,
    kind: str = "mlp",
    *,
    seconds: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    answers: ArrayLike | None = None,
    gold: ArrayLike | None = None,
    model: str | None = None,
    recipe: Recipe = PAPER_RECIPE,
    seeds: int = 1,
    equal_parameters: bool = False,
    mesh: Mesh | None = None,
    folder: str | Path | None = None,
) -> FittedOperator:
    """Split the rows 70/15/15, train one operator, and score it against the baselines.

    Args:
      starts: each chain's h0, [n d].
      targets: the states to predict, [n d].
      kind: linear, mlp, deeponet, turbo, spectral_kan, ridge or ridge_velocity.
      seconds: each chain's h1, [n d], which turbo and ridge_velocity need.
      groups: each row's question. By default, rows with equal `starts` share one.
      answers: token ids of the model's own answers, to train a probe for; -1 where there is none.
      gold: the same for the right answers.
      model: the name of the model that the states are from, which is kept with the operator.
      recipe: how the network is trained.
      seeds: how often it is trained. The one of least validation error is returned.
      equal_parameters: give it the linear operator's size.
      mesh: the devices. By default the weights span all of them.
      folder: where to keep checkpoints during training. The same call resumes from them.

    Returns:
      The operator, which can `predict` and `save`, with its scores in `results`.

    Example:
      >>> import numpy as np
      >>> starts = np.random.default_rng(0).normal(size=(100, 4))
      >>> fitted = fit_operator(starts, 2 * starts + 1, "ridge")
      >>> fitted.predict([[0, 1, 2, 3]]).round().tolist()
      [[1.0, 3.0, 5.0, 7.0]]
    """
    use_compilation_cache()
    options = Options((kind,), seeds, recipe, equal_parameters, targets=(GIVEN,))
    data = Endpoints.from_arrays(
        starts, targets, seconds=seconds, groups=groups, answers=answers, gold=gold
    )
    scratch = None if folder is None else Path(folder)
    bench = Bench(data, options, mesh or make_mesh(), source={"model": model}, folder=scratch)
    trained = {each: bench.fit(each) for each in bench.kinds()}[kind]
    results = OperatorResults(options, "", [], {GIVEN: bench.result()}, table=bench.table())
    return FittedOperator(**vars(trained), results=results)
