"""What the energy stage found: what it reproduced of the paper, and what the controls say."""

from typing import NamedTuple

from jaxgeom.analysis.energy.result import EnergyResult, PublishedValue, SoundProtocol
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.wording import counted, listed
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import NO_VERDICT


class Topic(NamedTuple):
    """Some of the paper's values, and why they differ from ours on its own chains and encoder."""

    title: str
    values: list[PublishedValue]
    why: str

    @property
    def met(self) -> int:
        return sum(each.reproduced for each in self.values)


_OTHER_DATA = (
    "This run is not known to use the paper's setup: all of eOBQA, bert-base-uncased and the "
    "default options."
)
# By a word in a value's place or name. The first that fits is its topic.
_TOPICS = (
    ("Table 1", "the energy's t-test", ""),
    ("Figure 20", "the mean entropy and free energy", ""),
    ("Table 4", "the classifiers' scores", ""),
    ("Table 5", "the classifiers' scores", ""),
    ("Logistic", "the classifiers' scores", ""),
    ("of magnitude", "the test of step length", ""),
    (
        "Table 3",
        "the tests of angle",
        "Nine chains have the same fact twice, and so no direction. They are left out here; "
        "counting their angle as 0 gives the paper's values.",
    ),
    (
        "Section 5.1",
        "action and angle range",
        "The paper's own free energy of 4.02, which is reproduced, allows a mean action of only "
        "about 2.4. Its 230 to 253 must come from other coordinates, which we could not find.",
    ),
    (
        "of length",
        "the test of path length",
        "A chain of two facts has one move, so its length is its step length, whose t is "
        "reproduced. The paper's length must be another quantity, which we could not find.",
    ),
    (
        "Table 2",
        "the tests of principal components",
        "The components that reproduce its step lengths and entropy do not give these values. "
        "The cause is not known.",
    ),
)


def about(result: EnergyResult) -> str:
    states = "the model's own hidden state" if result.view else "BERT's hidden state for its text"
    if not (result.view or result.options.model):
        states = "the vector that was given for it"
    return (
        f"Each step of a chain is measured as {states}. A chain's energy H sets how far it moves "
        "from step to step against how close it stays to its goal; valid chains are said to have "
        "less."
    )


def topics(result: EnergyResult) -> list[Topic]:
    found: dict[str, Topic] = {}
    for value in result.published:
        title, why = next(t[1:] for t in _TOPICS if t[0] in f"{value.where} {value.quantity}")
        found.setdefault(title, Topic(title, [], why)).values.append(value)
    every = list(found.values())
    # The reasons were worked out on a run that meets all the values which have none.
    if not result.as_published or any(x.met < len(x.values) and not x.why for x in every):
        every = [each._replace(why=_OTHER_DATA) for each in every]
    return sorted(every, key=lambda each: each.met < len(each.values))


def findings(result: EnergyResult) -> list[Finding]:
    if result.paper and result.sound:
        found = [*_reproduced(result), *_validity(result, result.sound), *_conservation(result)]
        rule = result.paper.classification
        sentence = (
            f"The paper's two classifiers are right on {result.paper.logistic_accuracy:.1%} and "
            f"{rule.accuracy:.1%} of the chains; always naming the larger class gives "
            f"{result.sound.majority_rate:.1%} and {rule.majority_rate:.1%} on the same rows."
        )
        is_trivial = reproduces_nearly_all(
            result.sound.majority_rate, result.paper.logistic_accuracy
        )
        is_trivial &= reproduces_nearly_all(rule.majority_rate, rule.accuracy)
        strength = Strength.EXPLAINED if is_trivial else Strength.UNTESTED
        return [*found, Finding(sentence, strength, "action-rule")]
    counts, mean = result.counts, result.means[result.energy_column].estimate
    untested = (
        f"No test of valid against invalid was run: {counts['valid']:,} measured chains are valid "
        f"and {counts['invalid']:,} invalid, and the tests need two of each."
    )
    measured = f"{counts['measured']:,} of {counted(counts['chains'], 'chain')} could be measured"
    measured += f", and their mean energy is {mean:.4g}." if mean == mean else "."
    return [
        *_conservation(result),
        Finding(untested, Strength.TOO_LITTLE_DATA, "what-ran"),
        Finding(measured, Strength.UNTESTED, "means"),
    ]


def _reproduced(result: EnergyResult) -> list[Finding]:
    if not (every := topics(result)):
        return []
    met, total = sum(each.met for each in every), len(result.published)
    whole = [each.title for each in every if each.met == len(each.values)]
    sentence = f"{met} of the Hamiltonian paper's {total} published values are reproduced"
    sentence += f", among them {listed(whole[:3])}." if whole else "."
    found = [Finding(sentence, Strength.FOUND if met else Strength.NOT_DETECTED, "reproduction")]
    if met < total:
        why = (
            "its tests of angle count nine chains that have no direction, and its actions, path "
            "lengths and component tests do not follow from the coordinates of its other results."
            if every[0].why != _OTHER_DATA
            else _OTHER_DATA[0].lower() + _OTHER_DATA[1:]
        )
        sentence = f"The other {total - met} are not: {why}"
        found.append(Finding(sentence, Strength.NOT_DETECTED, "reproduction"))
    return found


def _validity(result: EnergyResult, sound: SoundProtocol) -> list[Finding]:
    energy, relevance = (sound.auroc[x].estimate for x in (result.energy_column, "relevance"))
    chance = sound.verdicts.get("chance", NO_VERDICT)
    strength = Strength.of(chance, explained=is_relevance(result, sound))
    kind = "Low" if energy > 0.5 else "High"
    opening = {
        Strength.FOUND: f"{kind} energy marks valid chains",
        Strength.EXPLAINED: (
            f"{kind} energy marks valid chains, but plain closeness to the goal does that as well"
        ),
        Strength.NOT_DETECTED: "There is no clear sign that low energy marks valid chains",
    }.get(strength, "Low energy was not tested as a mark of valid chains")
    sentence = (
        f"{opening}: the AUROC is {energy:.3f}, against {relevance:.3f} for closeness and 0.5 by "
        "chance."
    )
    found = [Finding(sentence, strength, "claims")]
    if (held_out := sound.cross_validation) and held_out.verdict.tested:
        both, alone = (
            held_out.models[x].auroc.estimate for x in ("relevance and energy", "relevance")
        )
        opening = "Energy adds" if held_out.verdict.direction > 0 else "Energy was not seen to add"
        sentence = (
            f"{opening} to what closeness tells: on held-out questions the AUROC is {both:.3f} "
            f"with it and {alone:.3f} without."
        )
        found.append(Finding(sentence, Strength.of(held_out.verdict), "claims"))
    return found


def is_relevance(result: EnergyResult, sound: SoundProtocol) -> bool:
    """Whether plain relevance reproduces what energy was found to tell."""
    energy, relevance = (sound.auroc[x].estimate for x in (result.energy_column, "relevance"))
    is_found = sound.verdicts.get("chance", NO_VERDICT).found
    return is_found and reproduces_nearly_all(relevance, energy, 0.5)


def _conservation(result: EnergyResult) -> list[Finding]:
    if not (action := result.conservation.get("action")):
        return [Finding("Conservation needs two chains or more.", Strength.TOO_LITTLE_DATA)]
    explained = reproduces_nearly_all(action.within, action.across, or_more=False)
    opening = "The action (half a step's squared distance from the centre) "
    if action.verdict.direction < 0 and not explained:
        opening += "is steadier than chance, though a conserved one would not change at all"
    else:
        opening += "was not seen to be conserved"
    sentence = (
        f"{opening}: it changes by {action.within:.3g} from a chain's first step to its last, "
        f"against {action.across:.3g} to another chain's."
    )
    return [Finding(sentence, Strength.of(action.verdict, explained=explained), "conservation")]
