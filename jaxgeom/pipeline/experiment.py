"""What a preset is, and running one from collection to report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxgeom.errors import JaxgeomError
from jaxgeom.pipeline.settings import Collection

RUN_STAGES = ("geometry", "layers", "correctness", "paths")
"""What `analyze` writes for a run."""


@dataclass(frozen=True)
class Preset:
    """A named experiment: `run(collection, out)` does the work and prints its tables.

    `accepts` lists the fields of the collection that it uses, if it does not use them all.
    """

    summary: str
    collection: Collection
    run: Callable[[Collection, Path], None]
    accepts: tuple[str, ...] | None = None

    def with_options(self, options: Mapping[str, Any]) -> Collection:
        if self.accepts is not None and (unused := sorted(set(options) - set(self.accepts))):
            flags = ", ".join("--" + name.replace("_", "-") for name in unused)
            raise JaxgeomError(f"This preset has no use for {flags}; leave that out.")
        return replace(self.collection, **options)


def geometry_experiment(collection: Collection, out: Path) -> None:
    """Trajectories, their geometry and the endpoint operators."""
    from jaxgeom.engine import hosts
    from jaxgeom.pipeline.collect import collect_run
    from jaxgeom.store.provenance import require_room_for

    require_room_for(out, (*RUN_STAGES, "operators"))
    collect_run(collection, out)  # first, so that a refusal does not wait for the imports below
    if not hosts.is_first():
        return

    from jaxgeom.pipeline.geometry import analyze
    from jaxgeom.pipeline.operators import train_operators
    from jaxgeom.report.page import show, write_report
    from jaxgeom.store.writer import sole_writer

    with sole_writer(out):
        analyze(out)
        if collection.coordinator:
            # Orbax saves nothing once the other hosts have finished and gone.
            print(f"To train the operators, run `jaxgeom train-operators {out}` on one host.")
        else:
            report = write_report(out)  # Training can take long, and this is worth reading.
            print(f"Training the operators. The geometry is already in {report}", flush=True)
            train_operators(out)
        show(out, "operators", "layers", "geometry", "correctness")


def obqa_experiment(collection: Collection, out: Path) -> None:
    """The Hamiltonian paper's analysis of the eOBQA chains."""
    from jaxgeom.pipeline.energy import reproduce_obqa
    from jaxgeom.report.page import show

    reproduce_obqa(out, data=collection.data, model=collection.model, limit=collection.limit)
    show(out, "energy")
