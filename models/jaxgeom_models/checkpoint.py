"""A model's files, from the hub or a folder: config and tokenizer first, weights on demand."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from rich.filesize import decimal

from jaxgeom_models import digests
from jaxgeom_models.adapter import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Adapter
from jaxgeom_models.decoder_config import FAMILIES, DecoderConfig, decoder_settings
from jaxgeom_models.errors import ModelError
from jaxgeom_models.hub import download_folder, download_model, free_disk
from jaxgeom_models.safetensors_files import list_tensors
from jaxgeom_models.tensors import EMBEDDING, Tensors
from jaxgeom_models.tokenizer import TOKENIZER, VOCABULARIES, end_of_turn, load_tokenizer

_SMALL_FILES = ("*.json", "*.jinja", "*.txt", "tokenizer.model")
_CONFIG, _GENERATION, _TEMPLATE = "config.json", "generation_config.json", "chat_template.jinja"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_NOTES_ON_SAVING = ("_name_or_path", "dtype", "torch_dtype", "transformers_version", "use_cache")


@dataclass(frozen=True)
class Checkpoint:
    """A model in the Hugging Face layout, with its LoRA adapter. Opening one downloads no weights.

    Attributes:
      name: its hub id, or its folder's whole path.
      folder: where its files are.
      commit: of a model on the hub; None for a folder.
      base: the model that an adapter was trained on, unless its weights lie beside the adapter.

    Example:
      checkpoint = Checkpoint.open("HuggingFaceTB/SmolLM2-135M-Instruct")
      ids = checkpoint.tokenizer().encode("What is 17 + 25?")
      engine = Engine(Decoder.load(checkpoint), checkpoint.stop_tokens())
    """

    name: str
    folder: Path
    commit: str | None
    base: "Checkpoint | None" = None

    @classmethod
    def open(cls, source: str | Path, commit: str | None = None) -> Self:
        """Find a model, and download its config and tokenizer if need be.

        Args:
          source: a hub id or a folder.
          commit: an earlier `revision`, which pins what is on the hub. A folder is taken as it is.

        Returns:
          The checkpoint, with its base if it is an adapter.
        """
        own, _, of_base = (commit or "").partition("+")
        opened = cls._locate(source, own or None)
        if not opened._adapter or (not opened.commit and opened._has_own_model()):
            return opened
        name, stated = map(opened._adapter.config.get, ("base_model_name_or_path", "revision"))
        remedy = (
            f"correct base_model_name_or_path in its {ADAPTER_CONFIG}, or put the base model's "
            "files beside it"
        )
        if not name:
            raise ModelError(f"{source} holds an adapter that names no base model; {remedy}.")
        try:
            base = cls._locate(name, of_base or stated)
        except ModelError as error:
            raise ModelError(
                f"{source} holds an adapter whose base model cannot be opened: {error} "
                f"If that is not the base, {remedy}."
            ) from error
        if base._adapter:
            raise ModelError(f"The base of the adapter {source} holds an adapter too; {remedy}.")
        return replace(opened, base=base)

    @property
    def config(self) -> dict[str, Any]:
        """config.json, corrected by the weights once they are on this machine.

        A head that differs from the embedding is not tied, and an adapter may bring more tokens.
        """
        config = dict((self.base or self)._stated_config)
        tied = config.get("tie_word_embeddings")
        if (tied or self._adapter) and self.has_weights():
            if tied and self._tensors.head_differs:
                config["tie_word_embeddings"] = False
            if self._adapter and EMBEDDING in self._tensors:
                config["vocab_size"] = self._tensors.stored[EMBEDDING].shape[0]
        return config

    @cached_property
    def revision(self) -> str:
        """The hub commit, or a digest of all that decides a folder's chains. See docs/models.md.

        An adapter's is followed by "+" and the commit of its base, if that is on the hub.
        """
        if self.base and (self.commit or self.base.commit):
            own = self.commit or self._digest(self._adapter_digest())
            return f"{own}+{self.base.revision}"
        return self.commit or self._digest(digests.weights_digest(self.tensors()))

    @cached_property
    def identity(self) -> dict[str, str]:
        """What a run keeps in order to know its model again."""
        identity = {"model": self.name, "revision": self.revision}
        if not self.commit:
            identity["model_digest"] = self.revision
        if not self.commit and not self._adapter:  # The first release ignored adapters.
            identity["first_rows_digest"] = digests.first_rows_digest(self.config, self._files())
        return identity

    def tokenizer(self) -> Any:
        """The model's tokenizer, with its chat template.

        Returns:
          A transformers tokenizer, whose ids are those of the model's tokenizer.json.
        """
        return self._tokenizer

    def former_tokenizer(self) -> Any | None:
        """AutoTokenizer's, with which the first release began its runs; None if it loses text."""
        owner, family = self._vocabulary_owner, self.config.get("model_type", "")
        former = load_tokenizer(owner.name, owner.folder, family, by_label=True)
        ids = former.encode("Two words", add_special_tokens=False)
        return former if self._tokenizer.decode(ids).strip() == "Two words" else None

    @cached_property
    def end_of_turn(self) -> int | None:
        """The token with which the chat template closes a reply."""
        return end_of_turn(self._tokenizer)

    def stop_tokens(self) -> frozenset[int]:
        """The tokens at which a chain stops.

        Returns:
          The chat template's end of turn, and every end token that a config names.
        """
        named = [self.end_of_turn, self._tokenizer.eos_token_id, self.config.get("eos_token_id")]
        for each in filter(None, (self, self.base)):
            if (each.folder / _GENERATION).exists():
                named.append(each._read_json(_GENERATION).get("eos_token_id"))
        return frozenset(int(t) for ids in named if ids is not None for t in np.atleast_1d(ids))

    def has_weights(self) -> bool:
        """Whether `tensors` has all its files on this machine."""
        files = (self.base or self)._files()
        if self._adapter:
            files.append(self.folder / ADAPTER_WEIGHTS)
        return all(file.exists() for file in files)

    def download_bytes(self) -> int:
        """What `tensors` has yet to download, by the index or else by the config; 0 if unknown."""
        model = self.base or self
        if not model.commit or model.has_weights():
            return 0
        size, config = 0, model._stated_config
        if (entry := model._entry()).endswith(".index.json"):
            size = (model._read_json(entry).get("metadata") or {}).get("total_size") or 0
        if not size and config.get("model_type") in FAMILIES:
            each = 4 if "float32" in (config.get("dtype"), config.get("torch_dtype")) else 2
            size = each * DecoderConfig.from_dict(config).parameters
        begun = model.folder.parent.parent.glob("blobs/*.incomplete")
        here = sum(file.stat().st_size for file in (*model._files(), *begun) if file.exists())
        return max((size or 0) - here, 0)

    def tensors(self) -> Tensors:
        """The weights, with any adapter merged as they are read. They are downloaded if need be."""
        if self._adapter:
            self._fetch_adapter()
        (self.base or self)._fetch_weights()
        if self.config.get("model_type") in FAMILIES:
            config = DecoderConfig.from_dict(self.config)
            self._tensors.require_understood(r"model\.layers", config.layers, config.accounts_for)
        return self._tensors

    @classmethod
    def _locate(cls, source: str | Path, commit: str | None) -> Self:
        if Path(source).is_dir():
            folder = Path(source).resolve()
            return cls(str(folder), folder, None)
        folder = download_model(str(source), commit, _SMALL_FILES, quiet=True)
        return cls(str(source), folder, folder.name)

    def _has_own_model(self) -> bool:
        weights = (_WEIGHTS, _INDEX, "pytorch_model*.bin")
        return (self.folder / _CONFIG).exists() and any(any(self.folder.glob(w)) for w in weights)

    @cached_property
    def _stated_config(self) -> dict[str, Any]:
        return self._read_json(_CONFIG)

    @cached_property
    def _adapter(self) -> Adapter | None:
        if not any((self.folder / name).exists() for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS)):
            return None
        return Adapter(self.name, self._read_json(ADAPTER_CONFIG))

    @cached_property
    def _vocabulary_owner(self) -> "Checkpoint":
        own = any((self.folder / name).exists() for name in VOCABULARIES)
        return self if own else self.base or self

    @cached_property
    def _tokenizer(self) -> Any:
        owner = self._vocabulary_owner
        tokenizer = load_tokenizer(owner.name, owner.folder, self.config.get("model_type", ""))
        if owner is not self and (self.folder / _TEMPLATE).exists():
            tokenizer.chat_template = (self.folder / _TEMPLATE).read_text("utf-8")
        # Fine-tuners often add it as an ordinary token, which would end up in a reply's text.
        if (token := end_of_turn(tokenizer)) is not None:
            tokenizer.backend_tokenizer.add_special_tokens([tokenizer.added_tokens_decoder[token]])
        return tokenizer

    @cached_property
    def _tensors(self) -> Tensors:
        model = self.base or self
        tied = bool(model._stated_config.get("tie_word_embeddings"))
        tensors = Tensors.named(list_tensors(model._files()), tied)
        if self._adapter:
            return self._adapter.over(tensors, list_tensors([self.folder / ADAPTER_WEIGHTS]))
        return tensors

    def _entry(self) -> str:
        """The file that transformers starts from. One file goes before an index."""
        single = (self.folder / _WEIGHTS).exists() or not (self.folder / _INDEX).exists()
        return self._stated_config.get("transformers_weights") or (_WEIGHTS if single else _INDEX)

    def _files(self) -> list[Path]:
        names = {entry := self._entry()}
        if entry.endswith(".index.json"):
            names = set(self._read_json(entry, "weight_map")["weight_map"].values())
        return [self.folder / name for name in sorted(names)]

    def _fetch_weights(self) -> None:
        if (size := self.download_bytes()) and size > (free := free_disk(self.folder)):
            raise ModelError(
                f"The download of {self.name} needs {decimal(size)}, and the disk of "
                f"{download_folder()} has {decimal(free)} free; free some space, or set HF_HOME to "
                "a folder on a larger disk."
            )
        if self.commit and not self.has_weights() and self._entry() == _INDEX:
            download_model(self.name, self.commit, [_WEIGHTS])  # The index may be stale.
        if self.commit and not self.has_weights():
            download_model(self.name, self.commit, [file.name for file in self._files()])
        if not any(file.name != ADAPTER_WEIGHTS for file in self.folder.glob("*.safetensors")):
            raise self._pickled("weights")

    def _fetch_adapter(self) -> None:
        if self.commit and not (self.folder / ADAPTER_WEIGHTS).exists():
            download_model(self.name, self.commit, [ADAPTER_WEIGHTS])
        if not (self.folder / ADAPTER_WEIGHTS).exists():
            raise self._pickled("weights for its adapter")

    def _pickled(self, what: str) -> ModelError:
        return ModelError(
            f"{self.name} has no .safetensors {what}, and pickled ones (.bin, .pt) are never "
            "loaded; convert them, or use a copy of the model that has safetensors."
        )

    def _adapter_digest(self) -> str:
        """Needs none of the base's weights, for which a commit stands."""
        assert self._adapter
        self._fetch_adapter()
        saved = Tensors(list_tensors([self.folder / ADAPTER_WEIGHTS]))
        return digests.digest([digests.weights_digest(saved), self._adapter.settings()])

    def _digest(self, weights: str) -> str:
        tokenizer, file = self._tokenizer, self._vocabulary_owner.folder / TOKENIZER
        stated = (self.base or self)._stated_config
        if stated.get("model_type") in FAMILIES:
            settings = decoder_settings(stated)
            del settings["tie_word_embeddings"]  # The weights tell.
        else:
            settings = {key: stated[key] for key in stated if key not in _NOTES_ON_SAVING}
        words = digests.vocabulary_digest(file) if file.exists() else tokenizer.get_vocab()
        turns = [tokenizer.chat_template, tokenizer.bos_token, sorted(self.stop_tokens())]
        return digests.digest([weights, settings, words, turns])

    def _read_json(self, name: str, *keys: str) -> dict[str, Any]:
        unreadable = ModelError(
            f"{self.name} has no readable {name}; give a model in the Hugging Face layout "
            "(config.json, a tokenizer and safetensors weights), or an adapter that peft saved."
        )
        try:
            content = json.loads((self.folder / name).read_bytes())
        except (FileNotFoundError, ValueError) as error:
            raise unreadable from error
        if not isinstance(content, dict) or not all(key in content for key in keys):
            raise unreadable
        return content
