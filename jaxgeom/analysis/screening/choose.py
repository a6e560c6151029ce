"""Choose among many scores on one half of the prompts, and test the choice on the other."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxgeom.analysis.screening.design import Design, normal_scores
from jaxgeom.analysis.screening.result import KINDS, Candidate, Choice, Screening
from jaxgeom.statistics.pairs import Pairs
from jaxgeom.statistics.permutations import sign_flip_test
from jaxgeom.statistics.verdict import decide_family

_COLUMNS = [
    *Candidate._fields,
    "chains",
    "chosen",
    "first_half",
    "second_half",
    "second_half_alone",
]


def screen_scores(design: Design, given: Mapping[Candidate, np.ndarray], graded: int) -> Screening:
    """Each candidate is [chains]; or [settings chains], of which the first half picks one."""
    first, second = design.pairs(design.is_first), design.pairs(~design.is_first)
    scores = {
        key: max(map(normal_scores, np.atleast_2d(each)), key=lambda x: first.balanced(x).mean())
        for key, each in given.items()
    }
    scores = {key: values for key, values in scores.items() if _is_usable(first.leads(values))}
    when_chosen = {key: float(first.balanced(values).mean()) for key, values in scores.items()}

    def merit(key: Candidate) -> float:
        """A measure may point either way, but a probe was trained to point up."""
        return when_chosen[key] - 0.5 if key.kind == "probe" else abs(when_chosen[key] - 0.5)

    tried = {kind: [key for key in scores if key.kind == kind] for kind in KINDS}
    best = {kind: max(keys, key=merit) for kind, keys in tried.items() if keys}
    choices = _tested({key: scores[key] for key in best.values()}, design, first, second)
    rows = [
        key._asdict()
        | {"chains": np.isfinite(values).sum(), "chosen": key in choices}
        | {"first_half": when_chosen[key], "second_half": second.balanced(values).mean()}
        | {"second_half_alone": second.won(values).mean()}
        for key, values in scores.items()
    ]
    return Screening(
        graded=graded,
        prompts=(int(first.members.max()) + 1, int(second.members.max()) + 1),
        chains=len(design.rows),
        controls={name: second.auroc(x, first.fit(x)) for name, x in design.controls.items()},
        baseline=second.auroc(design.terms, first.fit(design.terms)),
        choices={
            kind: Choice(key, len(tried[kind]), when_chosen[key], *choices[key])
            for kind, key in best.items()
        },
        table=pd.DataFrame(rows, columns=_COLUMNS).astype({"layer": "Int64"}),
    )


def _is_usable(leads: np.ndarray) -> bool:
    """A score that few pairs have, or differ in, would win the choice by its noise."""
    return bool(np.mean(np.abs(leads) > 0) >= 0.5)


def _tested(
    scores: Mapping[Candidate, np.ndarray], design: Design, first: Pairs, second: Pairs
) -> dict[Candidate, tuple]:
    """The fields of each one's `Choice`, from `alone` on."""
    baseline = second.won(design.terms, first.fit(design.terms))
    joined = {key: np.column_stack([design.terms, values]) for key, values in scores.items()}
    fits = {key: (terms, first.fit(terms)) for key, terms in joined.items()}
    relations = {key: second.balanced_test(values) for key, values in scores.items()}
    gains = {key: sign_flip_test(second.won(*fit) - baseline) for key, fit in fits.items()}
    beyond = decide_family("screening.beyond", relations)
    gain = decide_family("screening.gain", gains)
    alike = design.pairs(~design.is_first, with_form=True)
    form = decide_family("screening.form", {k: alike.balanced_test(x) for k, x in scores.items()})
    return {
        key: (second.auroc(values), beyond[key], second.auroc(*fits[key]), gain[key], form[key])
        for key, values in scores.items()
    }
