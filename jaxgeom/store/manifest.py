"""manifest.json: what a run is, and the format it is stored in."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.store.integrity import FORMAT_VERSION, refuse_newer

MANIFEST = "manifest.json"
# What every reader takes for granted in an identity.
_IDENTITY = {"model", "revision", "dtype", "task", "delimiter", "examples", "samples", "seed"}
_IDENTITY |= {"temperature", "max_new_tokens", "max_prompt_tokens"}
_MODEL = {"model", "revision", "model_digest", "first_rows_digest"}


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise JaxgeomError(
            f"{folder} is not a run folder, as it has no {MANIFEST}; give the folder that "
            "`jaxgeom collect` or a preset wrote."
        )
    damaged = JaxgeomError(f"{path} is damaged or not jaxgeom's; restore it, or use a new folder.")
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged from error
    refuse_newer(folder, manifest, FORMAT_VERSION)
    match manifest:
        case {"format_version": int(), "identity": dict(identity)} if identity.keys() >= _IDENTITY:
            return manifest
    raise damaged


def begun_with(folder: Path) -> dict[str, Any]:
    """A run's identity, with what else a later start must keep: its config and stop tokens."""
    manifest = read_manifest(folder)
    return manifest["identity"] | {
        key: manifest.get(key) for key in ("model_config", "stop_tokens")
    }


def same_model(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two identities name one model, wherever its folder was.

    The first release gave a folder's `first_rows_digest` as its revision. That decides only
    where one of the two knows nothing better.
    """
    if "model_digest" in one and "model_digest" in other:
        return one["model_digest"] == other["model_digest"]
    return any(
        a["revision"] in (b["revision"], b.get("first_rows_digest"))
        for a, b in ((one, other), (other, one))
    )


def model_label(identity: Mapping[str, Any]) -> str:
    revision = _short_revision(identity)
    return f"{identity.get('model')}" + (f" (revision {revision})" if revision else "")


def _short_revision(identity: Mapping[str, Any]) -> str:
    """An adapter's has two parts, of which either may differ."""
    revision = identity.get("model_digest") or identity.get("revision") or ""
    return "+".join(part[:10] for part in revision.split("+"))


def refuse_a_run(folder: Path, purpose: str) -> None:
    if (folder / MANIFEST).exists():
        raise JaxgeomError(f"{folder} holds a run; give the {purpose} a folder of its own.")


def refuse_another_run(out: Path, source: Path) -> None:
    """Results of `source` in another run's folder would pass for that run's own."""
    if (out / MANIFEST).exists() and out.resolve() != source.resolve():
        raise JaxgeomError(
            f"{out} holds another run, whose results would be lost; change {option('out')}."
        )


def require_same_run(folder: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Refuse to mix chains of two models, inputs or ways of decoding, naming what differs."""
    changes = [
        f"{key} was {stored.get(key)} and is now {wanted.get(key)}"
        for key in {**wanted, **stored}
        if key not in {*_MODEL, "fp8_products"} and stored.get(key) != wanted.get(key)
    ]
    if not same_model(stored, wanted):
        changes.insert(
            0,
            f"revision was {_short_revision(stored)} and is now {_short_revision(wanted)}, as the "
            "model has other weights, config, tokenizer, template or stop tokens",
        )
    if differences := ", ".join(changes):
        raise JaxgeomError(
            f"{folder} holds a different run ({differences}); repeat its settings to resume it, or "
            f"choose another {option('out')}."
        )
    if (begun := stored.get("fp8_products")) != wanted.get("fp8_products"):
        raise JaxgeomError(
            f"{folder} was begun on a device that {'multiplies' if begun else 'does not multiply'} "
            "in fp8, and the states of the one here would differ; resume it on the same kind of "
            f"device, or choose another {option('out')}."
        )
