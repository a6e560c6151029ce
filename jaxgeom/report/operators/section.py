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
from jaxgeom.report.blocks import Table, Term, Text
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.operators.plots import plots
from jaxgeom.report.section import Section
from jaxgeom.report.wording import interval, number
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import NO_VERDICT, Verdict

_percent = partial(interval, spec=".1f", scale=100)
_ABOUT = (
    "An operator is a small network that is trained to predict a chain's later hidden state from "
    "its first, and so to skip the reasoning. A probe then reads the answer from that prediction."
)
_MEANINGS = {
    "linear": "One matrix",
    "mlp": "A plain network with hidden layers",
    "deeponet": "A weighted sum of learnt directions",
    "turbo": "A network that also gets the chain's first step",
    "spectral_kan": "Learnt curves on the main axes of the states",
    "ridge": "The control: a linear fit in closed form",
    "ridge_velocity": "The same control, also given the second state",
}


def tables(result: OperatorResults) -> list[Text | Table]:
    lines, details = [], []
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
    cautions = dict.fromkeys(
        [*(n for x in result.targets.values() for n in x.notes), *result.notes]
    )
    return [
        *([_gains(result.targets)] if details else []),
        *(Text(note, caution=True) for note in cautions),
        *(Text(line, detail=True) for line in lines if line not in cautions),
        *details,
    ]


def findings(result: OperatorResults) -> list[Finding]:
    if not result.targets:
        return [Finding(note, Strength.TOO_LITTLE_DATA) for note in result.notes[-1:]]
    fits = [_on_the_fit(target, each) for target, each in result.targets.items()]
    # The answer is best read just before it is given.
    target, each = [*result.targets.items()][-1]
    probes = [_on_the_probe(target, each, label) for label in list(each.controls)[:1]]
    return [fits[0], *probes, *fits[1:]]


def _on_the_fit(target: str, result: TargetResult) -> Finding:
    verdict, state = result.verdicts.get("mean", NO_VERDICT), f"a chain's {TARGET_TITLES[target]}"
    gain = result.scores[result.best].gain["mean"].estimate
    opening = _opening(verdict, f"{state} can be predicted from its start", "Prediction fails")
    figures = f"removes {gain:.1%} of" if gain >= 0 else f"adds {-gain:.1%} to"
    sentence = (
        f"{opening}: the best operator ({NAMES[result.best]}) {figures} the error of always "
        "guessing the mean."
        if gain == gain
        else f"{opening}: the mean makes no error to remove."
    )
    if verdict.direction > 0 and (ridge := result.verdicts.get("ridge")) and ridge.tested:
        sentence += f" It was {'' if ridge.direction > 0 else 'not '}seen to beat a linear fit."
    return Finding(sentence, Strength.of(verdict), "gain")


def _on_the_probe(target: str, result: TargetResult, label: str) -> Finding:
    probe = result.scores[result.best].probes[label]
    verdict, accuracy = (
        result.verdicts.get(f"{label}.majority", NO_VERDICT),
        probe.accuracy.estimate,
    )
    claim = f"the {ANSWER_TITLES[label]} can be read from the predicted state"
    sentence = (
        f"{_opening(verdict, claim, 'Reading the answer fails')}: a probe gets its first token in "
        f"{accuracy:.1%} of the test chains, against "
        f"{accuracy - probe.lift_over_majority.estimate:.1%} for always guessing the commonest"
    )
    raw = accuracy - probe.lift_over_inputs.estimate if probe.lift_over_inputs else None
    explained = verdict.direction > 0 and reproduces_nearly_all(raw, accuracy)
    sentence += f", but the start alone gives {raw:.1%}." if explained else "."
    return Finding(sentence, Strength.of(verdict, explained=explained), f"{target}-probe-{label}")


def _opening(verdict: Verdict, claim: str, if_worse: str) -> str:
    if verdict.found:
        return claim[0].upper() + claim[1:] if verdict.direction > 0 else if_worse
    return (
        f"There is no clear sign that {claim}"
        if verdict.tested
        else f"It was not tested whether {claim}"
    )


def _gains(targets: dict[str, TargetResult]) -> Table:
    """Every target has the same kinds."""
    rows = [
        [
            Term(title, _MEANINGS.get(kind, "")),
            *(_percent(each.scores[kind].gain["mean"]) for each in targets.values()),
        ]
        for kind, title in KINDS.items()
        if any(kind in each.trainings for each in targets.values())
    ]
    caption = (
        "The share, in %, that each operator removes of the test error of always guessing the "
        "mean. The findings are on the one that was best on other prompts, which need not be best "
        "here; its interval allows for its two tests."
    )
    return Table(
        caption,
        ["Operator", *(f"{TARGET_TITLES[x].capitalize()} %" for x in targets)],
        rows,
        "gain",
    )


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


SECTION = Section(
    OperatorResults, "Reasoning operators", tables, plots, findings=findings, about=lambda _: _ABOUT
)
