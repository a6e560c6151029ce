"""The operators stage: what was predicted from a chain's start, and how the controls did."""

from functools import partial
from statistics import stdev

from jaxgeom.analysis.operators.options import KINDS
from jaxgeom.analysis.operators.result import (
    ANSWER_TITLES,
    NAMES,
    TARGET_TITLES,
    OperatorResults,
    TargetResult,
)
from jaxgeom.report.blocks import Table, Text
from jaxgeom.report.operators.plots import plots
from jaxgeom.report.section import Section
from jaxgeom.report.wording import interval, number

_percent = partial(interval, spec=".1f", scale=100)


def tables(result: OperatorResults) -> list[Text | Table]:
    lines, details = list(result.notes), []
    for target, each in result.targets.items():
        lines.append(
            f"Predicting the {TARGET_TITLES[target]}: {each.rows['train']:,} training, "
            f"{each.rows['validation']:,} validation and {each.rows['test']:,} test chains, "
            f"{each.rows['excluded']:,} left out for a missing state. Scores are means over "
            f"{result.options.seeds} seed(s), with 95% intervals over test prompts."
        )
        lines += each.findings()
        details += [_errors(target, each), _directions(target, each)]
        details += [_probes(target, each, label) for label in each.controls]
    return [*map(Text, lines), *([_gains(result.targets)] if details else []), *details]


def _gains(targets: dict[str, TargetResult]) -> Table:
    """Every target has the same kinds."""
    rows = [
        [title, *(_percent(each.scores[kind].gain["mean"]) for each in targets.values())]
        for kind, title in KINDS.items()
        if any(kind in each.trainings for each in targets.values())
    ]
    caption = "Gain over the mean, in % of its test error. The report has the other scores."
    return Table(caption, ["", *(TARGET_TITLES[x].capitalize() for x in targets)], rows, "gain")


def _errors(target: str, result: TargetResult) -> Table:
    """A baseline has no gain over itself."""
    baselines = ("identity", "mean", "ridge")
    itself = {"identity": "identity", "mean": "mean", "ridge": "ridge", "ridge_velocity": "ridge"}
    return Table(
        f"Test error on the {TARGET_TITLES[target]}, and the % of each baseline's error that is "
        "removed. Each operator is set against the ridge that has its inputs.",
        ["", "MSE", *(f"Gain over {baseline}" for baseline in baselines)],
        [
            [NAMES[name], interval(score.mse, ".3g")]
            + [None if itself.get(name) == b else _percent(score.gain.get(b)) for b in baselines]
            for name, score in result.scores.items()
        ],
        f"{target}-error",
        detail=True,
    )


def _directions(target: str, result: TargetResult) -> Table:
    rows: list[list[object]] = []
    for name, score in result.scores.items():
        errors = [seed.test_mse for seed in result.trainings.get(name, [])]
        spread = number(stdev(errors), ".2g") if len(errors) > 1 else None
        cosines = interval(score.cosine), interval(score.centred_cosine, ".2f")
        frozen = _percent(score.frozen_accuracy)
        rows.append([NAMES[name], result.parameters.get(name), spread, *cosines, frozen])
    if ceiling := result.frozen_on_true_target:
        rows.append([NAMES["true_target"], None, None, None, None, _percent(ceiling)])
    return Table(
        f"Cosine to the {TARGET_TITLES[target]}, raw and about the training mean, and how often "
        "the model's frozen head reads its answer from the prediction.",
        ["", "Parameters", "MSE SD by seed", "Cosine", "Centred", "Frozen head %"],
        rows,
        f"{target}-direction",
        detail=True,
    )


def _probes(target: str, result: TargetResult, label: str) -> Table:
    rows = []
    for name, probe in result.probes(label).items():
        lift = None if name == "majority" else probe.lift_over_majority
        rows.append([NAMES[name], *map(_percent, (probe.accuracy, lift, probe.lift_over_inputs))])
    return Table(
        f"Reading the first token of the {ANSWER_TITLES[label]} from each prediction of the "
        f"{TARGET_TITLES[target]}, below the controls. Lifts are in points.",
        ["Probe on", "Accuracy %", "Lift over majority", "Lift over raw inputs"],
        rows,
        f"{target}-probe-{label}",
        detail=True,
    )


SECTION = Section(OperatorResults, "Reasoning operators", tables, plots)
