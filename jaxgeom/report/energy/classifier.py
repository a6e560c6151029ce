"""The valid-chain classifier's held-out scores and its training curve."""

from pathlib import Path

from jaxgeom.errors import option
from jaxgeom.report.blocks import Plot, Table, Text, new_figure
from jaxgeom.report.section import Folder, Section
from jaxgeom.report.wording import Saved, interval
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import Verdict
from jaxgeom.store.results import read_result

_SCORES = {
    "classifier": "Fine-tuned classifier",
    "relevance": "Cosine relevance, untuned",
    "energy": "−H (published), untuned",
}


def tables(folder: Path) -> list[Text | Table]:
    result = read_result(folder, "classifier")
    counts, options = result["counts"], result["options"]
    return [
        Text(
            f"{options['model']} was fine-tuned on {counts['train']:,} chains of "
            f"{options['source']}; {counts['validation']:,} chose epoch {result['best_epoch']} of "
            f"{options['epochs']}. Unlabelled and left out: {counts['unlabelled']:,}. "
            f"Cut to fit: {counts['cut']:,}."
        ),
        Table(
            f"On {counts['test']:,} chains of other questions ({counts['test_valid']:,} valid)",
            ("Score", "AUROC [95%]"),
            [(title, interval(result["auroc"][name])) for name, title in _SCORES.items()],
            "auroc",
        ),
        Text(
            f"{_against_relevance(result)} The classifier's accuracy is "
            f"{result['accuracy']:.1%}; always naming the larger class scores "
            f"{result['majority_rate']:.1%}."
        ),
        *(
            Text(f"{title}: undefined for {missing:,} test chain(s), which its AUROC leaves out.")
            for name, title in _SCORES.items()
            if (missing := result["auroc"][name]["excluded"])
        ),
    ]


def _against_relevance(result: Saved) -> str:
    if result["gain_over_relevance"]["estimate"] is None:
        return (
            "AUROCs need test chains of both kinds; label more chains, or try another "
            f"{option('seed')}."
        )
    verdict = Verdict.read(result.get("verdict"))
    sentence = verdict.sentence("the classifier's AUROC", "that of relevance", ".3f")
    tuned, relevance = (result["auroc"][name]["estimate"] for name in ("classifier", "relevance"))
    if tuned > 0.5 and reproduces_nearly_all(relevance, tuned, 0.5):
        return f"Untuned relevance reproduces all or nearly all of the AUROC. {sentence}"
    return sentence


def plots(folder: Path) -> list[Plot]:
    result = read_result(folder, "classifier")
    figure = new_figure(4.5, 2.8)
    axes = figure.subplots()
    epochs = range(1, len(result["train_loss"]) + 1)
    axes.plot(epochs, result["train_loss"], "o-", label="training")
    axes.plot(epochs, result["validation_loss"], "s-", label="validation")
    axes.set(xlabel="epoch", ylabel="cross-entropy")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
    return [
        Plot("loss", "Loss by epoch; the epoch with the lowest validation loss is kept.", figure)
    ]


SECTION: Section = Section(Folder, "Valid-chain classifier", tables, plots)
