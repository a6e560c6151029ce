"""Turning the spans of a step into the fixed-shape arrays that the compiled steps take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxgeom.engine.memory import Plan
from jaxgeom.engine.scheduler import Span
from jaxgeom.engine.tuning import StepShape
from jaxgeom_models.attention.backend import PAGE
from jaxgeom_models.attention.paged import Layout

NOWHERE = 2**30
SAMPLED = -1  # in place of a token: the one that the step before chose for this row


class Steps(NamedTuple):
    """Successive steps of the same chains. The replicas' parts of each array lie end to end."""

    tokens: np.ndarray  # [steps tokens], as are `slots` and `pages`
    slots: np.ndarray
    pages: np.ndarray
    edit_lists: np.ndarray  # [tokens]
    first: Layout  # of the first step; the others differ only in their slots and pages


def lay_out(
    replicas: Sequence[Sequence[Span]], shape: StepShape, plan: Plan, steps: int = 1
) -> Steps:
    """In each step after the first, every span is one token further on."""
    by_step, shared = zip(
        *(_one_replica(each, shape, plan, steps) for each in replicas), strict=True
    )
    tokens, slots, pages = np.concatenate(by_step, axis=-1)
    lists, tiles, tables, groups = map(np.concatenate, zip(*shared, strict=True))
    origin = np.full(len(replicas), plan.origin, np.int32)
    parts = slots[0], pages[0], tiles, tables, None if shape.fixed else groups, origin
    pieces = _pieces(slots[-1], tiles, tables.shape[2], shape) if shape.pieces else None
    return Steps(tokens, slots, pages, lists, Layout._make([*parts, pieces]))


def given_tokens(replicas: Sequence[Sequence[Span]], shape: StepShape, steps: int) -> np.ndarray:
    """What must follow each row in each step, or SAMPLED. If nothing must, one step serves all."""
    replies = [
        (span, row)
        for index, spans in enumerate(replicas)
        for span, row in zip(spans, _first_rows(spans) + index * shape.tokens, strict=True)
        if len(span[0].request.reply)
    ]
    given = np.full((steps if replies else 1, len(replicas) * shape.tokens), SAMPLED, np.int32)
    for (chain, position, count), row in replies:
        reply, first = np.asarray(chain.request.reply), position + 1 - len(chain.request.prompt)
        places = first + np.arange(steps)[:, None] + np.arange(count)
        inside = (places >= 0) & (places < len(reply))
        given[:, row : row + count] = np.where(inside, reply.take(places, mode="clip"), SAMPLED)
    return given


def _first_rows(spans: Sequence[Span]) -> np.ndarray:
    return np.cumsum([0, *(count for *_, count in spans)])[:-1]


def _pieces(slots: np.ndarray, tiles: np.ndarray, blocks: int, shape: StepShape) -> np.ndarray:
    """Each replica's list of the blocks that its rows, in one group, have reached at `slots`."""
    assert shape.pieces
    pieces = np.full((len(tiles), *shape.pieces), NOWHERE, np.int32)
    for own, last, rows in zip(pieces, slots.reshape(len(tiles), -1), tiles, strict=True):
        reach = np.where(rows == NOWHERE, -1, last.take(rows, mode="clip"))
        live = np.flatnonzero(np.arange(blocks) * shape.block * PAGE <= reach)
        own.reshape(-1)[: len(live)] = live
    return np.concatenate(pieces)


def _one_replica(
    spans: Sequence[Span], shape: StepShape, plan: Plan, steps: int
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    blocks = -(-plan.table_pages // shape.block)
    own_pages = np.zeros((len(spans), blocks * shape.block), np.int32)
    positions, counts = (np.array([span[part] for span in spans], int) for part in (1, 2))
    starts, span = _first_rows(spans), np.repeat(np.arange(len(spans)), counts)
    by_step = np.empty((3, steps, shape.tokens), np.int32)
    tokens, slots, pages = by_step
    tokens[:], slots[:], pages[:], tokens[:, : len(span)] = 0, -1, NOWHERE, SAMPLED
    for row, start, (chain, position, count) in zip(own_pages, starts, spans, strict=True):
        row[: len(chain.pages)] = chain.pages
        known = chain.tokens[position : position + count + steps - 1] + chain.guess
        if count > 1:
            tokens[0, start : start + count] = known
        else:
            tokens[: len(known), start] = known
    index = np.arange(len(span))
    place = index - starts[span]  # within its span
    slots[:, index] = plan.origin + positions[span] + place + np.arange(steps)[:, None]
    pages[:, index] = own_pages[span, slots[:, index] // PAGE]
    # A row that is read as far as a longer one then reads one page, which a processor keeps near.
    own_pages *= np.arange(own_pages.shape[1]) <= slots[-1, starts + counts - 1, None] // PAGE

    lists = np.zeros(shape.tokens, np.int32)
    lists[index] = np.array([chain.edits.number for chain, *_ in spans], int)[span]
    opens_tile = place % shape.queries == 0
    tiles = np.full((shape.groups * shape.tiles, shape.queries), NOWHERE, np.int32)
    tiles[opens_tile.cumsum() - 1, place % shape.queries] = index
    tables, used = np.zeros((len(tiles), own_pages.shape[1]), np.int32), opens_tile.sum()
    tables[:used] = own_pages[span[opens_tile]]
    order = np.argsort(-slots[0].take(tiles[:used, 0]), kind="stable")  # Like lengths go together.
    tiles[:used], tables[:used] = tiles[order], tables[order]
    return by_step, (
        lists,
        tiles.reshape(shape.groups, shape.tiles, shape.queries),
        tables.reshape(shape.groups, shape.tiles, blocks, shape.block),
        np.array([-(-used // shape.tiles)], np.int32),
    )
