"""A steering direction beside random ones, and beside what it costs in fluency."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxgeom.analysis.geometry.table import MEANINGS
from jaxgeom.analysis.steering.result import COLUMNS, TESTED, Change, Steering
from jaxgeom.report.blocks import PALETTE, Blocks, Number, Plot, Table, Term, new_figure, shortened
from jaxgeom.report.dots import CONTROL_COLOUR
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.section import Section
from jaxgeom.report.wording import ends, interval, number, verdict_cell
from jaxgeom_models.precision import precision_name

_UNITS = {"length": " tokens", "fluency": " nats a token"}
_MEANINGS = MEANINGS | {"correct": "The share of right answers", "length": "A chain's tokens"}
_LONGEST_TEXT = 400


def about(result: Steering) -> str:
    return (
        f"While {Path(result.about.model).name} answered {result.prompts:,} prompts, "
        f"{result.direction.name} was added to its hidden states at layer {result.options.layer}. "
        "The strength is the multiple that was added. Any push changes the text, so the control is "
        f"{result.options.random} random directions of the same size."
    )


def findings(result: Steering) -> list[Finding]:
    found = [name for name in TESTED if result.verdicts[name].found]
    others = [name for name in ("correct", "length") if name not in found]
    effects = [_on_a_measure(result, name) for name in [*found, *others][: max(len(found), 2)]]
    fluency, groups = _on_fluency(result), _on_the_groups(result)
    if groups and groups[0].strength != Strength.FOUND:
        return [*groups, *effects, *fluency]
    return [*effects[:3], *fluency, *groups][:4]


def _on_the_groups(result: Steering) -> list[Finding]:
    if not (verdict := result.direction.groups) or not verdict.effect:
        return []
    sentence = (
        f"The two groups' mean states are {verdict.effect.estimate:.2f} times as far apart as "
        "those of shuffled groups"
    )
    sentence += "." if verdict.found else ", which may be chance, so the direction may be noise."
    return [Finding(sentence, Strength.of(verdict), "what-ran")]


def _on_a_measure(result: Steering, name: str) -> Finding:
    (title, spec), effect, verdict = TESTED[name], result.effects[name], result.verdicts[name]
    if not verdict.tested:
        sentence = f"The effect on {title.lower()} was not tested: {verdict.reason}."
    else:
        low, high = np.nanmin(effect.random_slopes), np.nanmax(effect.random_slopes)
        outcome = "It stands out." if verdict.found else "That may be chance."
        sentence = (
            f"Each unit of strength changes {title.lower()} by {effect.slope:+{spec}}"
            f"{_UNITS.get(name, '')}; random directions give {low:+{spec}} to {high:+{spec}}. "
            f"{outcome}"
        )
    return Finding(sentence, Strength.of(verdict), "effects")


def _on_fluency(result: Steering) -> list[Finding]:
    known = [each for each in result.effects["fluency"].changes if each.steered.n]
    if not known:
        return []
    worst = min(known, key=lambda change: change.steered.estimate)
    sentence = (
        f"Fluency is lowest at strength {worst.strength:+g}, where the text's log-probability "
        f"under the unedited model changes by {worst.steered.estimate:+.2f} a token, against "
        f"{np.nanmean(worst.random):+.2f} with random directions."
    )
    return [Finding(sentence, Strength.UNTESTED, "sweep")]


def tables(result: Steering) -> Blocks:
    return [_effects(result), _sweep(result), _what_ran(result), _example(result)]


def _effects(result: Steering) -> Table:
    rows = [
        (
            Term(title, _MEANINGS[name]),
            number(effect.plain, spec),
            number(effect.slope, f"+{spec}"),
            _span(effect.random_slopes, spec),
            interval(verdict.effect, f"+{spec}"),
            verdict_cell(verdict, spec),
        )
        for name, (title, spec) in TESTED.items()
        for effect, verdict in [(result.effects[name], result.verdicts[name])]
    ]
    caption = (
        "The change for each unit of strength, under the direction and under random ones. The "
        "excess is over their mean, and its interval allows for the number of measures"
    )
    columns = ("Measure", "Unsteered", "Direction", "Random", "Excess", "Verdict")
    return Table(caption, columns, rows, "effects")


def _sweep(result: Steering) -> Table:
    rows = [
        (
            title,
            number(change.strength, "+g"),
            interval(change.steered, f"+{spec}"),
            _span(change.random, spec),
        )
        for name, (title, spec) in COLUMNS.items()
        for change in result.effects[name].changes
        if change.steered.n
    ]
    caption = (
        "The change from the plain chain of the same prompt, with 95% intervals over prompts. "
        "Fluency is the text's log-probability a token under the unedited model; a loop raises it"
    )
    return Table(caption, ("", "Strength", "Direction", "Random"), rows, "sweep", detail=True)


def _span(values: list[float], spec: str) -> Number | None:
    if np.isnan(values).all():
        return None
    low, mean, high = (float(each(values)) for each in (np.nanmin, np.nanmean, np.nanmax))
    return Number(f"{low:+{spec}} to {high:+{spec}}", mean, least=low, most=high)


def _what_ran(result: Steering) -> Table:
    run, options, direction = result.about, result.options, result.direction
    norm = f"{np.linalg.norm(direction.vector):.3g}"
    if direction.state_norm:
        norm += f"; a chain's mean state has {direction.state_norm:.3g}"
    found_on = " and ".join(f"{n:,} chains with {name}" for name, n in direction.chains.items())
    rows = [
        ("Model", f"{run.model} ({precision_name(run.dtype, run.quantize)}, {run.revision[:10]})"),
        ("Task", f"{run.task_title}, from {run.data_source}"),
        ("Direction", f"found on {found_on}" if found_on else direction.name),
        ("Its norm", norm),
        ("Added to", f"layer {options.layer}, at {options.positions} positions"),
        ("Random directions", f"{options.random}" + ", from shuffled groups" * bool(found_on)),
        ("Prompts steered", f"{result.prompts:,}, to at most {options.max_new_tokens} tokens"),
    ]
    if direction.groups:
        rows.insert(3, ("Distance, over shuffled groups'", format(direction.groups.effect, ".2f")))
    if failed := int((result.table.stop_reason == "non_finite").sum()):
        rows.append(("Chains left out as non-finite", f"{failed:,}"))
    return Table("What ran", ("", ""), rows, "what-ran", detail=True)


def _example(result: Steering) -> Table:
    table = result.table
    chains = table[(table.example == table.example.min()) & (table.direction == 0)]
    rows = [
        (number(chain.strength, "+g"), shortened(chain.text, _LONGEST_TEXT))
        for chain in chains.sort_values("strength").itertuples()
    ]
    return Table("The first prompt's chains", ("Strength", "Text"), rows, "example", detail=True)


def plots(result: Steering) -> list[Plot]:
    shown = [n for n in (*TESTED, "fluency") if np.isfinite(result.effects[n].plain)]
    rows = -(-len(shown) // 2)
    if not rows:
        return []
    figure = new_figure(7, 2.2 * rows)
    for place, name in enumerate(shown, 1):
        axes, scale = figure.add_subplot(rows, 2, place), 100 if name == "correct" else 1
        _draw_sweep(axes, result.effects[name].changes, scale)
        unit = ", points" if name == "correct" else ""
        axes.set(title=COLUMNS[name].title, xlabel="Strength", ylabel=f"Change{unit}")
    caption = (
        "The paired change under the direction (blue, with 95% intervals over prompts) and under "
        "each random direction (grey)."
    )
    return [Plot("curves", caption, figure)]


def _draw_sweep(axes: Any, changes: list[Change], scale: float) -> None:
    strengths = np.array([0, *(each.strength for each in changes)])
    order = strengths.argsort()
    ours = np.array([(0, 0, 0), *(ends(each.steered, scale) for each in changes)])[order]
    random = scale * np.pad([each.random for each in changes], ((1, 0), (0, 0)))[order]
    axes.plot(strengths[order], random, color=CONTROL_COLOUR, alpha=0.3, linewidth=0.7)
    axes.fill_between(strengths[order], *ours[:, 1:].T, color=PALETTE[0], alpha=0.2, linewidth=0)
    axes.plot(strengths[order], ours[:, 0], "o-", color=PALETTE[0], markersize=4)


SECTION = Section(Steering, "Steering", tables, plots, findings=findings, about=about)
