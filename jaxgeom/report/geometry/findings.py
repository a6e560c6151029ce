"""The geometry's controls, as plain sentences."""

from typing import NamedTuple

from jaxgeom.analysis.geometry.result import Control, Geometry
from jaxgeom.analysis.geometry.table import MEANINGS
from jaxgeom.report.findings import Finding, Strength, tested_first

ABOUT = (
    "The measures are of hidden states, the vectors from which a model predicts its next token. "
    "Those of one chain, in order, make a path."
)


class Words(NamedTuple):
    """How a measure stands to its control.

    Attributes:
      against: what the control is, to follow its value.
      question: what the test asks, to follow "whether".
    """

    measure: str
    called: str
    against: str
    question: str
    higher: str
    lower: str
    explained: str


WORDS = {
    "coherence_shuffled": Words(
        "coherence",
        "coherence",
        "with each chain's states shuffled",
        "the order of the states matters",
        "A chain's path is smoother than its states in random order",
        "A chain's path turns back more than its states in random order",
        "The order of the states hardly changes how their path turns",
    ),
    "alignment_random_pairs": Words(
        "alignment",
        "alignment",
        "with starts and ends paired at random",
        "a chain's direction depends on its own start",
        "The chains move more alike than their starts and ends alone would make them",
        "The chains move less alike than their starts and ends alone would make them",
        "How alike the chains move owes next to nothing to which start led to which end",
    ),
    "d_mle_gaussian": Words(
        "d_mle",
        "their intrinsic dimension",
        "for a Gaussian cloud of the same spread",
        "the first states lie in few dimensions",
        "The first states vary in more directions than their spread suggests",
        "The first states vary in fewer directions than their spread suggests",
        "The first states' spread alone accounts for their dimension",
    ),
    "silhouette_gaussian": Words(
        "silhouette",
        "their silhouette",
        "for a Gaussian cloud of the same spread",
        "the first states form clusters",
        "The first states are more clustered than one cloud would be",
        "The first states are less clustered than one cloud would be",
        "The first states are about as clustered as one cloud would be",
    ),
}
_GROUPS = {
    "alignment_stop_reason": (
        "Alignment",
        "among finished chains",
        "among cut ones, when each group is set against its own mean direction",
    ),
    "coherence_loops": ("Coherence", "in chains that end in a loop", "in the others"),
}


def strength(control: Control) -> Strength:
    return Strength.of(control.verdict, explained=bool(control.lead))


def spec_of(measure: str) -> str:
    """One format for a measure's value wherever it stands."""
    is_count = "d95" in measure or measure == "clusters"
    return {"d_mle": ".1f", "gl_ratio": ".2f"}.get(measure, ".4g" if is_count else ".3f")


def findings(result: Geometry) -> list[Finding]:
    found = [_against(name, words, result) for name, words in WORDS.items()]
    if (halved := result.controls.get("d95_sample_size")) and halved.verdict.direction > 0:
        sentence = (
            "Global d95, the number of directions that the first states fill, still grows with "
            f"the data: it is {halved.value:.0f}, and {halved.control:.0f} on half of the prompts."
        )
        found.append(Finding(sentence, Strength.FOUND, "d95"))
    for name, (measure, these, those) in _GROUPS.items():
        if (control := result.controls.get(name)) and control.verdict.found:
            sentence = (
                f"{measure} depends on how a chain ends: it is {control.value:.3f} {these}, and "
                f"{control.control:.3f} {those}."
            )
            found.append(Finding(sentence, Strength.FOUND, "controls"))
    if not result.controls:
        found.insert(
            0, Finding("The controls were not run, so nothing was tested.", Strength.UNTESTED)
        )
    elif any(each.verdict.outdated for each in result.controls.values()):
        said = (
            "These results have no verdicts, as an earlier version saved them; run `jaxgeom "
            "analyze` again."
        )
        found.insert(0, Finding(said, Strength.UNTESTED))
    return tested_first(found)


def _against(name: str, words: Words, result: Geometry) -> Finding:
    measure, control = result.measures[words.measure], result.controls.get(name)
    spec = spec_of(words.measure)
    if measure.reason:
        title = result.title(words.measure, summary=False)
        sentence = f"{title} is not measurable: {measure.reason}."
        return Finding(sentence, Strength.TOO_LITTLE_DATA, "measures")
    if not (control and control.verdict.tested):
        title = result.title(words.measure, summary=False)
        value = f"{title} is {measure.value:{spec}}"
        if control and not control.verdict.outdated:
            sentence = (
                f"{value}. Whether {words.question} was not tested: {control.verdict.reason}."
            )
            return Finding(sentence, strength(control), "measures")
        meaning = MEANINGS[words.measure]
        sentence = f"{value}. It measures {meaning[0].lower()}{meaning[1:]}."
        return Finding(sentence, Strength.UNTESTED, "measures")
    opening = {
        Strength.FOUND: words.higher if control.verdict.direction > 0 else words.lower,
        Strength.EXPLAINED: words.explained,
    }.get(strength(control), f"There is no clear sign that {words.question}")
    sample = " on a sample of them" * is_of_a_sample(control, measure.value)
    figures = f"{control.value:{spec}}{sample}, against {control.control:{spec}} {words.against}"
    return Finding(f"{opening}: {words.called} is {figures}.", strength(control), "measures")


def is_of_a_sample(control: Control, value: float) -> bool:
    """Some controls of a large run are tried on a part of it, which has a value of its own."""
    return abs(control.value - value) > 1e-3 * abs(value) + 1e-4
