"""The verdicts on forks and the lens, from drawn answers and states in place of a model's."""

from functools import partial

import numpy as np
import pandas as pd

from jaxgeom.analysis.forks.exits import EXIT, REASONING, measure_exits
from jaxgeom.analysis.forks.grid import Grid
from jaxgeom.analysis.forks.marks import GEOMETRY, measure_marks
from jaxgeom.analysis.forks.reading import READING, held_out_tokens, measure_reading
from jaxgeom.analysis.forks.resampling import STEP, judge_steps
from jaxgeom.analysis.lens.leads import LEAD, Seen, judge_leads
from tests.calibration.labelled import Design
from tests.calibration.suite import Case

FIRST_DIGITS = np.log10(1 + 1 / np.arange(1, 10))


def _forks(design, rng):
    """Chains of 2 to 12 steps, and each row's chain and share of the way."""
    counts = rng.integers(3, 14, design.chains)
    chain = np.repeat(np.arange(design.chains), counts)
    step = np.concatenate([np.arange(count) for count in counts])
    kept = pd.Series(rng.integers(3, 40, len(step)) * (step > 0)).groupby(chain).cumsum()
    table = pd.DataFrame({"step": step, "kept": kept, "prompt_hash": design.groups[chain]})
    return table, chain, step / (counts - 1)[chain]


def _answers(design, rng):
    """One of nine for each chain, as unequally common as first digits, and alike in a prompt."""
    ranks = design.values(rng).argsort().argsort()
    return np.searchsorted(FIRST_DIGITS.cumsum(), (ranks + 0.5) / design.chains)


def _exits(design, rng, gain=0.0):
    """The answer is redrawn at some steps. With a `gain`, a chain's last step can put it right."""
    table, chain, share = _forks(design, rng)
    changed = (rng.random(len(table)) < 0.12) | (share == 0)
    luck = rng.normal(size=changed.sum())[changed.cumsum() - 1] + design.values(rng)[chain]
    correct = luck > (1.8 if design.positives < design.chains / 4 else 0)
    answer, last = changed.cumsum(), np.flatnonzero(share == 1)
    # The rule looks only at agreement, so this is planted in the grades alone.
    correct[last] |= rng.random(design.chains) < gain
    table = table.assign(
        answer=answer,
        final_answer=answer[last][chain],
        agrees=answer == answer[last][chain],
        correct=correct,
        final_correct=correct[last][chain],
        changed=changed,
        probability=rng.random(len(table)) ** np.where(answer == answer[last][chain], 0.2, 2),
        forced_tokens=8,
        stated=share == 1,
    )
    found = measure_exits(Grid(table))
    return found.reasoning, found.rule


def _draws(rng, forks, samples, turn=0.0):
    """Each fork's answers from one distribution; after the first, a share `turn` is a new one."""
    chances = rng.dirichlet(np.full(rng.integers(2, 12), 0.7))
    outcomes = rng.choice(len(chances), (forks, samples), p=chances)
    outcomes[1:][rng.random((forks - 1, samples)) < turn] = -1
    return outcomes


def _steps(forks, samples, rng, turn=0.0):
    return [verdict for *_, verdict in judge_steps(_draws(rng, forks, samples, turn))]


def _marks(design, rng, effect=0.0):
    """Changes and measures both follow the step's position and size, and are alike in a chain."""
    table, chain, share = _forks(design, rng)
    size, first = table["kept"].diff().clip(lower=1).fillna(1), table["step"] == 1

    def drawn(by_position, by_size):
        own = rng.normal(size=len(table)) + 0.5 * design.values(rng)[chain]
        return np.where(share > 0, own + by_position + by_size * size**-0.5, np.nan)

    length = drawn(2 * first - share, 4)
    bar = 1.5 if design.positives < design.chains / 4 else 0
    cause = drawn(1 - 2 * share**2, -3) + effect * length
    table = table.assign(step_length=length, turning=drawn(share, 2), energy=drawn(-2 * share, 0))
    table["changed"] = np.where(share > 0, cause > bar, np.nan)
    return [mark.verdict for mark in measure_marks(Grid(table))]


def _reading(design, rng, signal=0.0):
    """States are alike within a chain and a prompt. The other two readers guess by frequency."""
    table, chain, share = _forks(design, rng)
    answers = _answers(design, rng)
    points = design.points(rng)
    states = (points + signal * np.eye(9, points.shape[1])[answers])[chain]
    states = states + 0.5 * states.std(0) * rng.normal(size=states.shape)
    table = table.assign(final_token=answers[chain], stated=share == 1)
    table["answer_token"] = _answers(design, rng)[chain]
    table["operator_token"] = rng.choice(9, len(table), p=FIRST_DIGITS)
    table["probe_token"], table["majority_token"] = held_out_tokens(Grid(table), states)
    return [each.verdict for each in measure_reading(Grid(table)).values()]


def _lens(design, rng, signal=0.0):
    """Common answers lead more often in every chain, and each chain has its own favourites."""
    answers, tastes, chains = _answers(design, rng), design.values(rng, 9), []
    for answer, taste, prompt in zip(answers, tastes, design.groups, strict=True):
        rows = rng.integers(1, 12)
        logits = np.log(FIRST_DIGITS) + taste + rng.normal(size=(rows, 6, 9))
        logits[..., answer] += signal
        chains.append(Seen(answer, prompt, logits.argmax(2), np.arange(rows), rows))
    return judge_leads(chains, 9)[1].values()


SETTINGS = [Design(24, 12), Design(128, 13), Design(128, 32, 8)]
WITH_STATES = [
    Design(24, 12, states="isotropic"),
    Design(128, 13, states="anisotropic"),
    Design(128, 32, 8, "isotropic"),
    Design(128, 13, states="real"),
]
PLANTED = Design(128, 64, states="isotropic")


def _size(design):
    several = f", {design.per_prompt} a prompt" * (design.per_prompt > 1)
    return f"{design.chains} chains{several}" + f", {design.states}" * bool(design.states)


CASES = [
    *(Case(f"exits; {x}", partial(_exits, x), (REASONING, EXIT)) for x in SETTINGS),
    *(
        Case(f"{forks} forks, {samples} samples", partial(_steps, forks, samples), (STEP,))
        for forks, samples in [(2, 32), (9, 8), (21, 16)]
    ),
    *(Case(f"only position counts; {x}", partial(_marks, x), (GEOMETRY,)) for x in SETTINGS),
    *(
        Case(f"readers; {_size(x)}", partial(_reading, x), (READING,), real=x.states == "real")
        for x in WITH_STATES
    ),
    *(Case(f"lens; {_size(x)}", partial(_lens, x), (LEAD,)) for x in SETTINGS),
    Case(
        "the last step puts 80% of the wrong answers right; 128 chains",
        partial(_exits, PLANTED, gain=0.8),
        planted={REASONING: +1, EXIT: -1},
    ),
    Case(
        "one of 8 steps turns 90% of 16 samples",
        partial(_steps, 9, 16, turn=0.9),
        planted={STEP: +1},
    ),
    Case(
        "longer steps change the answer; 128 chains",
        partial(_marks, PLANTED, effect=0.3),
        planted={GEOMETRY: +1},
    ),
    Case(
        "each answer has a direction of 3 SD; 128 chains",
        partial(_reading, PLANTED, signal=3.0),
        planted={READING: +1},
    ),
    Case(
        "the answer's logit is higher by 1; 128 chains",
        partial(_lens, PLANTED, signal=1.0),
        planted={LEAD: +1},
    ),
]
