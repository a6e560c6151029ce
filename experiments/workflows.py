"""What a preset is, and what each runs. Importing this loads nothing heavy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jaxgeom
from jaxgeom.analysis.topology.options import GuideOptions, TopologyOptions
from jaxgeom.cli.terminal import show
from jaxgeom.cli.verbosity import say
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.stages import RUN_STAGES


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
            flags = ", ".join(map(option, unused))
            raise JaxgeomError(f"This preset has no use for {flags}; leave that out.")
        return replace(self.collection, **options)


def geometry_experiment(collection: Collection, out: Path) -> None:
    """Trajectories, their geometry and the endpoint operators."""
    from jaxgeom.engine import hosts
    from jaxgeom.pipeline.collection.collect import collect_run
    from jaxgeom.store.provenance import claim, require_room_for

    require_room_for(out, stages := (*RUN_STAGES, "operators"))
    collect_run(collection, out)  # first, so that a refusal does not wait for analysis to load
    if not hosts.is_first():
        return

    with claim(out, stages):
        jaxgeom.analyze(out)
        report = jaxgeom.write_report(out)  # Training can take long; this is worth reading.
        say(f"Training the operators. The geometry is already in {report}")
        jaxgeom.train_operators(out)
        show(out, "geometry", "drift", "correctness", "layers", "operators")


def obqa_experiment(collection: Collection, out: Path) -> None:
    """The Hamiltonian paper's analysis of the eOBQA chains."""
    from jaxgeom.chains.eobqa import download_eobqa

    data = download_eobqa(out) if collection.data is None else collection.data
    jaxgeom.energy(data, out, model=collection.model, limit=collection.limit, published=True)
    show(out, "energy")


def solutions_experiment(collection: Collection, out: Path) -> None:
    """GSM8K's marked solutions, replayed and screened with their writer held fixed."""
    from experiments.solutions import download_solutions, solution_rows
    from jaxgeom.engine import hosts
    from jaxgeom.pipeline.replay.replay import replay_run
    from jaxgeom.pipeline.replay.settings import Replay
    from jaxgeom.store.provenance import require_room_for
    from jaxgeom_models.checkpoint import Checkpoint
    from jaxgeom_models.decoder_config import DecoderConfig

    require_room_for(out, ["screening"])
    hosts.join(collection.coordinator, collection.hosts, collection.host_index)
    if collection.data is None and hosts.is_first():
        download_solutions(out)
    with hosts.together():
        hosts.require_shared(out)  # The others find the first host's download there.
    path = download_solutions(out) if collection.data is None else Path(str(collection.data))
    rows, layers = solution_rows(path, collection.limit), collection.layers
    if layers is None:
        depth = DecoderConfig.from_dict(Checkpoint.open(collection.model).config).layers
        layers = sorted({round(depth * fifths / 5) for fifths in range(1, 5)})
    settings = replace(collection, data=None, limit=None, layers=layers)
    run = replay_run(settings, out, Replay(rows))
    if hosts.is_first():
        jaxgeom.screen(run, hold=["writer"])
        show(out, "screening")


def topology_experiment(collection: Collection, out: Path) -> None:
    """Chains and their diagrams in one pass, then the correlation and collapse studies."""
    from jaxgeom.pipeline.collection.collect import collect_run
    from jaxgeom.pipeline.topology.measure import WRITES, measure_topology
    from jaxgeom.pipeline.topology.recording import DiagramRecorder
    from jaxgeom.store.provenance import require_room_for

    require_room_for(out, WRITES)
    with DiagramRecorder(out, TopologyOptions()) as recorder:
        run = collect_run(collection, out, recorder)
    measure_topology(run, model=collection.model, device_memory=collection.device_memory)
    show(out, "topology", "drift", "correctness")


def guided_experiment(collection: Collection, out: Path) -> None:
    """Topology-guided decoding against greedy decoding and its two controls."""
    from jaxgeom.pipeline.topology.guided import guided_study

    guided_study(collection, out, GuideOptions())
    show(out, "guided")


def portability_experiment(collection: Collection, out: Path) -> None:
    """This machine's kernels, decoder and training against the stored references."""
    from jaxgeom.engine import hosts
    from jaxgeom.pipeline.portability import check_portability, host_folder

    hosts.join(collection.coordinator, collection.hosts, collection.host_index)
    checks = check_portability(out, across_hosts=bool(collection.coordinator)).checks
    show(host_folder(out), "portability")
    if failed := [f"{each.name} ({each.setting})" for each in checks if not each.passed]:
        raise JaxgeomError(
            f"{len(failed)} of {len(checks)} checks failed, the first being {failed[0]}; do not "
            "rely on this machine's results until it passes, with another JAX version or backend."
        )
