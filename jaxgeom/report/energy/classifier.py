"""The valid-chain classifier's held-out scores and its training curve."""

import math

from jaxgeom.analysis.energy.result import ClassifierResult
from jaxgeom.report.blocks import NARROW, Plot, Table, Text, new_figure
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.section import Section
from jaxgeom.report.wording import interval
from jaxgeom.statistics.reproduced import reproduces_nearly_all

_SCORES = {
    "classifier": "Fine-tuned classifier",
    "relevance": "Cosine relevance, untuned",
    "energy": "−H (published), untuned",
}
_ABOUT = (
    "BERT is fine-tuned to tell valid chains from invalid ones by its hidden state for their text. "
    "An AUROC is the chance that a valid chain scores higher than an invalid one."
)


def tables(result: ClassifierResult) -> list[Text | Table]:
    counts, options = result.counts, result.options
    return [
        Text(
            f"{options.model} was fine-tuned on {counts['train']:,} chains of {options.source}; "
            f"{counts['validation']:,} chose epoch {result.best_epoch} of {options.epochs}. "
            f"Unlabelled and left out: {counts['unlabelled']:,}. Cut to fit: {counts['cut']:,}.",
            detail=True,
        ),
        Table(
            f"On {counts['test']:,} chains of other questions ({counts['test_valid']:,} valid)",
            ("Score", "AUROC [95%]"),
            [(title, interval(result.auroc[name])) for name, title in _SCORES.items()],
            "auroc",
        ),
        Text(
            f"{_against_relevance(result)} The classifier's accuracy is {result.accuracy:.1%}; "
            f"always naming the larger class scores {result.majority_rate:.1%}.",
            detail=True,
        ),
        *(
            Text(
                f"{title}: undefined for {missing:,} test chain(s), which its AUROC leaves out.",
                caution=True,
            )
            for name, title in _SCORES.items()
            if (missing := result.auroc[name].excluded)
        ),
    ]


def _against_relevance(result: ClassifierResult) -> str:
    if math.isnan(result.gain_over_relevance.estimate):
        return "AUROCs need test chains of both kinds; label more chains, or try another seed."
    sentence = result.verdict.sentence("the classifier's AUROC", "that of relevance", ".3f")
    if _is_relevance(result):
        return f"Untuned relevance reproduces all or nearly all of the AUROC. {sentence}"
    return sentence


def _is_relevance(result: ClassifierResult) -> bool:
    tuned, relevance = (result.auroc[name].estimate for name in ("classifier", "relevance"))
    return tuned > 0.5 and reproduces_nearly_all(relevance, tuned, 0.5)


def findings(result: ClassifierResult) -> list[Finding]:
    counts, strength = result.counts, Strength.of(result.verdict, explained=_is_relevance(result))
    tuned, relevance = (result.auroc[name].estimate for name in ("classifier", "relevance"))
    first = (
        f"The classifier tells valid chains from invalid with an AUROC of {tuned:.3f}, against "
        f"{relevance:.3f} for the steps' plain closeness to the question, which needs no training."
    )
    if math.isnan(result.gain_over_relevance.estimate):
        first, strength = _against_relevance(result), Strength.TOO_LITTLE_DATA
    others = (
        f"It names the right class for {result.accuracy:.1%} of the test chains, against "
        f"{result.majority_rate:.1%} for always naming the larger class.",
        f"It was trained on {counts['train']:,} chains and tested on {counts['test']:,} of other "
        f"questions, of which {counts['test_valid']:,} are valid.",
    )
    return [
        Finding(first, strength, "auroc"),
        *(Finding(x, Strength.UNTESTED, "auroc") for x in others),
    ]


def plots(result: ClassifierResult) -> list[Plot]:
    figure = new_figure(NARROW, 2.8)
    axes = figure.subplots()
    epochs = range(1, len(result.train_loss) + 1)
    axes.plot(epochs, result.train_loss, "o-", label="training")
    axes.plot(epochs, result.validation_loss, "s-", label="validation")
    axes.set(xlabel="epoch", ylabel="cross-entropy")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
    caption = "Loss by epoch; the epoch with the lowest validation loss is kept."
    return [Plot("loss", caption, figure)]


SECTION = Section(
    ClassifierResult,
    "Valid-chain classifier",
    tables,
    plots,
    findings=findings,
    about=lambda _: _ABOUT,
)
