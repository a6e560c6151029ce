"""The shape and options of a decoder, read from a Hugging Face config."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from jaxgeom_models.errors import ModelError
from jaxgeom_models.rope_scaling import (
    SCALINGS,
    Llama3Scaling,
    RopeScaling,
    yarn_attention_factor,
)

# What transformers takes for a setting that config.json leaves out. Asking it would import torch.
_LLAMA: dict[str, Any] = {
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": None,
    "head_dim": None,
    "intermediate_size": 11008,
    "vocab_size": 32000,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000.0,
    "tie_word_embeddings": False,
}
_MISTRAL = {"intermediate_size": 14336, "max_position_embeddings": 131072, "sliding_window": 4096}
_QWEN = {"intermediate_size": 22016, "max_position_embeddings": 32768, "vocab_size": 151936}
_DEFAULTS = {
    "llama": _LLAMA,
    "mistral": _LLAMA | _MISTRAL | {"num_key_value_heads": 8},
    "qwen2": _LLAMA | _QWEN | {"num_key_value_heads": 32},
    "qwen3": _LLAMA | _QWEN | {"num_key_value_heads": 32, "head_dim": 128},
}
FAMILIES = tuple(_DEFAULTS)
_FRACTIONAL = (
    *("rms_norm_eps", "rope_theta", "factor", "low_freq_factor", "high_freq_factor"),
    *("beta_slow", "beta_fast", "attention_factor", "mscale", "mscale_all_dim"),
)
_ORIGINAL = "original_max_position_embeddings"
_OPTIONAL = ("num_key_value_heads", "head_dim", "sliding_window")

# Options that change the computation, each with the values that the decoder implements.
_IMPLEMENTED: dict[str, tuple[object, ...]] = {
    "attention_bias": (None, False),
    "hidden_act": ("silu",),
    "is_causal": (None, True),
    "mlp_bias": (None, False),
    "partial_rotary_factor": (None, 1),
    "quantization_config": (None,),
    "rope_interleaved": (None, False),
    "rope_type": ("default", *SCALINGS),
    "use_sliding_window": (None, False),
}


@dataclass(frozen=True)
class DecoderConfig:
    """The shape and options of a decoder. `from_dict` reads them from a config.json.

    Attributes:
      width: of a hidden state.
      layers: the number of blocks.
      heads: the number of query heads.
      kv_heads: the number of key and value heads, which the query heads share.
      head_dim: the width of a head.
      mlp_width: the inner width of a block's MLP.
      vocab: the number of tokens.
      context: the most positions in a prompt and its reply.
      norm_eps: what RMSNorm adds to the mean square.
      rope_theta: the base of RoPE's wavelengths.
      rope_scaling: how they are stretched to a longer context, or None.
      tied_head: whether the embedding is also the head.
      window: the number of positions that attention sees, or None for all.
      qkv_bias: whether queries, keys and values have a bias, as in Qwen2.
      qk_norm: whether queries and keys are normalised, as in Qwen3.

    Example:
      >>> config = DecoderConfig.from_dict({"model_type": "llama", "hidden_size": 2048})
      >>> config.width, config.heads, config.head_dim
      (2048, 32, 64)
    """

    width: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp_width: int
    vocab: int
    context: int
    norm_eps: float = 1e-5
    rope_theta: float = 500_000.0
    rope_scaling: RopeScaling | None = None
    tied_head: bool = False
    window: int | None = None
    qkv_bias: bool = False
    qk_norm: bool = False

    @property
    def parameters(self) -> int:
        """How many numbers its matrices hold."""
        layer = 2 * (self.heads + self.kv_heads) * self.head_dim + 3 * self.mlp_width
        return self.width * (self.layers * layer + self.vocab * (2 - self.tied_head))

    def layer_numbers(self, layers: Any) -> tuple[int, ...]:
        """`layers` is "all", a number, numbers, numbers with commas between them, or None."""
        every = {str(layer): layer for layer in range(self.layers + 1)}
        if isinstance(layers, str | Integral):
            layers = list(every) if layers == "all" else str(layers).split(",")
        names = [str(layer).strip() for layer in (() if layers is None else layers)]
        if unknown := [name for name in names if name not in every]:
            raise ModelError(
                f"The model has no layer {unknown[0] or 'without a number'}; give layers from 0 "
                f"(the embedding) to {self.layers} (after the final norm)."
            )
        return tuple(every[name] for name in names)

    @classmethod
    def from_dict(cls, raw: Mapping[str, Any]) -> Self:
        """Read a config.json, refusing by name whatever the decoder does not implement."""
        settings = decoder_settings(raw)
        family, scaling = settings["model_type"], None
        context = settings["max_position_embeddings"]
        if "factor" in settings:
            kind = SCALINGS[settings.get("rope_type", "llama3")]
            scaling = kind(*(settings[name] for name in kind.__dataclass_fields__))
            if kind is not Llama3Scaling:  # People add these and leave the stated context alone.
                context = max(context, int(scaling.factor * settings.get(_ORIGINAL, context)))
        return cls(
            width=settings["hidden_size"],
            layers=settings["num_hidden_layers"],
            heads=settings["num_attention_heads"],
            kv_heads=settings["num_key_value_heads"],
            head_dim=settings["head_dim"],
            mlp_width=settings["intermediate_size"],
            vocab=settings["vocab_size"],
            context=context,
            norm_eps=settings["rms_norm_eps"],
            rope_theta=settings["rope_theta"],
            rope_scaling=scaling,
            tied_head=settings["tie_word_embeddings"],
            window=settings.get("sliding_window"),
            qkv_bias=family == "qwen2",
            qk_norm=family == "qwen3",
        )

    def accounts_for(self, tensor: str) -> bool:
        """Whether the decoder reads this tensor, or it lies outside, as a value head does."""
        parts = [r"(input|post_attention)_layernorm\.weight", r"mlp\.(gate|up|down)_proj\.weight"]
        parts += [r"self_attn\.[qkvo]_proj\.weight"]
        parts += [r"self_attn\.[qkv]_proj\.bias"] * self.qkv_bias
        parts += [r"self_attn\.[qk]_norm\.weight"] * self.qk_norm
        ends = r"(model\.embed_tokens|model\.norm|lm_head)"
        read = rf"{ends}\.weight|model\.layers\.\d+\.({'|'.join(parts)})"
        inside = re.match(rf"({ends}|model\.layers)\.", tensor)
        return not inside or bool(re.fullmatch(read, tensor))


def decoder_settings(raw: Mapping[str, Any]) -> dict[str, Any]:
    """What a config.json decides of the computation, however it is spelt, with defaults filled in.

    A folder's revision is a digest of this, so a new key must be absent for today's models.
    """
    family = raw.get("model_type")
    heads = raw.get("architectures") or []
    if family == "qwen3_moe":
        raise ModelError(
            "Qwen3's mixtures of experts (model_type qwen3_moe) are not implemented; use a dense "
            "Qwen3, whose name has no count of active parameters such as A3B."
        )
    if family not in FAMILIES or not all(name.endswith("ForCausalLM") for name in heads):
        raise ModelError(
            f"The architecture {', '.join(heads) or 'given'} (model_type {family}) is not "
            f"implemented; use a causal language model of type {', '.join(FAMILIES)}."
        )
    rope = raw.get("rope_scaling") or raw.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise _invalid(f"its RoPE settings are {rope!r}")
    rope_type = rope.get("rope_type", rope.get("type", "default"))
    options = {**_DEFAULTS[family], "hidden_act": "silu", **raw, **rope, "rope_type": rope_type}
    for option, implemented in _IMPLEMENTED.items():
        if options.get(option) not in implemented:
            raise _unimplemented(option, options[option])
    window = options["sliding_window"] if family == "mistral" else None
    kinds = set(options.get("layer_types") or ())
    if kinds - {"sliding_attention" if window else "full_attention"}:
        raise _unimplemented("layer_types", sorted(kinds))

    settings = {name: options[name] for name in _DEFAULTS[family]}
    tied = bool(settings.pop("tie_word_embeddings"))
    settings = _checked(settings)
    if rope_type != "default":
        settings |= _scaling_settings(str(rope_type), options, raw.get(_ORIGINAL))
    queries = settings["num_attention_heads"]
    settings["num_key_value_heads"] = settings["num_key_value_heads"] or queries
    settings["head_dim"] = settings["head_dim"] or settings["hidden_size"] // queries
    if queries % settings["num_key_value_heads"]:
        raise _invalid("num_attention_heads is no multiple of num_key_value_heads")
    return settings | {"model_type": family, "tie_word_embeddings": tied}


def _scaling_settings(kind: str, options: Mapping[str, Any], outer: Any) -> dict[str, Any]:
    """`outer` is an original context stated outside the RoPE settings, which goes before theirs."""
    context = options["max_position_embeddings"]
    original = _checked({_ORIGINAL: outer or options.get(_ORIGINAL) or context})
    if kind != "yarn":
        stated = {**options, **original}
        found = _checked({name: stated.get(name) for name in SCALINGS[kind].__dataclass_fields__})
        return found if kind == "llama3" else found | {"rope_type": kind}
    stretch = context / original[_ORIGINAL] if "factor" in options else None
    found = {"factor": stretch, "beta_slow": 1, "beta_fast": 32}
    names = (*found, "attention_factor", "mscale", "mscale_all_dim")
    found = _checked(found | {name: options[name] for name in names if options.get(name)})
    weights = (found.pop(name, 0) for name in ("mscale", "mscale_all_dim"))
    found.setdefault("attention_factor", yarn_attention_factor(found["factor"], *weights))
    return found | original | {"rope_type": kind, "truncate": bool(options.get("truncate", True))}


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    for name, value in settings.items():
        if value is None and name in _OPTIONAL:
            continue
        fractional = name in _FRACTIONAL
        if type(value) not in ((int, float) if fractional else (int,)) or not value > 0:
            raise _invalid(f"{name} is {value!r}")
        settings[name] = float(value) if fractional else value
    return settings


def _unimplemented(option: str, value: object) -> ModelError:
    return ModelError(
        f"The config option {option}={value!r} is not implemented; use a checkpoint without it."
    )


def _invalid(problem: str) -> ModelError:
    return ModelError(
        f"The model's config.json is not valid ({problem}); use the one that came with the weights."
    )


# The presets' models, so that a run can be sized with no hub access.
KNOWN_MODELS = {
    "meta-llama/Meta-Llama-3-8B-Instruct": DecoderConfig(4096, 32, 32, 8, 128, 14336, 128256, 8192),
    "meta-llama/Llama-3.1-70B-Instruct": DecoderConfig(
        8192, 80, 64, 8, 128, 28672, 128256, 131072, rope_scaling=Llama3Scaling(8.0, 1.0, 4.0, 8192)
    ),
    "mistralai/Mistral-7B-Instruct-v0.1": DecoderConfig(
        4096, 32, 32, 8, 128, 14336, 32000, 32768, rope_theta=10_000.0, window=4096
    ),
    "HuggingFaceTB/SmolLM2-135M-Instruct": DecoderConfig(
        576, 30, 9, 3, 64, 1536, 49152, 8192, rope_theta=100_000.0, tied_head=True
    ),
}
