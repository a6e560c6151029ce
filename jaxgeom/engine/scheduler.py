"""Which chains one replica works on, and which cache pages each of them holds."""

from collections import Counter, deque
from itertools import accumulate

import numpy as np

from jaxgeom.engine.attention import AttentionPages
from jaxgeom.engine.beams import beam_pages
from jaxgeom.engine.edits import EditList
from jaxgeom.engine.requests import USUAL_REPLY, LiveChain, common_length
from jaxgeom_models.attention.backend import PAGE

Span = tuple[LiveChain, int, int]  # a chain, a first position and a number of tokens


class Scheduler:
    """A chain gets the pages that it is expected to need when it is admitted, and more on demand.

    When they run out, the latest chain is suspended: it gives its pages back, and its tokens are
    read again when there is room.

    A chain shares the whole pages that its prompt has in common with the one admitted before it.
    That computes a task's instruction once, and a prompt once for all of its sampled chains.
    Sharing stops at the first position where their edits may differ.
    """

    def __init__(
        self,
        rows: int,
        pages: int,
        origin: int,
        overrun: int,
        attention: AttentionPages | None = None,
    ) -> None:
        self._attention = attention
        self.filling: deque[LiveChain] = deque()
        self.decoding: list[LiveChain] = []
        self._rows, self._origin, self._overrun = rows, origin, overrun
        self._free = list(range(pages))[::-1]
        self._holders: Counter[int] = Counter()
        self._latest_prompt: np.ndarray = np.empty(0, int)
        self._latest_pages: list[int] = []
        self._latest_edits = EditList()
        self._usual_reply = float(USUAL_REPLY)

    def __len__(self) -> int:
        return len(self.filling) + len(self.decoding)

    def admit(self, chain: LiveChain) -> bool:
        """Take the chain on if there is a row and enough pages for it."""
        if len(self) >= self._rows:
            return False
        request, prefilled = chain.request, np.asarray(chain.request.prompt[:-1])
        common = common_length(prefilled, self._latest_prompt)
        common = min(common, chain.edits.alike_before(self._latest_edits))
        shared = self._latest_pages[: (self._origin + common) // PAGE]
        self._remember(prefilled[:common], shared)
        self._latest_edits = chain.edits
        positions = request.expected_positions(chain.generated + int(self._usual_reply))
        needed, spare = self._pages_for(positions) - len(shared), beam_pages(request.guide)
        room_to_grow = len(self) // 4 if request.open_ended else 0
        if needed + spare + room_to_grow > len(self._free):
            return False
        self._holders.update(shared)
        chain.pages, chain.spare_pages = shared + self._take(needed), self._take(spare)
        chain.attention = self._attention
        chain.cached = max(len(shared) * PAGE - self._origin, 0)
        self._remember(prefilled, chain.pages[: (self._origin + len(prefilled)) // PAGE])
        self.filling.append(chain)
        self._promote()
        return True

    def make_room(self) -> list[LiveChain]:
        """Give each decoding chain the pages of its next steps; return those suspended for it."""
        suspended: list[LiveChain] = []
        for chain in self.decoding[:]:
            while chain.pages and len(chain.pages) < self._pages_for(chain.cached):
                if self._free:
                    chain.pages = chain.pages + self._take(1)
                elif self._latest_pages:  # They may be the next to go, and not yet filled.
                    self._remember(np.empty(0, int), [])
                else:
                    suspended.append(self._suspend_latest())
        return suspended

    def unfilled(self) -> int:
        return sum(chain.unfilled for chain in self.filling)

    def take_prefill(self, budget: int, most_chains: int) -> list[Span]:
        """The next prompt tokens, in order of admission, so a shared page precedes its readers."""
        spans: list[Span] = []
        while self.filling and budget and len(spans) < most_chains:
            chain = self.filling[0]
            count = min(chain.unfilled, budget)
            spans.append((chain, chain.cached, count))
            chain.cached += count
            budget -= count
            self._promote()
        return spans

    def take_decode(self, rows: int) -> list[LiveChain]:
        """The chains of the next step. Where beams take up the rows, the latest ones wait."""
        taken = accumulate(len(chain.lanes) for chain in self.decoding)
        return [chain for chain, total in zip(self.decoding, taken, strict=True) if total <= rows]

    def release(self, chain: LiveChain, reply: int) -> None:
        """The chain has ended, after a reply of that many tokens."""
        self._usual_reply += (reply - self._usual_reply) / 32
        self.decoding.remove(chain)
        self._drop(chain.pages + chain.spare_pages)

    def _suspend_latest(self) -> LiveChain:
        if self.filling:
            chain = self.filling.pop()
        else:  # A guided chain has all its pages from the start, and keeps them.
            chain = next(each for each in reversed(self.decoding) if not each.request.guide)
            self.decoding.remove(chain)
        self._drop(chain.pages + chain.spare_pages)
        chain.pages = []
        return chain

    def _pages_for(self, positions: int) -> int:
        return -(-(self._origin + positions + self._overrun) // PAGE)

    def _promote(self) -> None:
        while self.filling and not self.filling[0].unfilled:
            self.decoding.append(self.filling.popleft())

    def _remember(self, prompt: np.ndarray, pages: list[int]) -> None:
        self._holders.update(pages)
        self._drop(self._latest_pages)
        self._latest_prompt, self._latest_pages = prompt, pages

    def _take(self, count: int) -> list[int]:
        pages = [self._free.pop() for _ in range(count)]
        self._holders.update(pages)
        return pages

    def _drop(self, pages: list[int]) -> None:
        self._holders.subtract(pages)
        self._free += [page for page in pages if not self._holders[page]]
