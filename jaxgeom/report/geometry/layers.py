"""The per-layer profiles in the terminal and on the page."""

import numpy as np

from jaxgeom.analysis.geometry.result import LayerProfile, Layers
from jaxgeom.report.blocks import Plot, Table, Text, new_figure
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.section import Section
from jaxgeom.report.wording import ends
from jaxgeom.statistics.intervals import Interval

_PANELS = {
    "Dimension of mean states": {
        "d_mle": "d_mle",
        "d_mle_shuffled": "d_mle, shuffled",
        "d95": "d95",
    },
    "Turning angle (radians)": {"turning": "Turning", "turning_shuffled": "Turning, shuffled"},
    "Change from the layer before": {"move": "Move", "turn": "Turn"},
}


def tables(result: Layers) -> list[Text | Table]:
    columns = {key: title for panel in _PANELS.values() for key, title in panel.items()}
    rows = [[each.layer, *(_ends(each, key)[0] for key in columns)] for each in result.profiles]
    caption = (
        f"{result.chains:,} chains on {result.prompts:,} prompts; "
        f"{result.excluded:,} non-finite chains left out"
    )
    blocks: list[Text | Table] = [
        Table(caption, ("Layer", *columns.values()), rows, "profiles", detail=True),
        Text(
            "Layer 0 is the embedding, and the model's last is after the final norm. The controls "
            "shuffle each coordinate over the chains (d_mle) and a chain's states in time "
            "(turning). Move and turn are relative to those from the first layer shown to the "
            "last. Dimensions need more than ten prompts. The Chain-of-Embedding scores, CoE-R and "
            "CoE-C, are tested in the section on correctness, if the chains have grades."
        ),
    ]
    if not result.per_token:
        blocks.append(Text("Turning is not measurable: this run pooled its layers over tokens."))
    return blocks


def plots(result: Layers) -> list[Plot]:
    profiles, layers = result.profiles, [profile.layer for profile in result.profiles]
    measured = {
        title: lines
        for title, lines in _PANELS.items()
        if any(np.isfinite(_ends(profile, key)[0]) for profile in profiles for key in lines)
    }
    if not measured:
        return []
    figure = new_figure(3.4 * len(measured), 3.2)
    grid = figure.subplots(1, len(measured), squeeze=False)[0]
    for axes, (title, lines) in zip(grid, measured.items(), strict=True):
        for key, label in lines.items():
            estimate, low, high = np.transpose([_ends(p, key) for p in profiles])
            style = ".--" if key.endswith("shuffled") else ".-"
            (line,) = axes.plot(layers, estimate, style, label=label)
            axes.fill_between(layers, low, high, color=line.get_color(), alpha=0.25, linewidth=0)
        axes.set(title=title, xlabel="Layer")
        axes.locator_params(axis="x", integer=True)
        if "move" in lines:  # the last layers move tens of times as far as the others
            axes.set_yscale("symlog", linthresh=0.1, linscale=0.3)
            axes.yaxis.set_major_formatter("{x:g}")
            axes.set_ylim(0, None)
        axes.legend()
    caption = "Profiles over depth. Bands are 95% intervals; dashed lines are controls."
    return [Plot("profiles", caption, figure)]


def _ends(profile: LayerProfile, name: str) -> tuple[float, float, float]:
    """Dimensions have no interval."""
    value = getattr(profile, name)
    return ends(value) if isinstance(value, Interval) else (value, np.nan, np.nan)


def findings(result: Layers) -> list[Finding]:
    known = [each for each in result.profiles if np.isfinite(each.d_mle - each.d_mle_shuffled)]
    if len(known) < 2:
        return []
    least, most = (pick(known, key=lambda each: each.d_mle) for pick in (min, max))
    sentence = (
        f"The chains' mean states have their lowest intrinsic dimension at layer {least.layer} "
        f"({least.d_mle:.1f}, against {least.d_mle_shuffled:.1f} shuffled) and their highest at "
        f"layer {most.layer} ({most.d_mle:.1f}, against {most.d_mle_shuffled:.1f})."
    )
    return [Finding(sentence, Strength.UNTESTED, "profiles")]


_ABOUT = (
    "The hidden states at each stored layer: how many dimensions they fill, how sharply a chain "
    "turns from step to step, and how far each layer moves and turns them."
)
SECTION = Section(Layers, "Layers", tables, plots, findings=findings, about=lambda _: _ABOUT)
