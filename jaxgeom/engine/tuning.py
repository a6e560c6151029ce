"""The step shapes that suit each kind of device, and when a new one is worth compiling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from jaxgeom_models.attention.backend import PAGE, Backend
from jaxgeom_models.attention.cpu import Cpu
from jaxgeom_models.attention.fused import Fused
from jaxgeom_models.attention.hopper import TILE_ROWS, Hopper
from jaxgeom_models.attention.tpu import Tpu
from jaxgeom_models.overlap import ON_CPU

_LONG_CHAIN = 768  # tokens; a group reads as far as its longest row, so then groups are smaller
_PIECE = 4  # pages


class StepShape(NamedTuple):
    """One replica's share of a step. Each distinct shape is compiled once."""

    tokens: int
    groups: int
    tiles: int  # per group
    queries: int  # per tile
    block: int  # pages read at a time
    fixed: bool = False  # whether to go through all groups and blocks, live or not
    pieces: tuple[int, int] | None = None  # (turns, blocks in each), to read only the live blocks


@dataclass(frozen=True)
class Tuning:
    rows: tuple[int, ...]  # the batch sizes that decoding may be compiled for
    chunks: tuple[int, ...]  # likewise, the prompt tokens of a prefill step
    burst: int  # decoding steps between visits to the host
    layers_per_call: int
    pages_per_group: int  # what a group of decoding rows, which go together, reads at a time
    short_decode: tuple[int, int]  # the most (rows in a group, pages of each at a time)
    long_decode: tuple[int, int]
    short_prefill: tuple[int, int, int]  # (queries per tile, pages per block, tiles per group)
    long_prefill: tuple[int, int, int]
    compile_flops: float  # the arithmetic that the device does in the time of one compilation
    cache_share: float  # of the free memory; the rest is for temporaries and other programs
    cache_growth: float  # the cache starts at this many times what chains are expected to need
    fixed_decoding: bool  # A GPU asks the host at each turn of a loop whose length varies.
    attention: Backend
    free_tokens: int = 0  # a step of up to so many costs little more than reading the weights
    # How many steps run at once. One needs another only through the cache, so it can follow a
    # layer behind.
    overlap: int = 1
    fewest_to_part: int = 48  # rows; a smaller batch is not worth reading the weights twice for

    @property
    def chains_per_chunk(self) -> int:
        return min(self.chunks[-1] // 16, 64)

    @property
    def overrun(self) -> int:
        """How many slots a chain may write before the host sees it again."""
        return max(self.burst, 1 + self.guesses(1))

    def guesses(self, rows: int) -> int:
        """How many tokens each chain of such a batch may try beyond its own."""
        return max(min(self.free_tokens // rows, 8) - 1, 0)

    def overlap_on(self, devices: int) -> int:
        """Several devices must start their programs in one order."""
        return self.overlap if devices == 1 else 1

    def on_hopper(self, group: int) -> "Tuning":
        """For the kernel that takes all tiles at once, with `group` heads to a key-value head."""
        tile = (TILE_ROWS // group, 4, 1)
        return replace(self, attention=Hopper(), short_prefill=tile, long_prefill=tile)

    def decode_shape(
        self, rows: int, table_pages: int, queries: int = 1, longest: int = 0
    ) -> StepShape:
        if self.attention.takes_whole_steps:
            return StepShape(rows, 1, rows, 1, table_pages, fixed=True)
        most_rows, most_pages = self.long_decode if longest > _LONG_CHAIN else self.short_decode
        tiles = min(rows, most_rows)
        blocks = -(-table_pages // min(self.pages_per_group // tiles, most_pages))
        block = -(-table_pages // blocks)
        return StepShape(
            rows * queries, -(-rows // tiles), tiles, queries, block, self.fixed_decoding
        )

    def prefill_shape(self, tokens: int, typical_prompt: float) -> StepShape:
        long = typical_prompt > 2 * self.long_prefill[0]
        queries, block, together = self.long_prefill if long else self.short_prefill
        queries = min(queries, tokens)
        tiles = tokens // queries + self.chains_per_chunk
        if self.attention.takes_whole_steps:
            return StepShape(tokens, 1, tiles, queries, block, fixed=True)
        return StepShape(tokens, -(-tiles // together), together, queries, block)


class Sizes:
    """Pads a step to a size already in use, unless a closer one will repay its compilation."""

    def __init__(self, sizes: tuple[int, ...], largest: int, compile_tokens: float) -> None:
        self._sizes = [*(size for size in sizes if size < largest), largest]
        self._compile_tokens = compile_tokens
        self._used: set[int] = set()

    def fit(self, tokens: int, repeats: float) -> int:
        """The size for a step of `tokens`, of which about `repeats` more are expected."""
        closest = min(size for size in self._sizes if size >= tokens)
        ready = min((size for size in self._used if size >= tokens), default=None)
        if ready is not None and (ready - closest) * repeats <= self._compile_tokens:
            return ready
        self._used.add(closest)
        return closest


class Pieces:
    """Cuts a fixed decoding step down to the blocks that hold tokens, where that repays."""

    def __init__(self, tuning: Tuning, table_pages: int, compile_tokens: float) -> None:
        self._tuning, self._table_pages = tuning, table_pages
        # In an 8B model a piece should take about as long as a token, so one price serves both.
        self._compile_tokens = compile_tokens
        self._sizes: dict[int, Sizes] = {}

    def fit(self, shape: StepShape, slots: Sequence[Sequence[int]], repeats: float) -> StepShape:
        """`slots` are the last that each replica's rows may write in these steps."""
        tuning, rows = self._tuning, shape.tokens
        if not shape.fixed or shape.queries > 1 or tuning.attention.takes_whole_steps:
            return shape
        whole = rows * -(-self._table_pages // _PIECE)
        if rows not in self._sizes:
            doubles = tuple(2**power for power in range(rows.bit_length() - 1, whole.bit_length()))
            self._sizes[rows] = Sizes(doubles, whole, self._compile_tokens)
            self._sizes[rows].fit(whole, 0)  # It serves to the end, so any other must repay.
        live = max(sum(slot // (_PIECE * PAGE) + 1 for slot in own) for own in slots)
        size = self._sizes[rows].fit(min(live, whole), repeats)
        if size == whole:
            return shape
        at_once = min(size, tuning.pages_per_group // _PIECE)
        return StepShape(rows, 1, rows, 1, _PIECE, True, (-(-size // at_once), at_once))


# A CPU wants operations large enough to share between cores, and compiles a layer in a second.
CPU = Tuning(
    rows=(1, 4, 16, 32, 48, 64, 128),
    chunks=(144, 576),  # Transposing is slow where a row's size is a large power of two.
    burst=1,
    layers_per_call=1,
    pages_per_group=128,
    short_decode=(128, 2),
    long_decode=(16, 16),
    short_prefill=(32, 2, 4),
    long_prefill=(288, 4, 1),
    compile_flops=3e11,
    cache_share=0.4,
    cache_growth=1.25,
    fixed_decoding=False,
    attention=Cpu(),
    free_tokens=16,
    overlap=ON_CPU,
)
# An accelerator wants few, large operations, and a host that runs ahead of it.
ACCELERATOR = Tuning(
    rows=(8, 32, 64, 128, 256, 512),
    chunks=(1024, 4096),
    burst=16,
    layers_per_call=8,
    pages_per_group=512,
    short_decode=(128, 512),
    long_decode=(128, 512),
    short_prefill=(256, 4, 1),
    long_prefill=(2048, 16, 1),
    compile_flops=1e15,
    cache_share=0.85,
    cache_growth=1000,
    fixed_decoding=True,
    attention=Backend(),
)


def tuning_for(platform: str, dtype: str) -> Tuning:
    if platform == "gpu" and dtype == "bfloat16":  # cuDNN has no float32 attention
        return replace(ACCELERATOR, attention=Fused())
    if platform == "tpu":  # It runs a loop of any length by itself.
        attention = Tpu() if dtype == "bfloat16" else Backend()
        return replace(ACCELERATOR, fixed_decoding=False, attention=attention)
    if platform == "cpu":  # In float32 a step with guesses costs as much more as it saves.
        return CPU if dtype == "bfloat16" else replace(CPU, free_tokens=0)
    return ACCELERATOR
