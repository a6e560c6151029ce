"""Reasoning chains as text: a question, the steps towards an answer, and perhaps a label."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from jaxgeom.errors import JaxgeomError


@dataclasses.dataclass(frozen=True)
class TextChain:
    """One chain of reasoning, as text.

    Args:
      question: chains with the same question form a group.
      steps: the chain's steps, in order.
      answer: the answer that they lead to.
      label: whether the chain is valid, if that is known.
      id: its name in the results. By default, its place in the input.

    Example:
      >>> TextChain("What can wind produce?", ["Wind turns turbines.", " "], "power").written_steps
      ['Wind turns turbines.']
    """

    question: str
    steps: Sequence[str]
    answer: str = ""
    label: bool | None = None
    id: str | None = None

    def __post_init__(self) -> None:
        texts = (self.question, self.answer, *self.steps)
        if isinstance(self.steps, str) or not all(isinstance(text, str) for text in texts):
            raise JaxgeomError(
                "A chain takes a question, a list of steps and an answer, all as text; "
                "`split_steps` divides one text into steps."
            )
        if self.label not in (None, True, False):
            raise JaxgeomError(f"A chain's label is {self.label!r}; give True, False or None.")

    @property
    def written_steps(self) -> list[str]:
        """The steps that are not blank."""
        return [step for step in self.steps if step.strip()]


@dataclasses.dataclass(frozen=True)
class TextChains:
    """Chains in input order, where they came from, and the blank rows that were left out."""

    chains: Sequence[TextChain] = dataclasses.field(repr=False)
    source: str
    blank_rows: int = 0

    def __len__(self) -> int:
        return len(self.chains)

    def __iter__(self) -> Iterator[TextChain]:
        return iter(self.chains)

    @property
    def ids(self) -> list[str]:
        return [str(i) if chain.id is None else chain.id for i, chain in enumerate(self.chains)]

    @property
    def labels(self) -> np.ndarray:
        """1 for valid, 0 for invalid, NaN for unlabelled."""
        return np.array([chain.label for chain in self.chains], float)

    @property
    def groups(self) -> np.ndarray:
        """The number of each chain's question."""
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(c.question.strip(), len(numbers)) for c in self.chains])
