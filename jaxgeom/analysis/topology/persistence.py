"""Diagrams of attention in both filtrations: H0 from a kernel, H1 and H2 from GUDHI."""

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_matrix

from jaxgeom.analysis.topology.diagram import Diagram
from jaxgeom.analysis.topology.measures import VARIANTS, Families
from jaxgeom.analysis.topology.options import MAX_TOKENS, THRESHOLD, check_threshold, check_tokens
from jaxgeom.analysis.topology.requirement import require_gudhi
from jaxgeom.errors import JaxgeomError, require
from jaxgeom.threads import thread_map
from jaxgeom_kernels import topology
from jaxgeom_kernels.arrays import round_up
from jaxgeom_kernels.domination import cut_at_cone, drop_dominated

_BUCKET = 64  # tokens are padded to a multiple, so that few shapes are compiled
_ROUNDING = 1e-2  # how far above 1 a half-precision weight may be
_DENSE = 32  # edges per token, past which it pays to thin a graph before GUDHI collapses it
_TOKENS_PER_HUB = 40
_COLLAPSES = 3
# Up to here a simplex tree is as fast as Ripser, whose import brings in all of scikit-learn.
_FEW_EDGES = 1200
# With no first token to cone them off, all layers are dense. Runs skip that for longer chains.
MAX_UNCONED_RIPS_TOKENS = 512


def attention_persistence(
    attention: ArrayLike,
    *,
    first_token: bool = True,
    max_dimension: int = 2,
    max_tokens: int = MAX_TOKENS,
) -> list[Diagram]:
    """For each layer of [layers n n], the Rips bars of d = 1 − max(A, Aᵀ) over Z/2.

    Args:
      attention: one text's weights after the softmax, averaged over heads, [layers n n].
      first_token: False drops the token that soaks up attention, and renormalises the rows.
      max_dimension: 0, 1 or 2. The dimensions above it are left empty.
      max_tokens: H2 is refused for a longer text, since it can take hours.

    Returns:
      One `Diagram` for each layer, in which time is the radius.

    Example:
      >>> (diagram,) = attention_persistence([[[1, 0], [0.75, 0.25]]])
      >>> diagram.h0.tolist()
      [[0.0, 0.25], [0.0, inf]]
    """
    weights, length = _prepare(attention, first_token, max_dimension, max_tokens)

    def layer_diagram(layer: np.ndarray) -> Diagram:
        distances, deaths = _rips_graph(layer, length)
        return _diagram(distances, deaths, length, max_dimension)

    return thread_map(layer_diagram, weights)


def layer_persistence(
    attention: ArrayLike,
    *,
    threshold: float = THRESHOLD,
    first_token: bool = True,
    max_dimension: int = 2,
    max_tokens: int = MAX_TOKENS,
) -> Diagram:
    """The bars of the filtration by depth, whose total persistence is the paper's Π_L.

    Tokens are born at 0, and an edge at the first layer, from 1, where it weighs `threshold`.

    Args:
      attention: one text's weights after the softmax, averaged over heads, [layers n n].
      threshold: the weight at which an edge enters.
      first_token: False drops the token that soaks up attention, and renormalises the rows.
      max_dimension: 0, 1 or 2. The dimensions above it are left empty.
      max_tokens: H2 is refused for a longer text, since it can take hours.

    Returns:
      The `Diagram`, in which time is the layer.

    Example:
      >>> layer_persistence([[[1, 0], [0.01, 0.99]], [[1, 0], [0.5, 0.5]]]).h0.tolist()
      [[0.0, 2.0], [0.0, inf]]
    """
    check_threshold(threshold)
    weights, length = _prepare(attention, first_token, max_dimension, max_tokens)
    entries = topology.entry_layers(weights, threshold, length)
    return _diagram(entries, topology.component_deaths(entries), length, max_dimension)


def filtration_persistence(filtration: np.ndarray) -> Diagram:
    """The bars of the cliques of a symmetric matrix of entry times."""
    padded = _pad(filtration, np.inf)
    return _diagram(padded, topology.component_deaths(padded), len(filtration), 2)


def chain_diagrams(
    attention: np.ndarray, prompt_length: int, threshold: float, rips: bool
) -> Families:
    """`layer` holds the whole text's diagram, then the prompt's; `rips` holds one per layer.

    The caller has checked the text's length, before the model read it.
    """
    families, length, prompt = {}, attention.shape[1], max(prompt_length, 2)
    for suffix, keep in VARIANTS.items():
        families["layer" + suffix] = [
            layer_persistence(each, threshold=threshold, first_token=keep, max_tokens=length)
            for each in (attention, attention[:, :prompt, :prompt])
        ]
        if rips and (keep or length <= MAX_UNCONED_RIPS_TOKENS):
            by_layer = attention_persistence(attention, first_token=keep, max_tokens=length)
            families["rips" + suffix] = by_layer
    return families


def _prepare(
    attention: ArrayLike, first_token: bool, max_dimension: int, max_tokens: int
) -> tuple[np.ndarray, int]:
    """Checked and padded weights, and how many tokens they are of."""
    require(max_dimension in (0, 1, 2), "max_dimension", max_dimension, "choose 0, 1 or 2")
    if max_dimension:
        require_gudhi()
    try:
        weights = np.asarray(attention)
    except (TypeError, ValueError, RuntimeError) as error:
        raise JaxgeomError(
            f"The attention is not an array of numbers ({error}); give float32 [layers n n]."
        ) from error
    if weights.ndim != 3 or weights.shape[1] != weights.shape[2] or not weights.size:
        raise JaxgeomError(
            f"The attention must be square, [layers n n], and is {list(weights.shape)}; average "
            "over heads, take one text of a batch, and keep the layer axis even for one layer."
        )
    if max_dimension == 2:
        remedy = "shorten the text, pass max_dimension=1, or raise max_tokens"
        check_tokens("The attention", weights.shape[1], max_tokens, remedy)
    if not np.can_cast(weights.dtype, np.float32, "same_kind"):
        raise JaxgeomError(f"The attention holds {weights.dtype}; give real numbers.")
    _check_weights(weights)
    if not first_token and weights.shape[1] < 2:
        raise JaxgeomError("Without its first token this attention is empty; keep that token.")
    padded, length = _pad(weights, 0), weights.shape[1]
    if first_token:
        return padded, length
    return _pad(np.asarray(topology.without_first_token(padded)), 0), length - 1


def _check_weights(weights: np.ndarray) -> None:
    if weights.min() >= 0 and weights.max() <= 1 + _ROUNDING:
        return
    faults = {"not finite": ~np.isfinite(weights), "negative": weights < 0, "above 1": weights > 1}
    fault = next(name for name, where in faults.items() if where.any())
    layer, row, column = np.argwhere(faults[fault])[0]
    raise JaxgeomError(
        f"The attention is {fault} at [{layer}, {row}, {column}]; give the weights after the "
        "softmax, averaged over heads, with no padding tokens."
    )


def _pad(matrices: np.ndarray, fill: float) -> np.ndarray:
    matrices = matrices.astype(np.float32, copy=False)
    extra = (0, round_up(matrices.shape[-1], _BUCKET) - matrices.shape[-1])
    widths = [(0, 0)] * (matrices.ndim - 2) + [extra, extra]
    return np.pad(matrices, widths, constant_values=fill) if extra[1] else matrices


@jax.jit
def _rips_graph(attention: jax.Array, length: jax.Array) -> tuple[jax.Array, jax.Array]:
    distances = topology.attention_distance(attention, length)
    return cut_at_cone(distances, length), topology.component_deaths(distances)


def _diagram(filtration: ArrayLike, deaths: ArrayLike, length: int, max_dimension: int) -> Diagram:
    # Each padding vertex is a component that never dies, so those sort last.
    deaths = np.sort(np.asarray(deaths, float))[:length]
    deaths = deaths[deaths > 0]
    bars = [np.stack([np.zeros_like(deaths), deaths], axis=1), np.empty((0, 2)), np.empty((0, 2))]
    if max_dimension:
        graph = _collapsed(np.asarray(filtration), length)
        # In most layers only a spanning forest is left, and that has no cycles.
        if graph.nnz > length - np.isinf(deaths).sum():
            bars[1 : max_dimension + 1] = _cycles(graph, max_dimension)
    return Diagram(*bars)


def _cycles(graph: coo_matrix, max_dimension: int) -> list[np.ndarray]:
    dimensions = range(1, max_dimension + 1)
    if graph.nnz <= _FEW_EDGES:
        from gudhi import SimplexTree

        tree = SimplexTree()
        tree.insert_edges_from_coo_matrix(graph)
        tree.expansion(max_dimension + 1)
        tree.compute_persistence(2, persistence_dim_max=tree.dimension() <= max_dimension)
        found = [tree.persistence_intervals_in_dimension(k) for k in dimensions]
    else:
        from gudhi.sklearn.rips_persistence import RipsPersistence

        solver = RipsPersistence(
            dimensions, input_type="distance coo_matrix", num_collapses=0, homology_coeff_field=2
        )
        (found,) = solver.fit_transform([graph])
    return [np.reshape(sorted(bars.tolist()), (-1, 2)) for bars in found]


def _collapsed(filtration: np.ndarray, length: int) -> coo_matrix:
    """Far fewer edges with the same bars. The first layer is dense, and takes most of the time."""
    from gudhi.flag_filtration.edge_collapse import reduce_graph

    if np.count_nonzero(filtration < np.inf) <= 2 * _DENSE * length:
        return reduce_graph(_edges(filtration))
    hubs_first = np.argsort(np.isinf(filtration).sum(axis=1), kind="stable").astype(np.int32)
    thinned = filtration
    for hub in hubs_first[: len(filtration) // _TOKENS_PER_HUB]:
        thinned = drop_dominated(thinned, hub)
    # GUDHI's collapse is fastest with the hubs numbered first, and its reduction with them last.
    graph = reduce_graph(_edges(np.asarray(thinned)[hubs_first][:, hubs_first]), _COLLAPSES)
    degrees = np.bincount(np.concatenate(graph.coords), minlength=len(filtration))
    number = degrees.argsort().argsort()
    return coo_matrix((graph.data, (number[graph.row], number[graph.col])), shape=graph.shape)


def _edges(filtration: np.ndarray) -> coo_matrix:
    rows, columns = np.divmod(np.flatnonzero(filtration < np.inf), len(filtration))
    rows, columns = rows[rows > columns], columns[rows > columns]
    return coo_matrix((filtration[rows, columns], (rows, columns)), shape=filtration.shape)
