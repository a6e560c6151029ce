"""A trained operator with its probes: predicting, saving and loading."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxgeom.chains.views import RunView
from jaxgeom.errors import JaxgeomError
from jaxgeom.store.manifest import MANIFEST, model_label, read_manifest, same_model
from jaxgeom.store.run import Run
from jaxgeom.store.view import View
from jaxgeom.training import checkpoints
from jaxgeom.training.endpoints import as_states
from jaxgeom.training.fitting import apply
from jaxgeom_models.operators import Architecture, Operator
from jaxgeom_models.probe import Probe
from jaxgeom_models.sharding import make_mesh


@dataclasses.dataclass(frozen=True, repr=False)
class TrainedOperator:
    """An operator, the probes that read its predictions, and where its training states came from.

    Attributes:
      probes: "own" reads the model's own answer token, "gold" the right one; either may be absent.
      source: for a run, its identity (model, revision, task, decoding), the target, the view,
        and the hashes of the prompts that were fitted on.
    """

    operator: Operator
    probes: dict[str, Probe]
    source: dict[str, Any]

    def __repr__(self) -> str:
        size = self.operator.architecture
        return (
            f"TrainedOperator({size.kind}, {size.parameters:,} parameters, width {size.width}, "
            f"model {self.source.get('model')}, probes {list(self.probes)})"
        )

    @property
    def view(self) -> View:
        """Which of a run's states it was trained on."""
        return View(**self.source.get("view", {}))

    def predict(
        self,
        starts: Run | ArrayLike,
        seconds: ArrayLike | None = None,
        *,
        model: str | None = None,
    ) -> np.ndarray:
        """Predict the target state of each chain.

        Args:
          starts: a run, which must be of the model that the operator was trained on, and is read
            in the operator's `view`; or h0, [n d].
          seconds: h1, [n d], for turbo and ridge_velocity.
          model: the name of the arrays' model. Without it, only their width is checked.

        Returns:
          The predicted states, [n d].

        Example:
          jaxgeom.load_operator("turbo").predict(h0, h1)
        """
        size = self.operator.architecture
        if isinstance(starts, Run):
            self.require_model(starts.manifest["identity"])
            seen = RunView(starts, self.view)
            starts, seconds = seen.anchors("start"), seen.anchors("second")
        elif model is not None:
            self.require_model({"model": model})
        states = [as_states(starts, "starts")]
        if states[0].shape[1] != size.width:
            raise JaxgeomError(
                f"These states have width {states[0].shape[1]} and the operator was trained on "
                f"width {size.width}; use an operator trained on this model's states."
            )
        if size.uses_velocity:
            if seconds is None:
                raise JaxgeomError(f"{size.kind} needs each chain's second state; pass `seconds`.")
            states.append(as_states(seconds, "seconds", states[0].shape))
        broken = np.flatnonzero(~np.isfinite(states).all(axis=(0, 2)))
        if len(broken):
            raise JaxgeomError(
                f"{len(broken)} chain(s), the first at row {broken[0]}, have missing or "
                "non-finite states; pass the states of the others."
            )
        return apply(self.operator, *states)

    def answer_tokens(self, predicted: np.ndarray, probe: str = "own") -> np.ndarray:
        """The token that a probe reads from each of `predict`'s states."""
        self.require_probe(probe)
        return apply(self.probes[probe], predicted)

    def require_probe(self, probe: str) -> None:
        if probe not in self.probes:
            raise JaxgeomError(
                f"This operator has no {probe!r} probe (it has {list(self.probes) or 'none'}); "
                "choose one it has, or train on chains with at least two different answers."
            )

    def require_model(self, identity: Mapping[str, Any]) -> None:
        """Refuse another model's states. Revisions decide where both are known, else names."""
        if identity.get("revision") and self.source.get("revision"):
            same = same_model(self.source, identity)
        else:
            same = self.source.get("model") in (None, identity["model"])
        if not same:
            raise JaxgeomError(
                f"This operator was trained on states of {model_label(self.source)}, not "
                f"{model_label(identity)}; train one on a run of that model."
            )

    def save(self, folder: str | Path) -> None:
        """Write the operator and its probes into `folder`, for `load_operator`."""
        about = {
            "architecture": dataclasses.asdict(self.operator.architecture),
            "classes": {name: len(probe.tokens[...]) for name, probe in self.probes.items()},
            "source": self.source,
        }
        checkpoints.save_checkpoint(folder, nnx.to_pure_dict(nnx.state(self._parts())), about)

    def _parts(self) -> nnx.Dict:
        return nnx.Dict(operator=self.operator, **self.probes)


def checkpoint_folder(run: Path, target: str, kind: str) -> Path:
    return run / "operators" / target / kind


def load_operator(folder: str | Path, *, mesh: Mesh | None = None) -> TrainedOperator:
    """Open a saved operator.

    Args:
      folder: what `train_operators` or an operator's `save` wrote, such as RUN/operators/end/turbo.
      mesh: the devices to put it on. By default its weights span all of them.

    Returns:
      The operator with its probes. `predict` gives states, and `answer_tokens` reads those.

    Example:
      operator = jaxgeom.load_operator("runs/demo/operators/before_answer/turbo")
      tokens = operator.answer_tokens(operator.predict(jaxgeom.Run("runs/demo")))
    """
    about = checkpoints.read_about(folder)
    if "architecture" not in about:
        raise JaxgeomError(
            f"{folder} holds another kind of checkpoint; give a saved operator, such as "
            "RUN/operators/end/turbo."
        )
    mesh = mesh or make_mesh()
    size = Architecture(**about["architecture"])
    probes = {name: Probe(size.width, count, mesh) for name, count in about["classes"].items()}
    trained = TrainedOperator(
        Operator(size, mesh), probes, _completed(about["source"], Path(folder))
    )
    parts = trained._parts()
    nnx.update(parts, checkpoints.restore_checkpoint(folder, nnx.to_pure_dict(nnx.state(parts))))
    return trained


def _completed(source: dict[str, Any], folder: Path) -> dict[str, Any]:
    """An operator of the first release takes the full digest that its run gained on resuming."""
    run = (folder / "../../..").resolve()
    if "model_digest" in source or not (run / MANIFEST).exists():
        return source
    identity = read_manifest(run)["identity"]
    if "model_digest" in identity and identity["revision"] == source.get("revision"):
        return source | {"model_digest": identity["model_digest"]}
    return source
