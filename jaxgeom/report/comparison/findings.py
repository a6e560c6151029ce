"""What a comparison found, and whether something else could explain each difference."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from jaxgeom.analysis.comparison.result import FLAGS, Difference, Pair, Study
from jaxgeom.analysis.correctness import best_of
from jaxgeom.analysis.geometry.table import MEASURES
from jaxgeom.report.comparison.grid import drawn_pairs, labels
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.geometry.section import value_spec
from jaxgeom.report.wording import counted, listed

# Each measure's controls: the chains that they keep, what they hold fixed, and the flags of that.
CONTROLS = {
    "alignment": {
        "alignment_finished": ("where both chains finished", "how the chains ended", "TC"),
        "alignment_cut": ("where both were cut off", "how the chains ended", "TC"),
        "alignment_no_loop": ("where neither loops", "repetition loops", "R"),
    },
    "coherence": {"coherence_no_loop": ("where neither chain loops", "repetition loops", "R")},
    "d95_local": {"d95_local_equal_length": ("at equal length", "the chains' length", "TCL")},
}
_CONFOUNDS = {
    "P": "their prompts",
    "U": "how complete they are",
    "T": "the token limit",
    "C": "cut-off chains",
    "R": "repetition loops",
    "L": "length",
    "D": "decoding",
    "Q": "precision",
    "S": "other settings",
    "W": "the states' width",
}
# A control that keeps less than these shares of a difference has removed it, or much of it.
_LITTLE, _MUCH = 0.25, 0.5
_FIRST = ("alignment", "coherence")
_OF_STARTS = ("d_mle", "silhouette", "d95_global")
_MOST_DIFFERENCES = 4


class Account(NamedTuple):
    """A difference's strength, and the sentence on what else could have made it."""

    strength: Strength
    sentence: str = ""


def about(study: Study) -> str:
    names = list(labels(study))
    between = listed(names) if len(names) <= 3 else counted(len(names), "condition")
    return (
        f"This compares {between} by their hidden states, the vectors from which a model predicts "
        "its next token. Those of one chain, in order, make a path."
    )


def account(pair: Pair, name: str) -> Account:
    found = pair.differences[name]
    if not found.verdict.found:
        return Account(Strength.of(found.verdict))
    spec = "+" + value_spec(name, found.first)
    tried = [
        (pair.controls[key], *words)
        for key, words in CONTROLS.get(name, {}).items()
        if key in pair.controls and pair.controls[key].verdict.tested
    ]
    figures = listed([f"{x.value:{spec}} {where}" for x, where, *_ in tried] or [""])
    gap = f"the gap of {found.value:{spec}} is {figures}"
    kept = {cause for control, _, cause, _ in tried if _keeps(control, found)}
    if causes := [c for control, _, c, _ in tried if _removes(control, found) and c not in kept]:
        return Account(Strength.EXPLAINED, f"It is explained by {causes[0]}: {gap}.")
    settled = "".join(marks for _, _, cause, marks in tried if cause in kept)
    if others := [_CONFOUNDS.get(mark, FLAGS[mark]) for mark in found.marks if mark not in settled]:
        said = f"A confound is not ruled out: the two also differ in {listed(others)}."
    else:
        said = "No confound that was checked explains it."
    if causes := [c for control, _, c, _ in tried if _removes(control, found, _MUCH)]:
        return Account(Strength.FOUND, f"It is partly explained by {causes[0]}: {gap}.")
    return Account(Strength.FOUND, f"{gap[0].upper()}{gap[1:]}. {said}" if tried else said)


def _keeps(control: Difference, found: Difference) -> bool:
    return control.verdict.found and control.value / found.value >= _LITTLE


def _removes(control: Difference, found: Difference, below: float = _LITTLE) -> bool:
    """Few chains can miss any difference, so the control must also rule this one out."""
    share = control.value / found.value
    is_sure = control.verdict.ruled_out < abs(found.value) or control.verdict.found
    return share < below and is_sure


def main_pairs(study: Study) -> list[Pair]:
    """All of a few; of many, each model against the one before."""
    return study.pairs if len(study.pairs) <= 3 else drawn_pairs(study)


def table_of(study: Study, pair: Pair) -> str:
    return f"differences-{1 + [id(each) for each in study.pairs].index(id(pair))}"


def in_order(study: Study, names: Collection[str]) -> list[str]:
    """The user's own measures, then those that have controls, then the rest."""
    own = [name for each in study.conditions for name in each.geometry.user_measures]
    ranked = dict.fromkeys([*own, *_FIRST, *_OF_STARTS, *MEASURES, *names])
    return [name for name in ranked if name in names]


def findings(study: Study) -> list[Finding]:
    if not (pairs := main_pairs(study)):
        return [Finding(study.notes[0], Strength.TOO_LITTLE_DATA), *_beside(study), *_counts(study)]
    titles = {name: each.title for pair in pairs for name, each in pair.differences.items()}
    order = in_order(study, titles)
    verdicts = {x: [p.differences[x].verdict for p in pairs if x in p.differences] for x in order}
    differing = [name for name in order if any(each.found for each in verdicts[name])]
    found = [_on(name, study, pairs) for name in differing[:_MOST_DIFFERENCES]]
    evidence = table_of(study, pairs[0])

    def named(names: list[str]) -> str:
        said = [_inside(titles[name]) for name in names]
        return listed(said if len(said) <= 5 else [*said[:4], f"{len(said) - 4} more measures"])

    if more := differing[_MOST_DIFFERENCES:]:
        found.append(
            Finding(f"There are also differences in {named(more)}.", Strength.FOUND, evidence)
        )
    rest = [name for name in order if name not in differing]
    if alike := [name for name in rest if any(each.tested for each in verdicts[name])]:
        sentence = f"No difference was detected in {named(alike)}."
        found.append(Finding(sentence, Strength.NOT_DETECTED, evidence))
    if not differing and not alike:
        if any(each.outdated for each in verdicts[order[0]]):
            found.append(Finding(study.notes[0], Strength.UNTESTED, evidence))
        else:
            sentence = (
                f"With {counted(pairs[0].n, 'prompt')} a side, no difference could be tested."
            )
            found.append(Finding(sentence, Strength.TOO_LITTLE_DATA, evidence))
    found += _beside(study)
    return found + _counts(study)[: max(3 - len(found), 0)]


def _on(name: str, study: Study, pairs: list[Pair]) -> Finding:
    """A measure that differs in some pair. Of several pairs, one is told in full."""
    held = [pair for pair in pairs if name in pair.differences]
    accounts = [(p, account(p, name)) for p in held if p.differences[name].verdict.found]
    pair, told = max(accounts, key=lambda each: abs(each[0].differences[name].value))
    found, names = pair.differences[name], list(labels(study))
    spec = value_spec(name, found.first)
    change = (
        f"{found.verdict.brief()} in {names[pair.second]} than in {names[pair.first]}: "
        f"{found.second:{spec}} against {found.first:{spec}}. {told.sentence}"
    )
    if len(held) == 1:
        return Finding(f"{found.title} is {change}", told.strength, table_of(study, pair))
    ways = Counter(each.differences[name].verdict.brief() for each, _ in accounts)
    counts = listed(f"{way} in {count}" for way, count in ways.most_common())
    explained = sum(each.strength == Strength.EXPLAINED for _, each in accounts)
    sentence = (
        f"{found.title} is {counts} of {len(held)} pairs"
        f"{f', and a confound explains {explained}' * bool(explained)}. Most of all, it is {change}"
    )
    strength = Strength.EXPLAINED if explained == len(accounts) else Strength.FOUND
    return Finding(sentence, strength, table_of(study, pair))


def _inside(title: str) -> str:
    """As in mid-sentence. Only jaxgeom's own plain words lose their capital."""
    return title[0].lower() + title[1:] if title[1:2].islower() else title


def _beside(study: Study) -> list[Finding]:
    """On correctness and on learnability, where they were tested."""
    graded = [each.correctness.measures.values() for each in study.conditions if each.correctness]
    tested = [best.verdict for each in graded if (best := best_of(each)) and best.verdict.tested]
    found = []
    if tested:
        count = sum(each.found for each in tested)
        sentence = (
            f"At equal length, {'some' if count else 'no'} measure was seen to tell correct chains "
            f"from wrong ones in {f'{count} of ' * bool(count)}the "
            f"{counted(len(tested), 'condition')} with enough of both."
        )
        found.append(
            Finding(sentence, Strength.FOUND if count else Strength.NOT_DETECTED, "correctness")
        )
    if learnt := [x.verdict for x in study.learnability.correlations.values() if x.verdict.tested]:
        is_found = any(each.found for each in learnt)
        sentence = (
            "How well a chain's end can be predicted "
            f"{'goes' if is_found else 'was not seen to go'} "
            f"with its condition's geometry, over {len(study.learnability.conditions)} conditions."
        )
        strength = Strength.FOUND if is_found else Strength.NOT_DETECTED
        found.append(Finding(sentence, strength, "learnability-correlations"))
    return found


def _counts(study: Study) -> list[Finding]:
    chains = sum(each.chains for each in study.conditions)
    flags = dict.fromkeys(FLAGS[flag.mark] for pair in study.pairs for flag in pair.flags)
    said = (
        f"Besides the geometry, {listed(flags)}." if flags else "No confound was flagged.",
        f"There are {counted(chains, 'chain')} in all, and the first states are measured on "
        f"{counted(study.common_n, 'prompt')} of each condition.",
    )
    return [Finding(each, Strength.UNTESTED, "conditions") for each in said]
