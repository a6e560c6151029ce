"""The valid-chain classifier's held-out scores and its training curve."""

import math

from jaxgeom.analysis.energy.result import ClassifierResult
from jaxgeom.report.blocks import Plot, Table, Text, new_figure
from jaxgeom.report.section import Section
from jaxgeom.report.wording import interval
from jaxgeom.statistics.reproduced import reproduces_nearly_all

_SCORES = {
    "classifier": "Fine-tuned classifier",
    "relevance": "Cosine relevance, untuned",
    "energy": "−H (published), untuned",
}


def tables(result: ClassifierResult) -> list[Text | Table]:
    counts, options = result.counts, result.options
    return [
        Text(
            f"{options.model} was fine-tuned on {counts['train']:,} chains of {options.source}; "
            f"{counts['validation']:,} chose epoch {result.best_epoch} of {options.epochs}. "
            f"Unlabelled and left out: {counts['unlabelled']:,}. Cut to fit: {counts['cut']:,}."
        ),
        Table(
            f"On {counts['test']:,} chains of other questions ({counts['test_valid']:,} valid)",
            ("Score", "AUROC [95%]"),
            [(title, interval(result.auroc[name])) for name, title in _SCORES.items()],
            "auroc",
        ),
        Text(
            f"{_against_relevance(result)} The classifier's accuracy is {result.accuracy:.1%}; "
            f"always naming the larger class scores {result.majority_rate:.1%}."
        ),
        *(
            Text(f"{title}: undefined for {missing:,} test chain(s), which its AUROC leaves out.")
            for name, title in _SCORES.items()
            if (missing := result.auroc[name].excluded)
        ),
    ]


def _against_relevance(result: ClassifierResult) -> str:
    if math.isnan(result.gain_over_relevance.estimate):
        return "AUROCs need test chains of both kinds; label more chains, or try another seed."
    sentence = result.verdict.sentence("the classifier's AUROC", "that of relevance", ".3f")
    tuned, relevance = (result.auroc[name].estimate for name in ("classifier", "relevance"))
    if tuned > 0.5 and reproduces_nearly_all(relevance, tuned, 0.5):
        return f"Untuned relevance reproduces all or nearly all of the AUROC. {sentence}"
    return sentence


def plots(result: ClassifierResult) -> list[Plot]:
    figure = new_figure(4.5, 2.8)
    axes = figure.subplots()
    epochs = range(1, len(result.train_loss) + 1)
    axes.plot(epochs, result.train_loss, "o-", label="training")
    axes.plot(epochs, result.validation_loss, "s-", label="validation")
    axes.set(xlabel="epoch", ylabel="cross-entropy")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
    caption = "Loss by epoch; the epoch with the lowest validation loss is kept."
    return [Plot("loss", caption, figure)]


SECTION = Section(ClassifierResult, "Valid-chain classifier", tables, plots)
