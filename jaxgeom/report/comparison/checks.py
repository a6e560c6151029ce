"""A study's controls, and whether its geometry predicts correctness or learnability.

Each function takes the saved conditions by their labels.
"""

from collections import Counter

from jaxgeom.analysis.comparison.learnability import MEASURES, TARGET
from jaxgeom.analysis.correctness import BASELINE, Predictor
from jaxgeom.analysis.operators.result import NAMES, TARGET_TITLES
from jaxgeom.report.blocks import Number, Table, Text
from jaxgeom.report.correctness import section as stage
from jaxgeom.report.wording import Saved, interval, number
from jaxgeom.statistics.verdict import Verdict
from jaxgeom.store.records import typed

# name: (column, what is measured, what it is set against, format)
CONTROLS = {
    "coherence_shuffled": ("Shuffled", "Coherence", "of the same states in shuffled order", ".2f"),
    "alignment_random_pairs": (
        "Re-paired",
        "Alignment",
        "with starts and ends paired at random",
        ".3f",
    ),
    "alignment_stop_reason": ("Cut off", "Alignment of finished chains", "of cut-off ones", ".2f"),
    "d95_sample_size": ("Half n", "Global d95", "at half the prompts", ".0f"),
    "d95_chain_length": (
        "Half length",
        "Local d95",
        "of the same chains at half the length",
        ".0f",
    ),
    "silhouette_gaussian": ("Gaussian", "The silhouette", "of one Gaussian cloud", ".2f"),
    "d_mle_gaussian": ("Gaussian d_mle", "d_mle", "of one Gaussian cloud", ".1f"),
    "coherence_loops": ("Loops, coher.", "Coherence in loops", "of the other chains", ".2f"),
    "alignment_loops": ("Loops, align.", "Alignment in loops", "of the other chains", ".2f"),
}


def reproduced(named: Saved) -> str:
    """What must be known before the values are read."""
    found = [each["geometry"]["controls"] for each in named.values()]
    return "".join(
        f"In {count} of {len(named)} condition(s) a control reproduces nearly all of "
        f"{_inside(what)}: it is about the same as that {control}. "
        for name, (_, what, control, _) in CONTROLS.items()
        if (count := sum(bool(each.get(name, {}).get("lead")) for each in found))
    )


def controls(named: Saved) -> list[Text | Table]:
    found = {label: each["geometry"]["controls"] for label, each in named.items()}
    shown = {name: x for name, x in CONTROLS.items() if any(name in c for c in found.values())}
    cells = {
        column: [_against(each.get(name), spec) for each in found.values()]
        for name, (column, *_, spec) in shown.items()
    }
    cells = {column: values for column, values in cells.items() if any(values)}
    rows = [*zip(found, *cells.values(), strict=True)]
    caption = "Controls: each result / its control, with * where a difference was found"
    blocks: list[Text | Table] = [Table(caption, ("Condition", *cells), rows, "controls")]
    for name, (_, what, control, spec) in shown.items():
        verdicts = [Verdict.read(c[name].get("verdict")) for c in found.values() if name in c]
        blocks.append(Text(tally(what, f"that {control}", verdicts, len(named), spec)))
    sentences = [
        [label, sentence]
        for label, each in named.items()
        for sentence in (
            *(c["sentence"] for c in found[label].values() if "verdict" in c),
            *each["geometry"]["notes"],
        )
    ]
    return [*blocks, _findings("The controls of each condition", sentences, "control-sentences")]


def answers(named: Saved) -> list[Table]:
    shares = ("forced_share", "unanswered_share")
    rows = [
        [label, interval(each["accuracy"], ".0f", 100)]
        + [number(100 * each[share], ".0f") for share in shares]
        for label, each in named.items()
        if each["forced_share"] is not None
    ]
    caption = (
        "Answers. A forced one was decoded after the chain, by appending the delimiter; a reply "
        "from which none can be read counts as wrong"
    )
    columns = ("Condition", "Correct %", "Forced %", "Unreadable %")
    return [Table(caption, columns, rows, "answers")] if rows else []


def correctness(named: Saved) -> list[Text | Table]:
    graded = {label: each["correctness"] for label, each in named.items() if each["correctness"]}
    tested = {label: each["measures"] for label, each in graded.items() if each["measures"]}
    unforced = {label: each.get("unforced") or each for label, each in graded.items()}
    own = {label: each["measures"] for label, each in unforced.items() if each["measures"]}
    blocks: list[Text | Table] = []
    if tested:
        blocks += _best_predictors(tested, "", "correctness")
        if own and own != tested:
            scope = ", among the chains that answered by themselves"
            blocks += _best_predictors(own, scope, "correctness-unforced")
        every = [
            [label, *stage.row(typed(m, Predictor))]
            for label, each in tested.items()
            for m in each.values()
        ]
        columns_of_all = ("Condition", *stage.COLUMNS)
        caption = "AUROC for correctness of every measure; above 0.5 means higher on correct chains"
        blocks.append(Table(caption, columns_of_all, every, "correctness-measures", detail=True))
    if reasons := [f"{k} ({x['not_measurable']})" for k, x in graded.items() if k not in tested]:
        blocks.append(Text(f"Correctness was not tested in {'; '.join(reasons)}."))
    if few := [label for label in tested if label not in own]:
        blocks.append(
            Text(
                f"Too few chains answered by themselves for a verdict on them in {'; '.join(few)}."
            )
        )
    return blocks


def learnability(named: Saved, found: Saved, has_verdicts: bool) -> list[Text | Table]:
    ends = {label: (each["operators"] or {}).get(TARGET) for label, each in named.items()}
    rows = [
        [
            *(label, each["geometry"]["phase"], number(each["at_common_n"]["compactness"], ".2f")),
            *(end and NAMES[end["predictor"]], end and interval(end["gain"], ".0f", 100)),
        ]
        for (label, each), end in zip(named.items(), ends.values(), strict=True)
    ]
    caption = (
        "Phase (a description, not a test) and compactness, beside the share of the mean's error "
        "on the last state that the predictor of least validation error removes"
    )
    columns = ("Condition", "Phase", "Compactness", "Predictor", "Gain %")
    blocks: list[Text | Table] = [Table(caption, columns, rows, "learnability")]
    blocks += map(Text, found["sentences"] if has_verdicts else [])
    if found["correlations"]:
        tests = [
            [
                MEASURES[name],
                *(number(test.get(key), ".3f") for key in ("spearman", "p", "p_corrected")),
                Verdict.read(test.get("verdict")).brief(".2f", ("rises with it", "falls with it")),
            ]
            for name, test in found["correlations"].items()
        ]
        titles = ("Measure", "Spearman's ρ", "p", "p, corrected", "The gain")
        caption = "Rank correlation of the gain with geometry, over conditions"
        blocks.append(Table(caption, titles, tests, "learnability-correlations", detail=True))
    return blocks + (_operator_controls(named) if any(ends.values()) else [])


def _operator_controls(named: Saved) -> list[Text | Table]:
    trained = [
        (label, target, found)
        for label, each in named.items()
        for target, found in (each["operators"] or {}).items()
    ]
    ends = {label: found for label, target, found in trained if target == TARGET}
    probes = {label: end["probes"]["own"] for label, end in ends.items() if "own" in end["probes"]}
    lifts = {
        "lift_over_majority": ("own.majority", "the majority token"),
        "lift_over_inputs": ("own.inputs", "a probe on its inputs"),
    }
    rows = [
        [
            *(label, NAMES[end["operator"]]),
            *(number(end[name]["estimate"], ".2f") for name in ("cosine", "mean_cosine")),
            *(
                interval(probes.get(label, {}).get(name), ".0f", 100)
                for name in ("accuracy", *lifts)
            ),
        ]
        for label, end in ends.items()
    ]
    caption = (
        "The best operator's cosine to the last state beside that of the mean, and how often a "
        "probe reads the model's own answer from its prediction, with two lifts in points"
    )
    columns = (
        "Condition",
        "Operator",
        "Cosine",
        "Mean's",
        "Probe %",
        "Over majority",
        "Over inputs",
    )
    blocks: list[Text | Table] = [Table(caption, columns, rows, "operators")]
    tallies = [("cosine", "The operator's cosine", "the mean")]
    tallies += [(key, "The probe's accuracy", control) for key, control in lifts.values()]
    for key, what, control in tallies:
        verdicts = [Verdict.read(end.get("verdicts", {}).get(key)) for end in ends.values()]
        blocks.append(Text(tally(what, f"that of {control}", verdicts, len(named), ".3f")))
    sentences = [
        [f"{label}, the {TARGET_TITLES[target]}", sentence]
        for label, target, found in trained
        for sentence in (found["sentences"] if "verdicts" in found else [])
    ]
    return [*blocks, _findings("The operators of each condition", sentences, "operator-sentences")]


def _against(control: Saved | None, spec: str) -> Number | None:
    if not control or None in (control["value"], control["control"]):
        return None
    found = Verdict.read(control.get("verdict")).found
    text = f"{control['value']:{spec}} / {control['control']:{spec}}{'*' * found}"
    return Number(text, control["value"], control=control["control"], differs=found)


def _inside(subject: str) -> str:
    return subject[:1].lower() + subject[1:]


def tally(what: str, control: str, verdicts: list[Verdict], conditions: int, spec: str) -> str:
    """One sentence on all conditions, from the verdicts of those that have one."""
    tested = [each for each in verdicts if each.tested]
    if not tested:
        return f"There is no verdict on {_inside(what)} against {control} in any condition."
    counts = Counter(each.brief() for each in tested if each.found)
    parts = [f"{word} in {count}" for word, count in counts.most_common()]
    if bounds := [each.ruled_out for each in tested if not each.found]:
        parts.append(
            f"a difference was not detected in {len(bounds)} (over {max(bounds):{spec}} ruled out)"
        )
    if untested := conditions - len(tested):
        parts.append(f"no verdict in {untested}")
    return f"{what} against {control}, over {conditions} condition(s): {', '.join(parts)}."


def _best_predictors(tested: Saved, scope: str, name: str) -> list[Text | Table]:
    """`tested` has each condition's measures."""
    rows: list[list[object]] = []
    verdicts = []
    for label, measures in tested.items():
        baselines = [m for m in measures.values() if m["stage"] == BASELINE]
        others = [
            m for m in measures.values() if m["stage"] != BASELINE and m["predicts"] is not None
        ]
        best = max(
            others,
            key=lambda m: (m["predicts"], abs(m["fixed_length"]["estimate"] - 0.5)),
            default=None,
        )
        cells = [best["title"], *stage.judged(typed(best, Predictor))] if best else [None] * 3
        rows.append([label, *(interval(m["auroc"], ".2f") for m in baselines), *cells])
        verdicts += [Verdict.read(best["verdict"])] if best and "verdict" in best else []
    caption = (
        f"AUROC for correctness of two baselines, and of the best measure at fixed length{scope}"
    )
    columns = ("Condition", "Length", "Log-probability", "Best measure", "Its AUROC", "Verdict")
    sentence = (
        f"With length held fixed and allowing for their number{scope}, a measure that goes with "
        f"correctness was found in {sum(each.found for each in verdicts)} of the {len(verdicts)} "
        "conditions tested."
    )
    return [Table(caption, columns, rows, name), *([Text(sentence)] if verdicts else [])]


def _findings(caption: str, rows: list[list[str]], name: str) -> Table:
    return Table(caption, ("Condition", "Finding"), rows, name, detail=True)
