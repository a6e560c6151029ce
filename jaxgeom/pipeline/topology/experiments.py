"""What the topology presets run. Importing this loads nothing heavy."""

from pathlib import Path

from jaxgeom.analysis.topology.options import GuideOptions, TopologyOptions
from jaxgeom.pipeline.settings import Collection


def topology_experiment(collection: Collection, out: Path) -> None:
    """Chains and their diagrams in one pass, then the correlation and collapse studies."""
    from jaxgeom.pipeline.collect import collect_run
    from jaxgeom.pipeline.topology.recording import DiagramRecorder
    from jaxgeom.pipeline.topology.study import WRITES, measure_topology
    from jaxgeom.report.page import show
    from jaxgeom.store.provenance import require_room_for

    require_room_for(out, WRITES)
    with DiagramRecorder(out, TopologyOptions()) as recorder:
        run = collect_run(collection, out, recorder)
    measure_topology(run, model=collection.model)
    show(out, "topology", "correctness")


def guided_experiment(collection: Collection, out: Path) -> None:
    """Topology-guided decoding against greedy decoding and its two controls."""
    from jaxgeom.pipeline.topology.guided import guided_study
    from jaxgeom.report.page import show

    guided_study(collection, out, GuideOptions())
    show(out, "guided")
