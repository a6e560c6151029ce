"""A study's controls, and whether its geometry predicts correctness or learnability.

Each function takes the conditions by their labels.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from jaxgeom.analysis.comparison.result import TITLES, Condition, Learnability
from jaxgeom.analysis.correctness import BASELINE, Predictor, best_of
from jaxgeom.analysis.geometry.result import Control
from jaxgeom.analysis.operators.result import NAMES, TARGET_TITLES
from jaxgeom.report.blocks import Number, Table, Text, unsigned_zeros
from jaxgeom.report.correctness import section as stage
from jaxgeom.report.wording import interval, number
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.questions import QUESTIONS
from jaxgeom.statistics.verdict import NO_VERDICT, Verdict

Named = Mapping[str, Condition]
# Each control's column and format.
CONTROLS = {
    "coherence_shuffled": ("Shuffled", ".2f"),
    "alignment_random_pairs": ("Re-paired", ".3f"),
    "alignment_stop_reason": ("Cut off", ".2f"),
    "d95_sample_size": ("Half n", ".0f"),
    "d95_chain_length": ("Half length", ".0f"),
    "silhouette_gaussian": ("Gaussian", ".2f"),
    "d_mle_gaussian": ("Gaussian d_mle", ".1f"),
    "coherence_loops": ("Loops, coher.", ".2f"),
    "alignment_loops": ("Loops, align.", ".2f"),
}


def percent(share: Interval | float | None) -> Number | None:
    if isinstance(share, Interval):
        return interval(share, ".0f", 100)
    return None if share is None else number(100 * share, ".0f")


def reproduced(named: Named) -> str:
    """What must be known before the values are read."""
    found = [each.geometry.controls for each in named.values()]
    return "".join(
        f"In {count} of {len(named)} condition(s) a control reproduces nearly all of "
        f"{_inside(what)}: it is about the same as that of {control}. "
        for name in CONTROLS
        for what, control in [QUESTIONS[f"geometry.{name}"].split(" against ")]
        if (count := sum(bool(each[name].lead) for each in found if name in each))
    )


def controls(named: Named) -> list[Text | Table]:
    cells, tallies = {}, []
    for name, (column, spec) in CONTROLS.items():
        found = [each.geometry.controls.get(name) for each in named.values()]
        if any(values := [_against(each, spec) for each in found]):
            cells[column] = values
        if verdicts := [each.verdict for each in found if each]:
            tallies.append(_tally(QUESTIONS[f"geometry.{name}"], verdicts, len(named), spec))
    rows = [*zip(named, *cells.values(), strict=True)]
    caption = "Controls: each result / its control, with * where a difference was found"
    sentences = []
    for label, each in named.items():
        judged = [c.sentence for c in each.geometry.controls.values() if not c.verdict.outdated]
        sentences += [[label, unsigned_zeros(text)] for text in (*judged, *each.geometry.notes)]
    findings = _findings("The controls of each condition", sentences, "control-sentences")
    return [Table(caption, ("Condition", *cells), rows, "controls"), *tallies, findings]


def answers(named: Named) -> list[Table]:
    rows = [
        [label, *map(percent, (c.accuracy, c.forced_share, c.unanswered_share))]
        for label, c in named.items()
        if c.forced_share is not None
    ]
    caption = (
        "Answers. A forced one was decoded after the chain, by appending the delimiter; a reply "
        "from which none can be read counts as wrong"
    )
    columns = ("Condition", "Correct %", "Forced %", "Unreadable %")
    return [Table(caption, columns, rows, "answers")] if rows else []


def correctness(named: Named) -> list[Text | Table]:
    graded = {label: each.correctness for label, each in named.items() if each.correctness}
    tested = {label: each.measures for label, each in graded.items() if each.measures}
    own = {label: m for label, each in graded.items() if (m := (each.unforced or each).measures)}
    blocks: list[Text | Table] = []
    if tested:
        blocks += _best_predictors(tested, "", "correctness")
        if own and own != tested:
            scope = ", among the chains that answered by themselves"
            blocks += _best_predictors(own, scope, "correctness-unforced")
        every = [[label, *stage.row(m)] for label, each in tested.items() for m in each.values()]
        columns = ("Condition", *stage.COLUMNS)
        caption = "AUROC for correctness of every measure; above 0.5 means higher on correct chains"
        blocks.append(Table(caption, columns, every, "correctness-measures", detail=True))
    if reasons := [f"{k} ({x.not_measurable})" for k, x in graded.items() if k not in tested]:
        blocks.append(Text(f"Correctness was not tested in {'; '.join(reasons)}."))
    if few := "; ".join(label for label in tested if label not in own):
        blocks.append(
            Text(f"Too few chains answered by themselves for a verdict on them in {few}.")
        )
    return blocks


def learnability(named: Named, found: Learnability) -> list[Text | Table]:
    rows = []
    for label, each in named.items():
        best = (NAMES[end.predictor], percent(end.gain)) if (end := each.learnt) else (None, None)
        rows.append([label, each.geometry.phase, number(each.level("compactness"), ".2f"), *best])
    caption = (
        "Phase (a description, not a test) and compactness, beside the share of the mean's error "
        "on the last state that the predictor of least validation error removes"
    )
    columns = ("Condition", "Phase", "Compactness", "Predictor", "Gain %")
    blocks: list[Text | Table] = [Table(caption, columns, rows, "learnability")]
    blocks += map(Text, found.sentences)
    tests = [
        [
            TITLES[name],
            *(number(value, ".3f") for value in (test.spearman, test.p, test.p_corrected)),
            test.verdict.brief(".2f", ("rises with it", "falls with it")),
        ]
        for name, test in found.correlations.items()
    ]
    if tests:
        titles = ("Measure", "Spearman's ρ", "p", "p, corrected", "The gain")
        caption = "Rank correlation of the gain with geometry, over conditions"
        blocks.append(Table(caption, titles, tests, "learnability-correlations", detail=True))
    return blocks + _operator_controls(named)


def _operator_controls(named: Named) -> list[Text | Table]:
    if not (ends := {label: each.learnt for label, each in named.items() if each.learnt}):
        return []
    rows = []
    for label, end in ends.items():
        own = end.probes.get("own")
        probe = (own.accuracy, own.lift_over_majority, own.lift_over_inputs) if own else (None,) * 3
        cosines = (number(each.estimate, ".2f") for each in (end.cosine, end.mean_cosine))
        rows.append([label, NAMES[end.operator], *cosines, *map(percent, probe)])
    caption = (
        "The best operator's cosine to the last state beside that of the mean, and how often a "
        "probe reads the model's own answer from its prediction, with two lifts in points"
    )
    columns = ("Operator", "Cosine", "Mean's", "Probe %", "Over majority", "Over inputs")
    blocks: list[Text | Table] = [Table(caption, ("Condition", *columns), rows, "operators")]
    for key, question in (
        ("cosine", "The operator's cosine against that of the mean"),
        ("own.majority", "The probe's accuracy against that of the majority token"),
        ("own.inputs", "The probe's accuracy against that of a probe on its inputs"),
    ):
        verdicts = [end.verdicts.get(key, NO_VERDICT) for end in ends.values()]
        blocks.append(_tally(question, verdicts, len(named), ".3f"))
    sentences = [
        [f"{label}, the {TARGET_TITLES[target]}", unsigned_zeros(sentence)]
        for label, each in named.items()
        for target, found in (each.operators or {}).items()
        for sentence in found.sentences
    ]
    return [*blocks, _findings("The operators of each condition", sentences, "operator-sentences")]


def _against(found: Control | None, spec: str) -> Number | None:
    if not found or np.isnan(found.value - found.control):
        return None
    text = f"{found.value:{spec}} / {found.control:{spec}}{'*' * found.verdict.found}"
    return Number(text, found.value, control=found.control, differs=found.verdict.found)


def _inside(subject: str) -> str:
    return subject[:1].lower() + subject[1:]


def _tally(question: str, verdicts: list[Verdict], conditions: int, spec: str) -> Text:
    """One sentence on all conditions, from the verdicts of those that have one."""
    tested = [each for each in verdicts if each.tested]
    if not tested:
        return Text(f"There is no verdict on {_inside(question)} in any condition.")
    counts = Counter(each.brief() for each in tested if each.found)
    parts = [f"{word} in {count}" for word, count in counts.most_common()]
    if bounds := [each.ruled_out for each in tested if not each.found]:
        parts.append(
            f"a difference was not detected in {len(bounds)} (over {max(bounds):{spec}} ruled out)"
        )
    if untested := conditions - len(tested):
        parts.append(f"no verdict in {untested}")
    return Text(f"{question}, over {conditions} condition(s): {', '.join(parts)}.")


def _best_predictors(
    tested: Mapping[str, Mapping[str, Predictor]], scope: str, name: str
) -> list[Text | Table]:
    """`tested` has each condition's measures."""
    rows, found = [], []
    for label, measures in tested.items():
        baselines = [interval(m.auroc, ".2f") for m in measures.values() if m.stage == BASELINE]
        best = best_of(measures.values())
        cells = [best.title, *stage.judged(best)] if best else [None] * 3
        rows.append([label, *[*baselines, None][:2], *cells])
        found += [best.verdict.found] if best and best.verdict.tested else []
    caption = (
        f"AUROC for correctness of two baselines, and of the best measure at fixed length{scope}"
    )
    columns = ("Condition", "Length", "Log-probability", "Best measure", "Its AUROC", "Verdict")
    sentence = (
        f"With length held fixed and allowing for their number{scope}, a measure that goes with "
        f"correctness was found in {sum(found)} of the {len(found)} conditions tested."
    )
    return [Table(caption, columns, rows, name), *([Text(sentence)] if found else [])]


def _findings(caption: str, rows: list[list[str]], name: str) -> Table:
    return Table(caption, ("Condition", "Finding"), rows, name, detail=True)
