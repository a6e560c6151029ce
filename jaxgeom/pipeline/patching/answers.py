"""Taking a stored chain back to the state before its answer, and answering from another state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxgeom import tasks
from jaxgeom.engine import Completion, Request
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.pipeline.passes import Key, Passes
from jaxgeom.result import DataFrame
from jaxgeom.store.regrading import example_of
from jaxgeom.tasks.kinds import kind_of
from jaxgeom_models.edits import Replace

_OF_THE_RECORD = ("example", "sample", "id", "prompt_hash", "answer_forced")


def answer_again(
    setup: Setup, passes: Passes, chains: np.ndarray, layer: int, states: Mapping[str, np.ndarray]
) -> DataFrame:
    """A row for each chain and each of the named [chains d] states. Answers are greedy."""
    import pandas as pd

    run, task, tokenizer = setup.run, setup.task, setup.tokenizer
    indices = {(run.records[i].example, run.records[i].sample): i for i in chains.tolist()}
    replies, places, groups = _replies(setup, passes, indices), {}, {}
    for row, (key, index) in enumerate(indices.items()):
        reply, record = setup.written(replies[key]), run.records[index]
        # Where the operator's target lies. An answer may stand well into its statement, as in
        # "Final: Ben has 14", and a run stores the final state before that statement's first word.
        place = record.answer_position
        if layer == setup.config.layers:
            place = tasks.locate_answer(tokenizer, task, reply, example_of(task, record))
        if place is None:
            continue
        asked, places[key] = run.tokens(index)[0].tolist(), place
        prompt = asked + reply[:place]
        room = max((record.answer_position or 0) - place, 0) + task.max_answer_tokens
        was_cut = reply == replies[key]  # Then the true state, too, would say more with more room.
        room = min(room, len(reply) - place if was_cut else setup.config.context - len(prompt))
        own = setup.edits.placed(record.example, len(asked), len(prompt) + room)
        groups[key] = [
            Request(prompt, room, key, edits=[*own, put], stop=setup.stop)
            for each in states.values()
            for put in [Replace(layer, len(prompt) - 1, each[row])]
        ]

    def graded(key: Key, state: int, done: Completion) -> dict[str, Any]:
        record, reply, place = run.records[indices[key]], replies[key], places[key]
        example, written = example_of(task, record), setup.written(done.tokens)
        grade = grade_anew(tokenizer, task, example, reply[:place], written)
        kind, _ = kind_of(task, example)
        return {
            **{name: getattr(record, name) for name in _OF_THE_RECORD},
            "own_answer": record.answer,
            "text": tasks.decode(tokenizer, written),
            **grade._asdict(),
            "survives": bool(grade.answer and kind.same(str(record.answer), grade.answer)),
            "first_token_survives": done.tokens[:1].tolist() == [reply[place]],
        }

    answers = passes.run("answers", groups, graded, temperature=0.0)
    return pd.DataFrame(
        {"state": name, **row}
        for rows in answers.values()
        for name, row in zip(states, rows, strict=True)
    )


def grade_anew(
    tokenizer: Any, task: tasks.Task, example: tasks.Example, kept: list[int], written: list[int]
) -> tasks.Grade:
    """Only an answer in `written` counts. One that the chain gave before survives any state."""
    before, text = (tasks.reply_text(tokenizer, each) for each in (kept, kept + written))
    start = len(before.rstrip("\ufffd"))  # `kept` may end inside a character
    is_new = any(each.start >= start for each in tasks.commitments(task, example, text))
    return tasks.grade(task, example, text if is_new else "")


def _replies(setup: Setup, passes: Passes, indices: Mapping[Key, int]) -> dict[Key, list[int]]:
    """Each chain with its answer. A run stores no tokens of a forced one, so it is forced again."""
    replies, forcing, limit = {}, {}, setup.task.max_answer_tokens
    for key, index in indices.items():
        prompt, replies[key] = (each.tolist() for each in setup.run.tokens(index))
        if setup.run.records[index].answer_forced:
            kept = setup.written(replies[key])
            replies[key] = kept + tasks.forcing_tokens(setup.tokenizer, setup.task, kept)
            given = prompt + replies[key]
            own = setup.edits.placed(key[0], len(prompt), len(given) + limit)
            forcing[key] = [Request(given, limit, key, edits=own, stop=setup.stop)]
    forced = passes.run("forcing", forcing, lambda key, place, done: done.tokens)
    return replies | {key: replies[key] + tokens for key, (tokens,) in forced.items()}
