"""One pass over the trajectories: each is read once, measured, and dropped."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgeom import kernels
from jaxgeom.analysis.geometry.draws import fingerprints
from jaxgeom.analysis.geometry.loops import states_loop, tokens_loop
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.analysis.geometry.table import FEWEST_STATES, MEASURES, PREFIXES, Padded
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom_kernels.arrays import as_float, trace, valid_rows
from jaxgeom_kernels.blocks import on_cpu
from jaxgeom_kernels.gram import centred_gram
from jaxgeom_kernels.variance_count import count_subset

# Prefixes up to this length share one compilation.
SMALLEST_CORNER = 64
SHUFFLES = 2
MOST_BUCKETS = 6
# Multiplications that a device does while it compiles one more shape, halved for repeated calls.
COMPILATION_COST, ACCELERATOR_COST = 3e10, 3e13
BATCH, ACCELERATOR_BATCH = (2**20, 32), (2**27, 128)  # the most values, and the most chains
WORKERS = 2


class ChainPass(NamedTuple):
    columns: dict[str, np.ndarray]
    """Per-chain measures; NaN where a chain has none."""
    usable: np.ndarray
    """The chain has states and all of them are finite."""
    starts: np.ndarray
    ends: np.ndarray
    keys: np.ndarray
    """[n 2]: the `fingerprints` of each chain."""
    looping: np.ndarray


def bucket_sizes(lengths: np.ndarray, width: int) -> np.ndarray:
    """The few padded lengths to compile: each must save more work than its compilation costs."""
    sizes, counts = np.unique(-(-lengths // 8) * 8, return_counts=True)
    side = np.minimum(sizes, width).astype(float)
    cost = side * sizes * width + 5 * side**3
    chosen = [len(sizes) - 1]

    def total(places: list[int]) -> float:
        places = sorted(places)
        return float(counts @ cost[places][np.searchsorted(places, np.arange(len(sizes)))])

    while len(chosen) < MOST_BUCKETS:
        best = min(range(len(sizes)), key=lambda place: total([*chosen, place]))
        if total(chosen) - total([*chosen, best]) < (
            COMPILATION_COST if on_cpu() else ACCELERATOR_COST
        ):
            break
        chosen.append(best)
    return sizes[sorted(chosen)]


def _functions(every_row: bool) -> dict[str, Callable[[Padded], Array]]:
    return {k: x.function for k, x in MEASURES.items() if x.function and (every_row or x.of_paper)}


def _measure_chain(
    states: Array,
    length: Array,
    orders: Array | None,
    variance: float,
    corner: int,
    every_row: bool,
) -> tuple[dict[str, Array], Array | None]:
    """A padded chain's measures; with shuffled `orders` its controls and its first products."""
    path = as_float(states)
    valid = valid_rows(len(path), length)
    matrix = centred_gram(path, valid)
    chain = Padded(path, length, matrix, variance)
    values = {name: measure(chain) for name, measure in _functions(every_row).items()}
    values["variance"] = trace(matrix)
    if orders is None:
        return values, None
    lag2 = kernels.autocorrelation(path, length, lag=2)
    shuffled = jax.lax.map(lambda order: kernels.coherence(path[order], length), orders)
    values |= {
        "coherence_shuffled": shuffled.mean(),
        "coherence_implied": kernels.implied_coherence(values["autocorrelation_1"], lag2),
    }
    first = (
        matrix[:corner, :corner]
        if len(matrix) == len(path)
        else centred_gram(path[:corner], valid[:corner], 0)
    )
    return values, jnp.pad(first, (0, corner - len(first)))


@partial(jax.jit, static_argnames=("variance", "corner", "every_row"))
def _measure_batch(
    states: Array,
    lengths: Array,
    orders: Array | None,
    variance: float,
    corner: int,
    every_row: bool,
) -> tuple[dict[str, Array], Array | None]:
    measure = partial(_measure_chain, variance=variance, corner=corner, every_row=every_row)
    return jax.vmap(measure)(states, lengths, orders)


@partial(jax.jit, static_argnames="variance")
def _measure_prefix(products: Array, length: Array, variance: float) -> Array:
    """Of one chain's products, or of a batch of them."""
    count = partial(count_subset, valid=valid_rows(products.shape[-1], length), variance=variance)
    return jnp.vectorize(count, signature="(n,n)->()")(products)


class _Batch(NamedTuple):
    size: int
    """The length that the chains are padded to."""
    room: int
    chains: dict[int, np.ndarray]


def _measure(
    batch: _Batch,
    keys: np.ndarray,
    prefixes: list[int],
    options: Options,
    every_row: bool,
    fixed: int,
) -> dict[str, np.ndarray]:
    """The shuffles leave the first `fixed` states in their place."""
    width = next(iter(batch.chains.values())).shape[1]
    dtypes = {states.dtype for states in batch.chains.values()}
    dtype = dtypes.pop() if len(dtypes) == 1 else np.float32
    padded = np.empty((batch.room, batch.size, width), dtype)
    lengths = np.zeros(batch.room, np.int32)
    orders = np.tile(np.arange(batch.size, dtype=np.int32), (batch.room, SHUFFLES, 1))
    for slot, (index, states) in enumerate(batch.chains.items()):
        lengths[slot] = length = len(states)
        padded[slot, :length] = states
        if options.controls:
            rng = np.random.default_rng([options.seed, keys[index, 1]])
            orders[slot, :, fixed:length] = rng.permuted(orders[slot, :, fixed:length], axis=1)
    corner = max([SMALLEST_CORNER, *prefixes])
    values, products = _measure_batch(
        padded, lengths, orders if options.controls else None, options.variance, corner, every_row
    )
    for prefix in prefixes:
        side = max(prefix, SMALLEST_CORNER)
        count = partial(_measure_prefix, length=prefix, variance=options.variance)
        counts, reached = np.full(batch.room, np.nan), lengths >= prefix
        if on_cpu():  # one compilation serves batches of every size
            counts[reached] = [count(each) for each in np.asarray(products)[reached, :side, :side]]
        else:
            counts[reached] = np.asarray(count(products[:, :side, :side]))[reached]
        values[PREFIXES[prefix]] = counts
    return {name: np.asarray(column)[: len(batch.chains)] for name, column in values.items()}


def _narrowed(chains: Trajectories, keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The chains that have states, in at most 32 bits and all about the same origin.

    Their `keys` are filled in on the way, from the values as they were given.
    """
    origin, settled = None, False
    for index, states in enumerate(chains):
        if not len(states):
            continue
        keys[index] = fingerprints(states)
        is_wide = states.dtype.itemsize > 4
        if not settled and np.isfinite(states[0]).all():
            # float32 would round away the signal under a large offset, which no measure needs.
            origin, settled = states[0].astype(float) if is_wide else None, True
        if origin is not None:
            yield index, (states - origin).astype(np.float32)
        else:
            yield index, states.astype(np.float32) if is_wide else states


def _batches(chains: Trajectories, found: ChainPass) -> Iterator[_Batch]:
    """Chains of similar length together. Their ends and loops are noted on the way."""
    measurable = chains.lengths[chains.lengths >= FEWEST_STATES]
    sizes = bucket_sizes(measurable, chains.width) if len(measurable) else np.empty(0, int)
    members = np.bincount(np.searchsorted(sizes, measurable), minlength=len(sizes))
    values, most = BATCH if on_cpu() else ACCELERATOR_BATCH
    rooms = np.clip(values // (sizes * chains.width), 1, np.minimum(members, most))
    waiting: dict[int, _Batch] = {}
    for index, states in _narrowed(chains, found.keys):
        found.starts[index], found.ends[index] = states[0], states[-1]
        found.looping[index] = (
            tokens_loop(chains.tokens(index)) if chains.tokens else states_loop(states)
        )
        if len(states) < FEWEST_STATES:
            found.usable[index] = np.isfinite(states).all()
            continue
        place = int(np.searchsorted(sizes, len(states)))
        batch = waiting.setdefault(place, _Batch(sizes[place], rooms[place], {}))
        batch.chains[index] = states
        if len(batch.chains) == batch.room:
            yield waiting.pop(place)
    yield from waiting.values()


def measure_chains(chains: Trajectories, options: Options, every_row: bool = False) -> ChainPass:
    """Without the controls only the paper's measures are taken, unless `every_row` is set."""
    n, every_row = len(chains), every_row or options.controls
    columns = {name: np.full(n, np.nan) for name in _functions(every_row)}
    starts, ends = np.zeros((2, n, chains.width), np.float32)
    keys = np.zeros((n, 2), np.uint64)
    found = ChainPass(columns, np.zeros(n, bool), starts, ends, keys, np.zeros(n, bool))
    # A prefix that few chains reach says little.
    prefixes = [
        size for size in PREFIXES if options.controls and (chains.lengths >= size).mean() >= 0.25
    ]
    # Among means of steps, the single state h_0 stands out wherever it is put.
    fixed = int(chains.view is not None and chains.view.unit != "token")
    pending: deque[tuple[list[int], Future[dict[str, np.ndarray]]]] = deque()

    def store_oldest() -> None:
        rows, future = pending.popleft()
        values = future.result()
        found.usable[rows] = finite = np.isfinite(values.pop("variance"))
        for name, column in values.items():
            columns.setdefault(name, np.full(n, np.nan))[rows] = np.where(finite, column, np.nan)

    # The eigenvalue step uses one core, so a second batch runs beside it.
    with ThreadPoolExecutor(WORKERS) as pool:
        for batch in _batches(chains, found):
            measuring = pool.submit(_measure, batch, keys, prefixes, options, every_row, fixed)
            pending.append((list(batch.chains), measuring))
            if len(pending) > WORKERS:
                store_oldest()
        while pending:
            store_oldest()
    for name in _functions(every_row):
        columns[name][chains.lengths < MEASURES[name].fewest] = np.nan
    found.looping[~found.usable] = False
    return found
