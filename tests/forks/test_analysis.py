import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxgeom.analysis.forks.exits import measure_exits, settled
from jaxgeom.analysis.forks.grid import Grid
from jaxgeom.analysis.forks.reading import held_out_tokens, measure_reading
from jaxgeom.analysis.forks.resampling import judge_steps


def grid_of(chains, probability=0.9):
    """Each chain is its forced answers, ten tokens apart. The gold is "a"."""
    rows = [
        {
            **{"step": step, "kept": 10 * step, "prompt_hash": f"{number:03}", "answer": answer},
            **{"final_answer": chain[-1], "agrees": answer == chain[-1], "correct": answer == "a"},
            **{"final_correct": chain[-1] == "a", "changed": answer != chain[step - 1] or not step},
            **{"probability": probability, "forced_tokens": 2, "stated": step == len(chain) - 1},
            "final_token": ord(chain[-1]),
        }
        for number, chain in enumerate(chains)
        for step, answer in enumerate(chain)
    ]
    return Grid(pd.DataFrame(rows))


def test_an_answer_is_settled_once_it_never_changes_again():
    assert settled(grid_of(["abaa", "bb", "c"])).tolist() == [0, 0, 1, 1, 1, 1, 1]


def test_the_rule_stops_at_a_repeated_answer_and_pays_for_its_forks():
    ways = measure_exits(grid_of(["baaaa"] * 10)).ways
    assert [x.estimate for x in ways["hindsight"]] == pytest.approx([30 / 40, 28 / 40, 1, 1])
    assert [x.estimate for x in ways["rule"]] == pytest.approx([20 / 40, 14 / 40, 1, 1])
    assert [x.estimate for x in ways["budget"]] == pytest.approx([20 / 40, 18 / 40, 1, 1])
    assert [x.estimate for x in ways["none"]] == pytest.approx([1, 38 / 40, 0, 0])
    assert [x.estimate for x in ways["whole"]] == [0, 0, 1, 1]


def test_a_chain_has_no_say_in_its_own_threshold():
    """Only the first fold misleads the rule, so only the other folds are warned off."""
    exits = measure_exits(grid_of(["bbaaa", "aaaaa", "aaaaa", "aaaaa", "aaaaa"] * 2))
    assert exits.ways["rule"].agreement.estimate == pytest.approx(0.8)
    assert exits.ways["rule"].saved.estimate == pytest.approx(0.2 * 30 / 40)
    assert exits.threshold == 0.95


def test_a_step_between_two_answers_is_judged_as_by_fishers_test():
    before, after = np.repeat([0, 1], [13, 3]), np.repeat([0, 1], [5, 11])
    ((change, noise, verdict),) = judge_steps([before, after])
    counts = np.arange(15)
    assert change == 0.5
    by_chance = stats.hypergeom.pmf(counts, 32, 14, 16) @ np.abs(2 * counts - 14) / 16
    assert noise == pytest.approx(by_chance, abs=0.003)
    assert verdict.found
    assert verdict.p == pytest.approx(stats.fisher_exact([[13, 3], [5, 11]]).pvalue, abs=0.003)


def test_the_probe_reads_a_shared_direction_and_cannot_remember_a_chain():
    rng = np.random.default_rng(0)
    answers = rng.integers(2, size=60)
    grid = grid_of(["ab"[answer] * 5 for answer in answers])
    own = rng.normal(size=(60, 80))[grid.chain]

    def accuracy(states):
        return np.mean(held_out_tokens(grid, states)[0] == grid["final_token"])

    assert math.isclose(accuracy(own), 0.5, abs_tol=0.2)
    assert accuracy(own + 2 * answers[grid.chain, None]) == 1


def test_the_fork_that_gives_the_final_answer_is_no_reading_of_it():
    """No chain states an answer, and none is forced to its final one before its end."""
    table = grid_of(["cca", "ccb"] * 20).table
    table = table.assign(stated=False, answer_token=table.answer.map(ord), majority_token=ord("a"))
    reading = measure_reading(Grid(table))["forced"]
    assert reading.own.estimate == 0 and not reading.verdict.found
