"""When a chain's answer is settled, and what stopping early would save and cost."""

import numpy as np

from jaxgeom.analysis.forks.grid import Grid
from jaxgeom.analysis.forks.result import Exit, Exits, Trade
from jaxgeom.statistics.intervals import (
    Interval,
    OfWeights,
    mean_interval,
    ratios,
    weighted_interval,
)
from jaxgeom.statistics.rates import rate_difference
from jaxgeom.statistics.verdict import (
    FEWEST_PROMPTS,
    Evidence,
    Verdict,
    decide,
    not_applicable,
    too_little_data,
)

REASONING, EXIT = "forks.reasoning", "forks.exit"
WANTED_AGREEMENT = 0.95
THRESHOLDS = np.array([*np.arange(10) / 10, 0.95, 0.99, np.inf])  # the last never exits


def settled(grid: Grid) -> np.ndarray:
    """For each row, whether its answer and all later ones are the chain's final answer."""
    rows = np.arange(len(grid.chain))
    unsettled = np.where(_outcome(grid, "agrees") == 1, -1, rows)
    return rows > np.maximum.reduceat(unsettled, grid.first)[grid.chain]


def measure_exits(grid: Grid) -> Exits:
    """The rule's threshold is chosen on the other folds, by agreement and so without the gold."""
    agrees, correct = _outcome(grid, "agrees"), _outcome(grid, "correct")
    repeated = (grid["changed"] == 0) & grid.table["answer"].notna().to_numpy()
    exits = np.stack([grid.first_where(repeated & (grid["probability"] >= t)) for t in THRESHOLDS])
    chosen = np.empty(len(grid.first), int)
    for fold in np.unique(grid.folds):
        chosen[grid.folds == fold] = _lowest_safe(agrees[exits[:, grid.folds != fold]])
    by_rule = exits[chosen, np.arange(len(chosen))]
    by_budget = _same_saving(grid, by_rule)

    def described(rows: np.ndarray, first_forced: np.ndarray) -> Exit:
        """Answers are forced from row `first_forced` to the exit, but not after a whole chain."""
        running = np.append(0, grid["forced_tokens"].cumsum())
        spent = running[np.minimum(rows + 1, grid.last)] - running[first_forced]
        saved = grid.tokens - grid.kept[rows]
        return Exit(
            *(_share(each, grid) for each in (saved, saved - spent)),
            *(mean_interval(each[rows], grid.prompts) for each in (agrees, correct)),
        )

    in_hindsight = grid.first_where(settled(grid))
    return Exits(
        {
            "none": described(grid.first, grid.first),
            "hindsight": described(in_hindsight, in_hindsight),
            "rule": described(by_rule, grid.first),
            "budget": described(by_budget, by_budget),
            "whole": described(grid.last, grid.last),
        },
        float(THRESHOLDS[_lowest_safe(agrees[exits])]),
        [
            Trade(float(t), _saved(grid, rows), _mean(agrees[rows]), _mean(correct[rows]))
            for t, rows in zip(THRESHOLDS[:-1], exits, strict=False)
        ],
        _saved(grid, grid.first_where(grid["stated"] == 1)),
        _judge(REASONING, correct[grid.last], correct[grid.first], grid.prompts),
        _judge(EXIT, correct[by_rule], correct[grid.last], grid.prompts),
    )


def _outcome(grid: Grid, column: str) -> np.ndarray:
    """What stopping at each row gives. A chain that runs to its end gives its own answer."""
    values, answered = grid[column].copy(), grid.table["final_answer"].notna().to_numpy()
    if column == "correct":
        values[grid.last] = grid["final_correct"][grid.last]
        return values
    values[grid.last] = 1
    return np.where(answered, values, np.nan)


def _lowest_safe(agreement: np.ndarray) -> int:
    """Of [thresholds chains], the first from which all higher thresholds agree often enough."""
    safe = [_mean(row) >= WANTED_AGREEMENT for row in agreement[:-1]]
    return max((place + 1 for place, each in enumerate(safe) if not each), default=0)


def _same_saving(grid: Grid, rows: np.ndarray) -> np.ndarray:
    """Exits at the first fork past one count of tokens, which save most nearly what `rows` do."""
    wanted, low, high = grid.kept[rows].sum(), 0, int(grid.tokens.max())
    while high - low > 1:
        middle = (low + high) // 2
        short = grid.kept[grid.first_where(grid.kept >= middle)].sum() < wanted
        low, high = (middle, high) if short else (low, middle)
    either = (grid.first_where(grid.kept >= budget) for budget in (high, low))
    return min(either, key=lambda each: abs(grid.kept[each].sum() - wanted))


def _judge(question: str, hits: np.ndarray, baseline: np.ndarray, prompts: np.ndarray) -> Verdict:
    if not (graded := np.isfinite(hits - baseline)).any():
        return not_applicable(question, "the chains have no gold answers")
    if len(np.unique(prompts[graded])) < FEWEST_PROMPTS:
        return too_little_data(question, f"it needs {FEWEST_PROMPTS} prompts with a gold answer")
    return decide(question, Evidence(rate_difference(hits, baseline, prompts), limits=(-1, 1)))


def _share(counts: np.ndarray, grid: Grid) -> Interval:
    def of_all_tokens(part: np.ndarray, whole: np.ndarray) -> OfWeights:
        return lambda weights: ratios(weights @ part, weights @ whole)

    columns = counts.astype(float), grid.tokens.astype(float)
    return weighted_interval(of_all_tokens, *columns, groups=grid.prompts)


def _saved(grid: Grid, rows: np.ndarray) -> float:
    return float(1 - grid.kept[rows].sum() / max(grid.tokens.sum(), 1))


def _mean(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) else np.nan
