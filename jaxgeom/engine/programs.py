"""The programs that an engine would compile, with abstract arguments: to size, read or export."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgeom.engine import steps
from jaxgeom.engine.engine import Engine
from jaxgeom.engine.layout import lay_out
from jaxgeom.engine.memory import Plan, abstract_cache
from jaxgeom_models.attention.paged import per_replica
from jaxgeom_models.sharding import sharding_for
from jaxgeom_models.taps import Taps


class Program(NamedTuple):
    function: Any
    arguments: tuple[Any, ...]

    def compile(self) -> jax.stages.Compiled:
        return self.function.lower(*self.arguments).compile()


def programs(engine: Engine, plan: Plan) -> dict[str, Program]:
    """The largest prefill and decoding steps. One group of layers stands for all the groups."""
    decoder, tuning = engine.decoder, engine.tuning
    mesh, replicas = decoder.mesh, decoder.mesh.shape["data"]
    outer = steps.Weights(*jax.tree.flatten(decoder.embedding_and_head))
    group = list(decoder.layers)[: tuning.layers_per_call]
    weights = steps.Weights(*jax.tree.flatten(group))
    caches = [abstract_cache(decoder, plan.pages, tuning.attention)] * len(group)

    def by_replica(array: np.ndarray) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=per_replica(mesh))

    def by_token(array: Any) -> jax.ShapeDtypeStruct:
        sharding = sharding_for(mesh, array.shape, (None, "batch"))
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    found = {}
    for name, shape in (
        ("prefill", tuning.prefill_shape(tuning.chunks[-1], plan.typical_prompt)),
        ("decode", tuning.decode_shape(plan.rows, plan.table_pages)),
    ):
        empty = lay_out([[]] * replicas, shape, plan)
        tokens, layout = jax.tree.map(by_replica, (empty.tokens[0], empty.first))
        embed = (outer, tokens, tokens, layout, mesh)
        x, rotation = jax.tree.map(by_token, steps.embed.eval_shape(*embed))
        found[f"{name}: embed"] = Program(steps.embed, embed)
        layers = (weights, caches, x, rotation, layout, Taps(), np.int32(0), mesh, tuning.attention)
        found[f"{name}: layers"] = Program(steps.layers_program(bool(decoder.quantize)), layers)
    streams = by_replica(np.zeros((replicas * plan.rows, 2), np.int32))
    read_out = (outer, x, layout, Taps(), streams, tokens, np.uint32(0), mesh, engine.sampling)
    return found | {"decode: read out": Program(steps.read_out, read_out)}
