"""Chains as points: one table of vectors, and each chain's rows in it."""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.analysis.energy.options import EnergyOptions, Goal
from jaxgeom.analysis.energy.result import Setup
from jaxgeom.chains.text import TextChain, TextChains
from jaxgeom.errors import JaxgeomError, require

if TYPE_CHECKING:
    from jaxgeom.analysis.trajectories import Trajectories

ABSENT = -1


@dataclasses.dataclass(frozen=True)
class EmbeddedChains:
    """Chains as vectors, for `measure_energy`. `from_arrays` makes them from any embedding.

    Attributes:
      vectors: every point, [m d]. It may be memory-mapped: it is only ever read in blocks.
      steps, offsets: chain i's steps are `vectors[steps[offsets[i]:offsets[i + 1]]]`.
      question, answer, goal: each chain's row of `vectors`, or -1.
      labels: 1 for a valid chain, 0 for an invalid one, or NaN.
      groups: equal for the chains of one question.
      ids: each chain's name.
      counts: of the blank and cut texts.
      setup: where the chains came from, and how they were embedded.

    Example:
      >>> steps = [np.ones((2, 8)), np.ones((3, 8))]
      >>> EmbeddedChains.from_arrays(steps, goals=np.eye(2, 8), labels=[1, 0])
      EmbeddedChains(2 chains, 8 dimensions)
    """

    vectors: np.ndarray
    steps: np.ndarray
    offsets: np.ndarray
    question: np.ndarray
    answer: np.ndarray
    goal: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    ids: Sequence[str]
    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    setup: Setup = dataclasses.field(default_factory=Setup)

    def __len__(self) -> int:
        return len(self.goal)

    def __repr__(self) -> str:
        return f"EmbeddedChains({len(self)} chains, {self.vectors.shape[1]} dimensions)"

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def status(self) -> np.ndarray:
        """Why a chain has no energy, or "measured"."""
        reasons = [self.lengths == 0, self.goal == ABSENT, self.lengths == 1]
        return np.select(reasons, ["no_steps", "no_goal", "one_step"], "measured")

    @classmethod
    def from_arrays(
        cls,
        steps: Sequence[ArrayLike],
        goals: ArrayLike,
        *,
        questions: ArrayLike | None = None,
        answers: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Chains from any embedding.

        Args:
          steps: for each chain, its steps, [t d].
          goals: for each chain, the vector that its potential is measured against, [n d].
          questions, answers: the points before and after each chain's steps, [n d].
          labels: 1 for a valid chain, 0 for an invalid one, or NaN.
          groups: each chain's question. By default, chains with the same question vector, or
            else the same goal, form a group.

        Returns:
          The chains, with a copy of the vectors in float32.
        """
        count = len(steps)
        chains = [np.asarray(chain) for chain in steps]
        ends = [None if end is None else np.asarray(end) for end in (questions, answers, goals)]
        given = [end for end in ends if end is not None]
        labels = np.full(count, np.nan) if labels is None else np.asarray(labels, float)
        named = np.arange(count) if groups is None else np.asarray(groups)
        if (
            not count
            or any(x.ndim != 2 or x.shape[1:] != given[-1].shape[1:] for x in (*chains, *given))
            or any(x.shape[:1] != (count,) for x in (*given, labels, named))
        ):
            raise JaxgeomError(
                f"Give one or more chains of shape [t d] (got {count}), and for each chain one "
                "goal [d] and, if any, one question, answer, label and group."
            )
        vectors = np.concatenate([*chains, *given], dtype=np.float32)
        if not np.isfinite([vectors.min(), vectors.max()]).all():
            raise JaxgeomError("The vectors hold NaN or infinity; remove those chains first.")
        if not np.isin(labels[~np.isnan(labels)], (0, 1)).all():
            raise JaxgeomError("Labels must be 1 (valid), 0 (invalid) or NaN (unknown).")
        if groups is None:
            asked, first = given[-1] if ends[0] is None else ends[0], dict[bytes, int]()
            named = np.array([first.setdefault(row.tobytes(), len(first)) for row in asked])
        offsets = np.cumsum([0, *map(len, chains)])
        rows = iter(np.arange(offsets[-1], len(vectors)).reshape(-1, count))
        question, answer, goal = (np.full(count, ABSENT) if x is None else next(rows) for x in ends)
        ids = [str(number) for number in range(count)]
        step_rows = np.arange(offsets[-1])
        return cls(vectors, step_rows, offsets, question, answer, goal, labels, named, ids)

    @classmethod
    def from_trajectories(cls, chains: "Trajectories", goal: Goal = "question") -> Self:
        """Chains of a decoder's own states: row 0 is the question, and the other rows are steps.

        Args:
          chains: such as a run's, by sentence. One that is not finite is left without steps.
          goal: row 0, the last row ("answer"), or the mean of the two.

        Returns:
          The chains, whose vectors wait in a temporary file, since by token they may fill memory.
        """
        counts = np.zeros(len(chains), int)
        ends = {"question": [0], "answer": [-1], "both": [0, -1]}[goal]
        with tempfile.TemporaryFile() as file:
            for index, states in enumerate(chains):
                if len(rows := states.astype(np.float32)) and np.isfinite(rows).all():
                    counts[index] = len(rows) + 1
                    file.write(np.vstack([rows[ends].mean(0), rows]).tobytes())
            file.flush()
            shape = int(counts.sum()), chains.width
            vectors = np.memmap(file, np.float32, "r", shape=shape) if counts.any() else None
        firsts, lengths = counts.cumsum() - counts, np.maximum(counts - 2, 0)
        offsets = np.append(0, lengths.cumsum())
        return cls(
            np.empty(shape, np.float32) if vectors is None else np.asarray(vectors),
            np.arange(offsets[-1]) + np.repeat(firsts + 2 - offsets[:-1], lengths),
            offsets,
            question=np.where(counts, firsts + 1, ABSENT),
            answer=np.full(len(chains), ABSENT),
            goal=np.where(counts, firsts, ABSENT),
            labels=np.array(chains.columns.get("correct", [None] * len(chains)), float),
            groups=np.unique(chains.prompts, return_inverse=True)[1],
            ids=chains.ids,
            setup=Setup(goal=goal),
        )


def embed_chains(
    chains: TextChains,
    options: EnergyOptions,
    *,
    with_ends: bool = True,
    on_batch: Callable[[int, int], None] | None = None,
) -> EmbeddedChains:
    """Embed each distinct text once. Blank steps are skipped, long texts cut; both are counted.

    The goal is the question, the answer, or both with a space between. Without `with_ends`,
    question and answer get no vectors of their own, which only the Frenet measures need.
    """
    from jaxgeom_models.bert.encoder import DEFAULT_ENCODER, TextEncoder

    written, goal = [chain.written_steps for chain in chains], options.goal or "both"
    parts = (
        [step for chain in written for step in chain],
        [_goal_text(chain, goal) for chain in chains],
        [chain.question if with_ends else "" for chain in chains],
        [chain.answer if with_ends else "" for chain in chains],
    )
    # Sorted, so that the same texts share a batch, and its rounding, in any order of the chains.
    texts = sorted({text for part in parts for text in part if text.strip()})
    rows = {text: row for row, text in enumerate(texts)}
    steps, goals, questions, answers = (
        np.array([rows.get(text, ABSENT) for text in part], int) for part in parts
    )
    model = options.model or DEFAULT_ENCODER
    encoder = model if isinstance(model, TextEncoder) else TextEncoder.load(model, options.dtype)
    remedy = "leave it out, and give the dtype to TextEncoder.load"
    require(options.dtype in ("float32", encoder.dtype), "dtype", options.dtype, remedy)
    vectors, cut = encoder.embed(texts, pooling=options.pooling, on_batch=on_batch)
    counts = {
        "blank_rows": chains.blank_rows,
        "blank_steps": sum(len(chain.steps) for chain in chains) - len(steps),
        "blank_questions": sum(not chain.question.strip() for chain in chains),
        "blank_answers": sum(not chain.answer.strip() for chain in chains),
        "texts_cut": int(cut.sum()),
    }
    name, revision = encoder.checkpoint.name, encoder.checkpoint.revision
    setup = Setup(
        chains.source, name, revision, options.pooling, goal, options.split, dtype=encoder.dtype
    )
    offsets = np.cumsum([0, *map(len, written)])
    return EmbeddedChains(
        *(vectors, steps, offsets, questions, answers, goals),
        *(chains.labels, chains.groups, chains.ids, counts, setup),
    )


def _goal_text(chain: TextChain, goal: str) -> str:
    return f"{chain.question} {chain.answer}".strip() if goal == "both" else getattr(chain, goal)
