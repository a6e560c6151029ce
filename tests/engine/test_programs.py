"""What the compiled steps of the real 70B shapes do, read without any weights."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxgeom import Engine, Request
from jaxgeom.engine.programs import programs
from jaxgeom.engine.tuning import ACCELERATOR
from jaxgeom.models import Decoder, DecoderConfig, make_mesh
from jaxgeom_models.attention.fused import Fused
from jaxgeom_models.decoder_config import KNOWN_MODELS

LLAMA_70B = "meta-llama/Llama-3.1-70B-Instruct"
ONE_LAYER_A_CALL = replace(ACCELERATOR, layers_per_call=1)


def programs_of(tokens, dtype="bfloat16", tuning=ONE_LAYER_A_CALL):
    decoder = Decoder.abstract(KNOWN_MODELS[LLAMA_70B], make_mesh(1, 1), dtype)
    engine = Engine(decoder, temperature=0.7, tuning=tuning)
    return programs(engine, engine.plan([Request(np.zeros(tokens, int), 512)], 10**12))


def test_hoppers_kernel_lowers():
    found = programs_of(7000, tuning=ONE_LAYER_A_CALL.on_hopper(8))
    for function, arguments in (found["prefill: layers"], found["decode: layers"]):
        assert (
            "mosaic_gpu" in function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
        )


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_prefill_and_decode_lower_for_accelerators(platform):
    found = programs_of(7000)
    assert {"prefill: layers", "decode: layers", "decode: read out"} <= set(found)
    for function, arguments in found.values():
        exported = jax.export.export(function, platforms=[platform])(*arguments)
        assert exported.platforms == (platform,) and "callback" not in exported.mlir_module()


def test_an_accelerators_decoding_has_no_loop_that_would_ask_the_host():
    def loops_of_unknown_length(name):
        function, arguments = programs_of(7000)[name]
        return str(function.trace(*arguments).jaxpr).count("while[")

    assert (
        loops_of_unknown_length("decode: layers") == 0 < loops_of_unknown_length("prefill: layers")
    )


@pytest.mark.slow
@pytest.mark.parametrize("fused", [False, True])
def test_prefill_temporaries_grow_at_most_linearly_to_32000_tokens(fused):
    tuning = replace(ONE_LAYER_A_CALL, attention=Fused("xla")) if fused else ONE_LAYER_A_CALL
    short, long = (
        programs_of(tokens, "float32", tuning)["prefill: layers"].compile().memory_analysis()
        for tokens in (7500, 32000)
    )
    assert long.temp_size_in_bytes <= (4.2 if fused else 1.05) * short.temp_size_in_bytes


@pytest.mark.slow
def test_on_1x8_a_device_holds_an_eighth_and_a_step_gathers_no_weights_or_cache(run_python):
    printed = run_python(f"""
import json, math, re, jax, numpy as np
from jaxgeom import Engine, Request
from jaxgeom.engine.programs import programs
from jaxgeom.engine.tuning import ACCELERATOR
from jaxgeom.models import Decoder, DecoderConfig, make_mesh
from jaxgeom_models.decoder_config import KNOWN_MODELS
decoder = Decoder.abstract(KNOWN_MODELS[{LLAMA_70B!r}], make_mesh(1, 8), "bfloat16")
engine = Engine(decoder, tuning=ACCELERATOR)
plan = engine.plan([Request(np.zeros(7000, int), 512)] * 8, 10**12)
found = {{}}
for name, program in programs(engine, plan).items():
    if name.startswith("decode"):
        compiled = program.compile()
        whole = sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(program.arguments[:2]))
        collective = r"= (.*) (?:all-|collective-|reduce-scatter)[a-z-]*\\("
        moved = re.findall(collective, compiled.as_text())
        shapes = re.findall(r"\\[([\\d,]+)\\]", " ".join(moved))
        largest = max(math.prod(map(int, shape.split(","))) for shape in shapes)
        found[name] = compiled.memory_analysis().argument_size_in_bytes / whole, largest
print(json.dumps(found))
""")
    found = json.loads(printed)
    assert found["decode: layers"][0] == pytest.approx(1 / 8, rel=0.01)
    assert all(share < 0.127 for share, _ in found.values())
    # Nothing larger than the 8 rows' states crosses devices; the least weight shard is 16× that.
    assert max(largest for _, largest in found.values()) == 8 * 8192


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="compiles for a CPU")
@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float32", marks=pytest.mark.slow)])
def test_a_cpu_decodes_without_copying_pages_or_widening_weights(dtype):
    """It rests on how XLA fuses, so a new release of JAX could lose it without any wrong value."""
    config = DecoderConfig(256, 1, 4, 4, 64, 512, 320, 8192)
    engine = Engine(Decoder.abstract(config, make_mesh(1, 1), dtype))

    def temporaries(rows):
        plan = engine.plan([Request(np.zeros(200, int), 100)] * rows, 10**10)
        return (
            programs(engine, plan)["decode: layers"].compile().memory_analysis().temp_size_in_bytes
        )

    assert temporaries(128) < 128 * 4 * 64 * 64 * 2  # a page of keys for each row, in bfloat16
    assert temporaries(1) < 512 * 256 * 4  # one matrix in float32
