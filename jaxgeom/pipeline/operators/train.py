"""Training operators: all of them as a stage of a run, or one on arrays."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import DamagedFile, JaxgeomError, notices, option
from jaxgeom.report.operators.section import verdicts
from jaxgeom.store.earlier import keep_earlier
from jaxgeom.store.files import remove
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import claim, saved_origin
from jaxgeom.store.records import plain
from jaxgeom.store.results import read_per_example, read_result, result_path, write_result
from jaxgeom.store.run import Run
from jaxgeom.training.checkpoints import fingerprint, is_intact
from jaxgeom.training.comparison import Bench, Comparison, Options
from jaxgeom.training.endpoints import TARGETS, Endpoints, Target
from jaxgeom.training.head import Head, load_head
from jaxgeom.training.recipe import Recipe
from jaxgeom.training.splits import MIN_GROUPS, TooFewExamples
from jaxgeom.training.trained import TrainedOperator
from jaxgeom_models.errors import ModelError
from jaxgeom_models.operators import OPERATORS
from jaxgeom_models.sharding import make_mesh

if TYPE_CHECKING:
    import pandas as pd

STAGE = "operators"
PAPER_RECIPE = Recipe()


@dataclasses.dataclass(frozen=True, repr=False)
class FittedOperator(TrainedOperator):
    """A trained operator with its test scores, beside those of the baselines and controls."""

    comparison: Comparison
    per_example: "pd.DataFrame"
    options: Options

    def __str__(self) -> str:
        return "\n".join([repr(self), *verdicts(plain(self.comparison))])

    def to_frame(self) -> "pd.DataFrame":
        """One row per predictor."""
        return _score_frame(plain(self.comparison))


@dataclasses.dataclass(frozen=True, repr=False)
class OperatorResults:
    """The saved operators stage of a run.

    Attributes:
      targets: for each target that could be measured, a `Comparison` in its JSON form.
      notes: what could not be measured, and why.
    """

    folder: Path
    options: dict[str, Any]
    targets: dict[str, dict[str, Any]]
    notes: list[str]

    @classmethod
    def read(cls, folder: str | Path) -> "OperatorResults":
        saved = read_result(folder, STAGE)
        return cls(Path(folder), saved["options"], saved["targets"], saved["notes"])

    def __repr__(self) -> str:
        lines = [f"{name}: {line}" for name, c in self.targets.items() for line in verdicts(c)]
        return "\n".join([*self.notes, *lines])

    def to_frame(self) -> "pd.DataFrame":
        """One row per target and predictor."""
        import pandas as pd

        frames = {name: _score_frame(comparison) for name, comparison in self.targets.items()}
        return pd.concat(frames, names=["target"]) if frames else pd.DataFrame()

    def per_example(self) -> "pd.DataFrame":
        """One row per target, predictor and test chain."""
        return read_per_example(self.folder, STAGE)

    def checkpoint(self, target: str, kind: str) -> Path:
        """The folder to give `load_operator`."""
        return _checkpoint(self.folder, target, kind)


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
      starts, targets, seconds: h0, the state to predict and (for Turbo) h1, each [n d].
      kind: linear, mlp, deeponet, turbo, spectral_kan, ridge or ridge_velocity.
      groups: each row's question; by default, rows with equal `starts` share one.
      answers, gold: token ids of the model's own and the right answer, to train probes for.
      model: the name of the model that the states are from, kept with the operator.
      folder: where to keep checkpoints during training; the same call resumes from them.
    """
    use_compilation_cache()
    options = Options((kind,), seeds, recipe, equal_parameters)
    data = Endpoints.from_arrays(
        starts, targets, seconds=seconds, groups=groups, answers=answers, gold=gold
    )
    scratch = None if folder is None else Path(folder)
    bench = Bench(data, options, mesh or make_mesh(), source={"model": model}, folder=scratch)
    trained = {each: bench.fit(each) for each in bench.kinds()}[kind]
    return FittedOperator(
        **vars(trained),
        comparison=bench.comparison(),
        per_example=bench.per_example(),
        options=options,
    )


def train_operators(
    run_folder: str | Path,
    *,
    kinds: Sequence[str] = OPERATORS,
    targets: Sequence[Target] = TARGETS,
    recipe: Recipe = PAPER_RECIPE,
    seeds: int = 3,
    equal_parameters: bool = False,
    mesh: Mesh | None = None,
    replace: bool = False,
    verbose: bool = True,
) -> OperatorResults:
    """Train and score operators on a run; save results/operators.json and operators/TARGET/KIND.

    The same call resumes an interrupted training and reuses a finished one; a run that has grown
    is trained again. Operators trained on the same chains with other options are replaced only
    with `replace`: without it, a call with the default options returns them and any other is
    refused. What cannot be measured becomes a note, not an error.
    """
    use_compilation_cache()
    options = Options(tuple(kinds), seeds, recipe, equal_parameters)
    if not targets or not set(targets) <= set(TARGETS):
        raise JaxgeomError(f"Cannot predict {list(targets)}; choose from {', '.join(TARGETS)}.")
    run = Run.open(run_folder)
    available = {target: Endpoints.from_run(run, target) for target in TARGETS}
    data = {target: available[target] for target in targets}
    job: dict[str, Any] = {
        "options": {**plain(options), "targets": list(data)},
        "data": fingerprint([vars(each) for each in available.values()]),
    }
    with claim(run.path, [STAGE]):
        saved = _saved_options(run.path, job["data"])
        if saved is None and not replace and saved_origin(run.path, STAGE):
            keep_earlier(run.path, STAGE)
        other = saved not in (None, job["options"])
        renew = replace and saved is not None and (other or _lacks_verdicts(run.path))
        if saved is None or renew or not (other or _is_whole(run.path)):
            _train_stage(run, data, options, mesh or make_mesh(), job, verbose)
        elif other:
            found = f"{run.path} already has operators trained with other options"
            if not _is_whole(run.path):
                raise JaxgeomError(
                    f"{found}, and part of them is damaged; train again with those options, which "
                    f"results/operators.json lists, or add {option('replace', True)}."
                )
            if (options, tuple(data)) != (Options(), TARGETS):
                raise JaxgeomError(
                    f"{found}; add {option('replace', True)} to train in their place."
                )
            notices.warning(f"{found}; keeping them. {option('replace', True)} trains anew.")
    return OperatorResults.read(run.path)


def _train_stage(
    run: Run,
    data: dict[Target, Endpoints],
    options: Options,
    mesh: Mesh,
    job: dict[str, Any],
    verbose: bool,
) -> None:
    import pandas as pd

    identity, notes = run.manifest["identity"], _delimiter_notes(run) + _token_notes(run)
    scratch = run.path / STAGE / "training"
    remove(scratch / STAGE)
    answered = any(record.answer_token is not None for record in run.records)
    head = _head_or_note(identity, mesh, notes) if answered and len(run) >= MIN_GROUPS else None
    comparisons: dict[str, Comparison] = {}
    frames = []
    for target, endpoints in data.items():
        if target == "before_answer" and not answered:
            continue
        # Labels that no chain has need no note of their own after the one on the delimiter.
        endpoints = endpoints if answered else dataclasses.replace(endpoints, tokens={})
        source, resumable = {**identity, "target": target}, scratch / target
        try:
            bench = Bench(endpoints, options, mesh, source=source, head=head, folder=resumable)
        except TooFewExamples as error:
            notes.append(f"Operators for the target '{target}' are not measurable. {error}")
            continue
        for kind in bench.kinds():
            if verbose:
                notices.info(f"Training {kind} for the target '{target}'")
            bench.fit(kind).save(_checkpoint(scratch, target, kind))
        comparisons[target] = bench.comparison()
        frame = bench.per_example()
        ids = np.array([record.id for record in run.records])[frame["row"]]
        frames.append(frame.assign(target=target, id=ids))

    # Earlier operators give way only now, so a training that fails or is stopped costs none.
    remove(result_path(run.path, STAGE))
    for target in TARGETS:
        remove(run.path / STAGE / target)
        if target in comparisons:
            (scratch / STAGE / target).rename(run.path / STAGE / target)
    payload = {**job, "notes": notes, "targets": comparisons}
    origin = Origin((Input.of(run),), job["options"])
    write_result(run.path, STAGE, payload, pd.concat(frames) if frames else None, origin)
    remove(scratch)


def _delimiter_notes(run: Run) -> list[str]:
    delimiter = run.manifest["identity"]["delimiter"]
    forced = [record.answer_forced for record in run.records if record.answer_token is not None]
    if not forced:
        cause = f"No chain has an answer after the delimiter {delimiter!r}"
        return [
            f"{cause if delimiter else 'This run has no answer delimiter'}, so the probes and "
            "the target 'before_answer' are not measurable."
        ]
    if any(forced):
        return [
            f"No delimiter {delimiter!r} was found in {sum(forced):,} of {len(forced):,} chains; "
            "their answers were forced by appending it."
        ]
    return []


def _token_notes(run: Run) -> list[str]:
    golds = {r.gold: r.gold_token for r in run.records if r.gold_token is not None}
    tokens = set(golds.values())
    note = (
        f"The {len(golds):,} different gold answers begin with only {len(tokens):,} different "
        "tokens, so first-token accuracy overstates how often the whole answer is right."
    )
    return [note] if len(tokens) < len(golds) else []


def _head_or_note(identity: dict[str, Any], mesh: Mesh, notes: list[str]) -> Head | None:
    try:
        return load_head(identity, mesh)
    except ModelError as error:
        notes.append(f"Frozen-unembedding accuracy is not measurable. {error}")
        return None


def _saved_options(folder: Path, data: str) -> dict[str, Any] | None:
    """The options of the operators that were trained on this data, if there are any."""
    try:
        saved = read_result(folder, STAGE)
    except DamagedFile:
        return None
    return saved["options"] if saved["data"] == data else None


def _lacks_verdicts(folder: Path) -> bool:
    return any("verdicts" not in each for each in read_result(folder, STAGE)["targets"].values())


def _is_whole(folder: Path) -> bool:
    targets = read_result(folder, STAGE)["targets"]
    try:
        if targets:
            read_per_example(folder, STAGE)
    except DamagedFile:
        return False
    return all(
        is_intact(_checkpoint(folder, target, kind))
        for target, comparison in targets.items()
        for kind in comparison["trainings"]
    )


def _checkpoint(folder: Path, target: str, kind: str) -> Path:
    return folder / STAGE / target / kind


def _score_frame(comparison: dict[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    scores = comparison["scores"]
    return pd.json_normalize(list(scores.values())).set_axis(pd.Index(scores, name="predictor"))
