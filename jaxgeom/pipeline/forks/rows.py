"""A chain's rows of results/forks.parquet, from its saved records."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxgeom.analysis.forks.resampling import judge_steps
from jaxgeom.pipeline.forks.chain import ForkedChain, Record, stated_at
from jaxgeom.tasks.answers import first_token

# These may be missing in a row, and keep their type all the same.
TYPES = {
    **dict.fromkeys(["answer", "final_answer", "gold"], "string"),
    **dict.fromkeys(["correct", "final_correct", "agrees", "changed", "matters"], "boolean"),
    **dict.fromkeys(["answer_token", "final_token", "operator_token"], "Int64"),
}


def forced_rows(chain: ForkedChain, records: Sequence[Record]) -> list[dict[str, Any]]:
    """A chain that has no answer of its own takes the one that is forced after its last step.

    The one that the run forced may have been sampled, or have had another limit or delimiter.
    """
    setup, record, replies = chain.setup, chain.record, chain.replies
    written = [setup.written(each["tokens"]) for each in records]
    answers = [replies.answer(tokens) for tokens in written]
    final = answers[-1] if record.answer is None or record.answer_forced else record.answer
    same = [replies.spelling(answer) for answer in answers]
    tokens = {x: first_token(setup.tokenizer, setup.task, x) for x in {*answers, final}}
    correct = {x: replies.is_correct(x) for x in {*answers, final}}
    stated = stated_at(setup, record, chain.tokens)
    rows = []
    for step, (kept, answer, saved) in enumerate(zip(chain.kept, answers, records, strict=True)):
        logprob, gold = (
            sum(saved["logprobs"][: replies.length(written[step])]),
            saved["gold_logprob"],
        )
        rows.append(
            {
                **{name: getattr(record, name) for name in ("example", "sample", "id")},
                "step": step,
                "kept": kept,
                "answer": answer,
                "probability": math.nan if answer is None else math.exp(logprob),
                "cut_off": saved["cut_off"],
                "correct": correct[answer],
                "gold": replies.gold,
                "gold_probability": math.nan if gold is None else math.exp(gold),
                "final_answer": final,
                "final_correct": correct[final],
                "agrees": None if final is None else same[step] == replies.spelling(final),
                "changed": same[step] != same[step - 1] if step else None,
                "stated": stated is not None and kept > stated,
                "forced_tokens": len(chain.forcings[step]) + len(saved["tokens"]),
                "answer_token": tokens[answer],
                "final_token": tokens[final],
                "prompt_hash": record.prompt_hash,
            }
        )
    return rows


def add_samples(
    rows: list[dict[str, Any]], chain: ForkedChain, sampled: Sequence[Sequence[str | None]]
) -> None:
    """After the last step of a chain that states its answer, every draw is that answer."""
    if not sampled:
        return
    replies = chain.replies
    answers = [*map(list, sampled), [chain.own.answer] * len(sampled[0])][: len(rows)]
    same = [[replies.spelling(answer) for answer in fork] for fork in answers]
    numbers = {x: n for n, x in enumerate(dict.fromkeys(x for fork in same for x in fork))}
    correct = {x: replies.is_correct(x) for x in numbers}
    for row, given, fork in zip(rows, answers, same, strict=True):
        row["sampled_answers"] = given
        row["sampled_accuracy"] = np.array([correct[x] for x in fork], float).mean()
    outcomes = [np.array([numbers[x] for x in fork]) for fork in same]
    for row, (change, noise, verdict) in zip(rows[1:], judge_steps(outcomes), strict=True):
        row |= {"change": change, "noise": noise, "change_p": verdict.p, "matters": verdict.found}
