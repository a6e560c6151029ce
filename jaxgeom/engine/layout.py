"""Turning the spans of a step into the fixed-shape arrays that the compiled steps take."""

from collections.abc import Sequence

import numpy as np

from jaxgeom.engine.scheduler import Span
from jaxgeom.engine.tuning import StepShape
from jaxgeom_models.attention.backend import PAGE
from jaxgeom_models.attention.paged import Layout

NOWHERE = 2**30
SAMPLED = -1  # in place of a token: the one that the step before chose for this row


def lay_out(
    replicas: Sequence[Sequence[Span]], shape: StepShape, table_pages: int, origin: int
) -> tuple[np.ndarray, np.ndarray, Layout]:
    """A step's token ids, their lists of edits and their layout, the replicas' end to end."""
    parts = [_lay_out_replica(spans, shape, table_pages, origin) for spans in replicas]
    tokens, lists, *arrays = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    layout = Layout._make(arrays)
    return tokens, lists, layout._replace(used_groups=None) if shape.fixed else layout


def _lay_out_replica(
    spans: Sequence[Span], shape: StepShape, table_pages: int, origin: int
) -> tuple[np.ndarray, ...]:
    blocks = -(-table_pages // shape.block)
    own_pages = np.zeros((len(spans), blocks * shape.block), np.int32)
    known: list[int] = []
    for row, (chain, position, count) in zip(own_pages, spans, strict=True):
        row[: len(chain.pages)] = chain.pages
        known += chain.tokens[position : position + count] or [SAMPLED]
    positions, counts = (np.array([span[part] for span in spans], int) for part in (1, 2))
    index, span = np.arange(len(known)), np.repeat(np.arange(len(spans)), counts)
    place = index - (counts.cumsum() - counts)[span]  # within its span
    slot, opens_tile = origin + positions[span] + place, place % shape.queries == 0

    tokens, lists, slots, pages = np.full((shape.tokens, 4), (0, 0, -1, NOWHERE), np.int32).T
    lists[index] = np.array([chain.edits.number for chain, *_ in spans], int)[span]
    tokens[index], slots[index], pages[index] = known, slot, own_pages[span, slot // PAGE]
    tiles = np.full((shape.groups * shape.tiles, shape.queries), NOWHERE, np.int32)
    tiles[opens_tile.cumsum() - 1, place % shape.queries] = index
    tables, used = np.zeros((len(tiles), own_pages.shape[1]), np.int32), opens_tile.sum()
    tables[:used] = own_pages[span[opens_tile]]
    return (
        tokens,
        lists,
        slots,
        pages,
        tiles.reshape(shape.groups, shape.tiles, shape.queries),
        tables.reshape(shape.groups, shape.tiles, blocks, shape.block),
        np.array([-(-used // shape.tiles)], np.int32),
        np.array([origin], np.int32),
    )
