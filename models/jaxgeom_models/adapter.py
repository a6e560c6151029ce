"""A LoRA adapter as peft saves it, laid over its base model's tensors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxgeom_models.errors import ModelError
from jaxgeom_models.safetensors_files import Stored
from jaxgeom_models.tensors import EMBEDDING, HEAD, Tensors, Update

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

# Any other option that is set is refused, so that peft's next variant cannot pass for plain LoRA.
_IMPLEMENTED = {"r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "bias"}
_IMPLEMENTED |= {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"}
_IMPLEMENTED |= {"modules_to_save", "ensure_weight_tying", "base_model_name_or_path", "revision"}
_WITHOUT_EFFECT = {"auto_mapping", "inference_mode", "peft_version", "task_type", "lora_dropout"}
_WITHOUT_EFFECT |= {"fan_in_fan_out", "megatron_core", "qalora_group_size", "eva_config"}
_CHOICES = {
    "peft_type": ("LORA",),
    # The others, such as PiSSA, also change the base weights.
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),
}
_FACTOR = re.compile(r"(?P<module>.+)\.lora_(?:(?P<embedding>embedding_)[AB]|[AB]\.weight)")
_WRAPPER = re.compile(r"\.(base_layer|original_module|modules_to_save)(?=\.)")
_MERGE = "merge it with peft's `merge_and_unload`, and give the folder that you save"
_MATCH = f"use the {ADAPTER_CONFIG} that was saved with its weights, or {_MERGE}"


@dataclass(frozen=True)
class Adapter:
    name: str
    config: Mapping[str, Any]

    def __post_init__(self) -> None:
        options = {"peft_type": "missing", **self.config}
        for option, value in options.items():
            allowed = option in _IMPLEMENTED | _WITHOUT_EFFECT or value in _CHOICES.get(option, ())
            if value and not allowed:
                raise self._refusal(f"has {option}={value!r}, which is not implemented")

    def settings(self) -> dict[str, Any]:
        """The options that decide what its tensors do."""
        names = ("r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern")
        return {name: self.config.get(name) or None for name in (*names, "ensure_weight_tying")}

    def over(self, base: Tensors, saved: Mapping[str, Stored]) -> Tensors:
        """What peft computes with: the base's tensors, some replaced and some updated."""
        stored, updates = dict(base.stored), {}
        tensors = {key.removeprefix("base_model.model."): tensor for key, tensor in saved.items()}
        copies = {}
        for key, tensor in tensors.items():
            tensor.require_floats()
            if factor := _FACTOR.fullmatch(key):
                name = _name_in(base, f"{factor['module']}.weight")
                updates[name] = self._update(factor["module"], bool(factor["embedding"]), tensors)
            elif "lora_" in key:
                raise self._refusal(f"has the tensor {key}, which is not implemented")
            elif self._is_copy(key):
                copies[_name_in(base, _WRAPPER.sub("", key))] = tensor
            else:  # the base's own tensor, which a tied head and embedding share
                name = _name_in(base, _WRAPPER.sub("", key))
                shared = name in (EMBEDDING, HEAD) and not base.head_differs
                stored |= dict.fromkeys((EMBEDDING, HEAD) if shared else (name,), tensor)
        stored |= copies
        if self.config.get("ensure_weight_tying") and not base.head_differs:
            if EMBEDDING in copies:
                stored[HEAD] = stored[EMBEDDING]
            if EMBEDDING in updates:
                updates[HEAD] = updates[EMBEDDING]
        for name, update in updates.items():
            shape = (update.b.shape[0], update.a.shape[1])[:: -1 if update.transposed else 1]
            if name not in stored or stored[name].shape != shape:
                problem = f"changes a {name} of shape {shape}, which its base model does not have"
                raise self._refusal(problem, "use the base model that it was trained on")
        return Tensors(stored, updates)

    def _update(self, module: str, embedding: bool, tensors: Mapping[str, Stored]) -> Update:
        pattern = "{}.lora_embedding_{}" if embedding else "{}.lora_{}.weight"
        a, b = (tensors.get(pattern.format(module, factor)) for factor in "AB")
        rank = self._setting(module, "rank_pattern", "r")
        if a is None or b is None or a.shape[:-1] != (rank,) or b.shape[1:] != (rank,):
            raise self._refusal(f"lacks two factors of rank {rank} for {module}", _MATCH)
        if not self._targets(module):
            raise self._refusal(f"has factors for {module}, which is not among its targets", _MATCH)
        alpha = self._setting(module, "alpha_pattern", "lora_alpha")
        scale = alpha / (rank**0.5 if self.config.get("use_rslora") else rank)
        return Update(a, b, scale, embedding)

    def _setting(self, module: str, patterns: str, otherwise: str) -> float:
        for pattern, value in (self.config.get(patterns) or {}).items():
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                return value
        return self.config.get(otherwise, 8)  # peft's default for both rank and alpha

    def _targets(self, module: str) -> bool:
        def among(option: str) -> bool:
            names = self.config.get(option) or []
            if isinstance(names, str):
                return names == "all-linear" or bool(re.fullmatch(names, module))
            return any(f".{module}".endswith(f".{name}") for name in names)

        if self.config.get("ensure_weight_tying") and f"{module}.weight" in (EMBEDDING, HEAD):
            return True
        layers, number = self.config.get("layers_to_transform"), re.search(r"\.(\d+)\.", module)
        layers = [layers] if isinstance(layers, int) else layers
        in_layers = not layers or not number or int(number[1]) in layers
        return among("target_modules") and in_layers and not among("exclude_modules")

    def _is_copy(self, key: str) -> bool:
        """Whether the tensor belongs to a module that was copied and trained whole."""
        names = self.config.get("modules_to_save") or []
        return ".original_module." not in key and any(f"{name}." in key for name in names)

    def _refusal(self, problem: str, remedy: str = _MERGE) -> ModelError:
        return ModelError(f"The adapter in {self.name} {problem}; {remedy}.")


def _name_in(base: Tensors, name: str) -> str:
    """The base and the adapter may each have been saved with or without a task's head."""
    spellings = (name, f"model.{name}", f"bert.{name}", name.removeprefix("bert."))
    return next((spelling for spelling in spellings if spelling in base), name)
