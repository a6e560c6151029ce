"""The operators stage: what was predicted from a chain's start, and how the controls did."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxgeom.report.blocks import PALETTE, Plot, Table, Text, new_figure
from jaxgeom.report.section import Folder, Section
from jaxgeom.report.wording import Saved, ends, interval, number
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import Verdict
from jaxgeom.store.results import read_result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


OPERATORS = {
    "linear": "Linear",
    "mlp": "MLP",
    "deeponet": "DeepONet",
    "turbo": "Turbo",
    "spectral_kan": "Spectral KAN",
}
NAMES = OPERATORS | {
    "identity": "Identity",
    "mean": "Mean",
    "ridge": "Ridge h0",
    "ridge_velocity": "Ridge h0,h1",
    "majority": "Majority",
    "start": "Raw h0",
    "start_and_second": "Raw h0,h1",
    "true_target": "True target",
}
TARGETS = {"end": "the last state", "before_answer": "the state before the answer"}
ANSWERS = {"own": "the model's own answer", "gold": "the gold answer"}
COLOURS = dict(zip(OPERATORS, PALETTE, strict=False))
CONTROL_COLOUR = "#555555"


def verdicts(comparison: Saved) -> list[str]:
    """Sentences on one operator, chosen on validation rows so that its intervals hold."""
    name, saved = comparison["best"], comparison.get("verdicts", {})
    score, mean = comparison["scores"][name], comparison["scores"]["mean"]

    def finding(key: str, subject: str, control: str) -> list[str]:
        if key not in saved:
            return []
        return [Verdict.read(saved[key]).sentence(subject, control, ".1%")]

    lines = []
    cosine, ignoring = score["cosine"]["estimate"], mean["cosine"]["estimate"]
    if cosine and cosine > 0 and reproduces_nearly_all(ignoring, cosine):
        lines.append(
            "Ignoring the prompt reproduces all or nearly all of the cosine to the true state: "
            f"{ignoring:.3f} against {cosine:.3f}."
        )
    gain = score["gain"]["mean"]["estimate"]
    chosen = [f"{NAMES[name]} has the least validation error."]
    if gain is not None:
        change = f"removes {gain:.1%} of" if gain >= 0 else f"adds {-gain:.1%} to"
        chosen.append(f"On the test rows it {change} the mean's error.")
    chosen += finding("mean", "its fit", "the mean's") + finding("ridge", "its fit", "ridge's")
    lines.append(" ".join(chosen))
    for label, probe in score["probes"].items():
        accuracy = probe["accuracy"]["estimate"]
        sentences = [
            *_reproduced_by(probe),
            f"The probe reads the first token of {ANSWERS[label]} in {accuracy:.1%} of the rows.",
            *finding(f"{label}.majority", "its accuracy", "the majority token's"),
            *finding(f"{label}.inputs", "its accuracy", "that of a probe on its raw inputs"),
        ]
        lines.append(" ".join(sentences))
    if not saved:
        lines.append(
            f"{Verdict.read(None).sentence('these scores', 'their controls')} "
            "`jaxgeom train-operators --replace` does that."
        )
    return lines + comparison["notes"]


def _reproduced_by(probe: Saved) -> list[str]:
    """The simplest control that reproduces nearly all of a probe's accuracy, if one does."""
    accuracy = probe["accuracy"]["estimate"]
    for lift, control in (
        ("majority", "The majority token"),
        ("inputs", "A probe on the raw inputs"),
    ):
        theirs = accuracy - probe[f"lift_over_{lift}"]["estimate"]
        if reproduces_nearly_all(theirs, accuracy):
            return [f"{control}, at {theirs:.1%}, reproduces all or nearly all of the accuracy."]
    return []


def tables(folder: Path) -> list[Text | Table]:
    saved = read_result(folder, "operators")
    blocks: list[Text | Table] = [Text(note) for note in saved["notes"]]
    for target, comparison in saved["targets"].items():
        rows = comparison["rows"]
        blocks.append(
            Text(
                f"Predicting {TARGETS[target]}: {rows['train']:,} training, "
                f"{rows['validation']:,} validation and {rows['test']:,} test chains, "
                f"{rows['excluded']:,} left out for a missing state. Scores are means over "
                f"{saved['options']['seeds']} seed(s), with 95% intervals over test prompts."
            )
        )
        blocks += [Text(line) for line in verdicts(comparison)]
    if saved["targets"]:
        blocks.append(_summary_table(saved["targets"]))
    for target, comparison in saved["targets"].items():
        blocks += [_error_table(target, comparison), _direction_table(target, comparison)]
        blocks += [_probe_table(target, comparison, label) for label in comparison["controls"]]
    return blocks


def plots(folder: Path) -> list[Plot]:
    comparisons = read_result(folder, "operators")["targets"]
    found = [_score_plot(target, comparison) for target, comparison in comparisons.items()]
    trained = any(
        set(comparison["trainings"]) & set(OPERATORS) for comparison in comparisons.values()
    )
    return [*found, _curve_plot(comparisons)] if trained else found


def _cell(saved: Saved | None, spec: str = ".1f", scale: float = 100) -> str | None:
    return interval(saved, spec, scale)


def _summary_table(comparisons: dict[str, Saved]) -> Table:
    gains = [
        {name: comparison["scores"][name]["gain"]["mean"] for name in comparison["trainings"]}
        for comparison in comparisons.values()
    ]
    return Table(
        "Gain over the mean, in % of its test error. The report has the other scores.",
        ["", *(TARGETS[target].removeprefix("the ").capitalize() for target in comparisons)],
        [
            [title, *(_cell(gain.get(name)) for gain in gains)]
            for name, title in NAMES.items()
            if any(name in gain for gain in gains)
        ],
        "gain",
    )


def _error_table(target: str, comparison: Saved) -> Table:
    baselines = ("identity", "mean", "ridge")
    return Table(
        f"Test error on {TARGETS[target]}, and the % of each baseline's error that is removed. "
        "Each operator is set against the ridge that has its inputs.",
        ["", "MSE", *(f"Gain over {baseline}" for baseline in baselines)],
        [
            [NAMES[name], _cell(score["mse"], ".3g", 1)]
            + [None if name.startswith(b) else _cell(score["gain"].get(b)) for b in baselines]
            for name, score in comparison["scores"].items()
        ],
        f"{target}-error",
        detail=True,
    )


def _direction_table(target: str, comparison: Saved) -> Table:
    rows: list[list[object]] = []
    for name, score in comparison["scores"].items():
        errors = [seed["test_mse"] for seed in comparison["trainings"].get(name, [])]
        size = comparison["parameters"].get(name)
        rows.append(
            [
                NAMES[name],
                size,
                number(float(np.std(errors, ddof=1)), ".2g") if len(errors) > 1 else None,
                _cell(score["cosine"], ".3f", 1),
                _cell(score["centred_cosine"], ".2f", 1),
                _cell(score["frozen_accuracy"]),
            ]
        )
    if ceiling := comparison["frozen_on_true_target"]:
        rows.append([NAMES["true_target"], None, None, None, None, _cell(ceiling)])
    return Table(
        f"Cosine to {TARGETS[target]}, raw and about the training mean, and how often the "
        "model's frozen head reads its answer from the prediction.",
        ["", "Parameters", "MSE SD by seed", "Cosine", "Centred", "Frozen head %"],
        rows,
        f"{target}-direction",
        detail=True,
    )


def _probes(comparison: Saved, label: str) -> dict[str, Saved]:
    scores = comparison["scores"]
    on_predictions = {n: s["probes"][label] for n, s in scores.items() if label in s["probes"]}
    return comparison["controls"][label] | on_predictions


def _probe_table(target: str, comparison: Saved, label: str) -> Table:
    return Table(
        f"Reading the first token of {ANSWERS[label]} from each prediction of {TARGETS[target]}, "
        "below the controls. Lifts are in points.",
        ["Probe on", "Accuracy %", "Lift over majority", "Lift over raw inputs"],
        [
            [
                NAMES[name],
                _cell(probe["accuracy"]),
                None if name == "majority" else _cell(probe["lift_over_majority"]),
                _cell(probe["lift_over_inputs"]),
            ]
            for name, probe in _probes(comparison, label).items()
        ],
        f"{target}-probe-{label}",
        detail=True,
    )


def _score_plot(target: str, comparison: Saved) -> Plot:
    labels = list(comparison["controls"])
    figure = new_figure(9.0 if labels else 5.0, 3.2)
    first, *others = figure.subplots(1, 1 + len(labels), squeeze=False)[0]
    gains = {name: comparison["scores"][name]["gain"]["mean"] for name in comparison["trainings"]}
    _dots(first, gains, 0.0)
    first.set(
        title=TARGETS[target].removeprefix("the ").capitalize(), xlabel="Gain over the mean (%)"
    )
    for axes, label in zip(others, labels, strict=True):
        accuracies = {name: probe["accuracy"] for name, probe in _probes(comparison, label).items()}
        _dots(axes, accuracies, 100 * accuracies["majority"]["estimate"])
        axes.set(
            title=ANSWERS[label].removeprefix("the ").capitalize(),
            xlabel="First-token probe accuracy (%)",
            xlim=(-3, 103),
        )
    return Plot(
        f"{target}-scores",
        f"Predicting {TARGETS[target]}: test scores with 95% intervals. Controls are grey, and "
        "the dashed line is the score of ignoring the prompt.",
        figure,
    )


def _dots(axes: "Axes", scores: dict[str, Saved], reference: float) -> None:
    for row, (name, saved) in enumerate(scores.items()):
        estimate, low, high = ends(saved, 100)
        colour = COLOURS.get(name, CONTROL_COLOUR)
        axes.plot([low, high], [row, row], color=colour)
        axes.plot(estimate, row, "o", color=colour, markersize=4)
    axes.axvline(reference, color=CONTROL_COLOUR, linestyle="--", linewidth=0.8)
    axes.set_yticks(range(len(scores)), [NAMES[name] for name in scores])
    axes.invert_yaxis()


def _curve_plot(comparisons: dict[str, Saved]) -> Plot:
    figure = new_figure(9.0, 3.4)
    grid = figure.subplots(1, len(comparisons), squeeze=False)[0]
    for axes, (target, comparison) in zip(grid, comparisons.items(), strict=True):
        for name, seeds in comparison["trainings"].items():
            if name not in OPERATORS:
                style = "--" if name == "ridge" else "-."
                level = seeds[0]["validation_mse"]
                axes.axhline(level, color=CONTROL_COLOUR, ls=style, lw=0.8, label=NAMES[name])
                continue
            train, validation = (
                np.mean([seed[curve] for seed in seeds], axis=0)
                for curve in ("train_curve", "validation_curve")
            )
            epochs = np.arange(1, len(train) + 1)
            axes.plot(epochs, validation, color=COLOURS[name], label=NAMES[name])
            axes.plot(epochs, train, color=COLOURS[name], linestyle=":", linewidth=1)
        axes.set(title=f"Predicting {TARGETS[target]}", xlabel="Epoch", ylabel="MSE")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center")
    return Plot(
        "training",
        "Validation (solid) and training (dotted) error, as means over seeds. "
        "The grey lines are ridge's validation error.",
        figure,
    )


SECTION: Section = Section(Folder, "Reasoning operators", tables, plots)
