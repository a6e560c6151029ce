"""Which chains one replica works on, and which cache pages each of them holds."""

from collections import Counter
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from jaxgeom.engine.attention import AttentionPages
from jaxgeom.engine.beams import beam_pages
from jaxgeom.engine.edits import EditList
from jaxgeom.engine.requests import USUAL_REPLY, LiveChain, common_length
from jaxgeom_models.attention.backend import PAGE

Span = tuple[LiveChain, int, int]  # a chain, a first position and a number of tokens
_WORTH_COPYING = 8  # tokens; fewer are computed again


class _Prefix(NamedTuple):
    """Tokens whose keys and values lie in these pages, or will once they have been prefilled."""

    tokens: np.ndarray
    pages: list[int]


_NOTHING = _Prefix(np.empty(0, int), [])


def pages_for(slots: int) -> int:
    return -(-slots // PAGE)


class Scheduler:
    """A chain gets the pages that it is expected to need when it is admitted, and more on demand.

    When they run out, the latest chain is suspended: it gives its pages back, and its tokens are
    read again when there is room.

    A chain shares the whole pages that its prompt has in common with the one admitted before it,
    and gets a copy of the page in which they part. That computes a task's instruction once, a
    prompt once for all of its replies, and a chain once for all of its forks. Sharing stops at the
    first position where their edits may differ.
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
        self.filling: dict[LiveChain, list[int]] = {}  # with the pages that each reads of others
        self.decoding: list[LiveChain] = []
        self._rows, self._origin, self._overrun = rows, origin, overrun
        self._free = list(range(pages))[::-1]
        self._holders: Counter[int] = Counter()
        self._unwritten: set[int] = set()
        self._copies: dict[LiveChain, tuple[int, int]] = {}
        # The latest prompt, and what it copied. Copying from there again spares a queue of copies.
        self._latest = self._stem = _NOTHING
        self._latest_edits = EditList()
        self._usual_reply = float(USUAL_REPLY)

    def __len__(self) -> int:
        return len(self.filling) + len(self.decoding)

    def admit(self, chain: LiveChain) -> bool:
        """Take the chain on if there is a row and enough pages for it."""
        if len(self) >= self._rows:
            return False
        request, prefilled = chain.request, np.asarray(chain.request.prompt[:-1])
        known = self._known(prefilled[: chain.edits.alike_before(self._latest_edits)])
        self._remember(known, known)
        self._latest_edits = chain.edits
        shared = self._whole_pages(known)
        positions = request.expected_positions(chain.generated + int(self._usual_reply))
        needed, spare = self._pages_for(positions) - len(shared.pages), beam_pages(request.guide)
        room_to_grow = len(self) // 4 if request.open_ended else 0
        if needed + spare + room_to_grow > len(self._free):
            if len(self) or known.pages == shared.pages:
                return False
            self._remember(shared, shared)  # A chain that is alone may need every page.
            return self.admit(chain)
        self._holders.update(known.pages)
        own = self._take(needed)
        chain.pages, chain.spare_pages = shared.pages + own, self._take(spare)
        chain.attention, chain.cached = self._attention, len(known.tokens)
        self.filling[chain] = known.pages[-2:]
        self._unwritten.update(own)
        if known.pages != shared.pages:
            self._copies[chain] = known.pages[-1], own[0]
        latest = self._cut(_Prefix(prefilled, chain.pages), len(prefilled))
        # Beams put the page in which their prompt ends to other uses.
        self._remember(self._whole_pages(latest) if request.guide else latest, known)
        return True

    def take_copies(self) -> list[tuple[int, int]]:
        """The pages (from, to) to copy before the next step. Chains that lack no more go on."""
        due = [chain for chain in self._copies if self._unwritten.isdisjoint(self.filling[chain])]
        copies = [self._copies.pop(chain) for chain in due]
        self._drop([source for source, _ in copies])
        self.filling |= {chain: [] for chain in due}
        for chain in list(self.filling):
            if not chain.unfilled and self._may_fill(chain):
                self._promote(chain)
        return copies

    def make_room(self) -> list[LiveChain]:
        """Give each decoding chain the pages of its next steps; return those suspended for it."""
        suspended: list[LiveChain] = []
        for chain in self.decoding[:]:
            while chain.pages and len(chain.pages) < self._pages_for(chain.cached):
                if self._free:
                    chain.pages = chain.pages + self._take(1)
                elif self._latest.pages:  # They may be the next to go, and not yet filled.
                    self._remember(_NOTHING, _NOTHING)
                else:
                    suspended.append(self._suspend_latest())
        return suspended

    def unfilled(self) -> int:
        return sum(chain.unfilled for chain in self.filling)

    def take_prefill(self, budget: int, most_chains: int) -> list[Span]:
        """The next prompt tokens, in order of admission, so a shared page precedes its readers."""
        spans: list[Span] = []
        for chain in list(self.filling):
            if not budget or len(spans) == most_chains:
                break
            if chain.unfilled and self._may_fill(chain):
                count = min(chain.unfilled, budget)
                spans.append((chain, chain.cached, count))
                chain.cached += count
                budget -= count
                if not chain.unfilled:
                    self._promote(chain)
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
            chain = self.filling.popitem()[0]
            self._drop(list(self._copies.pop(chain, ())[:1]))
        else:  # A guided chain has all its pages from the start, and keeps them.
            chain = next(each for each in reversed(self.decoding) if not each.request.guide)
            self.decoding.remove(chain)
        self._drop(chain.pages + chain.spare_pages)
        chain.pages = []
        return chain

    def _pages_for(self, positions: int) -> int:
        return pages_for(self._origin + positions + self._overrun)

    def _known(self, tokens: np.ndarray) -> _Prefix:
        """The start of these tokens that need not be computed."""
        stem, latest = (
            self._cut(each, common_length(tokens, each.tokens))
            for each in (self._stem, self._latest)
        )
        known = latest if len(latest.tokens) >= len(stem.tokens) + _WORTH_COPYING else stem
        shared = self._whole_pages(max(known, latest, key=lambda each: len(each.tokens)))
        return known if len(known.tokens) >= len(shared.tokens) + _WORTH_COPYING else shared

    def _cut(self, prefix: _Prefix, count: int) -> _Prefix:
        if count <= 0:
            return _NOTHING
        return _Prefix(prefix.tokens[:count], prefix.pages[: pages_for(self._origin + count)])

    def _whole_pages(self, prefix: _Prefix) -> _Prefix:
        return self._cut(prefix, len(prefix.tokens) - (self._origin + len(prefix.tokens)) % PAGE)

    def _may_fill(self, chain: LiveChain) -> bool:
        return chain not in self._copies and self._unwritten.isdisjoint(self.filling[chain])

    def _promote(self, chain: LiveChain) -> None:
        del self.filling[chain]
        self._unwritten.difference_update(chain.pages)
        self.decoding.append(chain)

    def _remember(self, latest: _Prefix, stem: _Prefix) -> None:
        self._holders.update(latest.pages + stem.pages)
        self._drop(self._latest.pages + self._stem.pages)
        self._latest, self._stem = latest, stem

    def _take(self, count: int) -> list[int]:
        pages = [self._free.pop() for _ in range(count)]
        self._holders.update(pages)
        return pages

    def _drop(self, pages: list[int]) -> None:
        self._holders.subtract(pages)
        self._free += [page for page in dict.fromkeys(pages) if not self._holders[page]]
