"""What can be read of a chain's final answer from its state at a fork, without decoding."""

import numpy as np

from jaxgeom.analysis.forks.grid import Grid
from jaxgeom.analysis.forks.result import Reading
from jaxgeom.statistics.intervals import mean_interval
from jaxgeom.statistics.own_answer import others_answers, own_answer_test
from jaxgeom.statistics.verdict import FEWEST_PROMPTS, decide_family

READING = "forks.reading"
READERS = {"forced": "answer_token", "probe": "probe_token", "operator": "operator_token"}


def held_out_tokens(grid: Grid, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the final answer's token as a probe reads it, and the commonest such token.

    Both come from the other folds alone; they are NaN with too few prompts. The probe is a ridge
    classifier on standardised `states` [rows d], fitted on the forks before the answer is stated.
    """
    wanted, folds = grid["final_token"], grid.folds[grid.chain]
    probe, majority = np.full((2, len(wanted)), np.nan)
    known = np.isfinite(wanted)
    usable = known & (grid["stated"] == 0)
    if len(np.unique(grid.prompts[grid.chain[usable]])) < FEWEST_PROMPTS:
        return probe, majority
    for fold in np.unique(folds):
        train, test = usable & (folds != fold), folds == fold
        if not train.any():
            continue
        tokens, classes = np.unique(wanted[train], return_inverse=True)
        x = states[train].astype(np.float32)
        centre, scale = x.mean(0), x.std(0) + np.float32(1e-6)
        x = (x - centre) / scale
        y = (classes[:, None] == np.arange(len(tokens))).astype(np.float32)
        scores = (states[test] - centre) / scale @ _ridge(x, y - y.mean(0)) + y.mean(0)
        probe[test] = tokens[scores.argmax(1)]
        each_chain = wanted[grid.first][known[grid.first] & (grid.folds != fold)]
        tokens, counts = np.unique(each_chain, return_counts=True)
        majority[test] = tokens[counts.argmax()]
    return probe, majority


def _ridge(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The penalty is the width: a row's own squared length, so that one row is fitted halfway."""
    rows, width = x.shape
    if rows < width:
        return x.T @ np.linalg.solve(x @ x.T + width * np.eye(rows, dtype=x.dtype), y)
    return np.linalg.solve(x.T @ x + width * np.eye(width, dtype=x.dtype), x.T @ y)


def measure_reading(grid: Grid) -> dict[str, Reading]:
    """How often each reader gives the final answer's first token, before the chain states it."""
    wanted, tests, rates = grid["final_token"], {}, {}
    before_answer = np.isfinite(wanted) & (grid["stated"] == 0)
    before_answer[grid.last] = False  # If a chain states no answer, this fork's is its final one.
    for reader, column in READERS.items():
        if column not in grid.table:
            continue
        read = grid[column]
        # A forced reply without an answer is a miss; the other readers had no say there.
        rows = before_answer & (np.isfinite(read) | (reader == "forced"))
        if not rows.any():
            continue
        chains, firsts, members = np.unique(grid.chain[rows], True, True)
        tokens, answers = np.unique(wanted[rows][firsts], return_inverse=True)
        scores = np.zeros((len(chains), len(tokens)))
        np.add.at(scores, members, read[rows, None] == tokens)
        scores /= np.bincount(members)[:, None]
        prompts, folds = grid.prompts[chains], grid.folds[chains] if reader == "probe" else None
        others = (scores * others_answers(answers, prompts, len(tokens))).sum(1)
        commonest = grid["majority_token"][rows][firsts]
        majority = np.where(np.isnan(commonest), np.nan, commonest == tokens[answers])
        own = scores[np.arange(len(chains)), answers]
        rates[reader] = [mean_interval(each, prompts) for each in (own, others, majority)]
        tests[reader] = own_answer_test(READING, scores, answers, prompts, folds)
    verdicts = decide_family(READING, tests)
    return {
        reader: Reading._make([*rates[reader], verdict]) for reader, verdict in verdicts.items()
    }
