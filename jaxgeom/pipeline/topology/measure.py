"""The topology stage of a run: diagrams of every chain, then the studies."""

from pathlib import Path

import numpy as np

from jaxgeom.analysis.topology.options import TopologyOptions, check_tokens
from jaxgeom.analysis.topology.result import Topology, summarise_topology
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.engine import Request
from jaxgeom.errors import notices, option
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.progress import CollectionProgress
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.pipeline.correctness.measure import save_correctness
from jaxgeom.pipeline.geometry.paths import save_paths
from jaxgeom.pipeline.topology.recording import DiagramRecorder
from jaxgeom.result import DataFrame
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import claim
from jaxgeom.store.records import plain
from jaxgeom.store.run import Run
from jaxgeom.tasks import load_examples

WRITES = ("topology", "correctness", "paths")


@takes(TopologyOptions)
def measure_topology(
    run: str | Path | Run,
    options: TopologyOptions,
    *,
    model: str | Path | None = None,
    device_memory: float | None = None,
) -> Topology:
    """Measure a run's attention and save results/topology.json. The same call resumes.

    It is the command `jaxgeom topology`, and `jaxgeom.topology` is another name for it. Chains
    whose diagrams are not stored yet are read through the model again.

    Args:
      run: A run, or its folder.
      model: Where the run's model is now, if it has moved. Any other model is refused.
      device_memory: The most GB that reading the chains takes on each device, a CPU included.
      {TopologyOptions}

    Returns:
      The means of the measures, the studies that apply, and each chain's measures in its `table`.

    Example:
      result = jaxgeom.measure_topology("runs/demo", threshold=0.1)
      print(result.means["total_persistence"], result.table.persistence_gain.max())
    """
    use_compilation_cache()
    run = Run(run)
    origin = Origin((Input.of(run),), plain(options))
    with claim(run.path, WRITES, origin), DiagramRecorder(run.path, options) as recorder:
        recorder.identity = run.manifest["identity"]
        finite = [i for i, record in enumerate(run.records) if record.stop_reason != "non_finite"]
        if missing := [index for index in finite if recorder.read(run, index) is None]:
            _read_again(Setup.of(run, model, device_memory=device_memory), missing, recorder)
        layers = run.manifest["model_config"]["num_hidden_layers"]
        diagrams = (recorder.read(run, index) for index in range(len(run)))
        result = summarise_topology(_known(run), diagrams, layers, options)
        result.save(run.path, origin)
        save_correctness(run, run.path)
        save_paths(run, run.path)
    return result


topology = measure_topology


def _read_again(setup: Setup, indices: list[int], recorder: DiagramRecorder) -> None:
    run, requests = setup.run, []
    for index in indices:
        text = np.concatenate(parts := run.tokens(index))
        edits = setup.edits.placed(run.records[index].example, len(parts[0]), len(text))
        requests.append(Request(text, 0, (index, 0), edits=edits))
    longest, limit = max(request.positions for request in requests), recorder.options.max_tokens
    remedy = f"collect with a lower {option('max_prompt_tokens')}, or raise {option('max_tokens')}"
    check_tokens("The longest chain", longest, limit, remedy)
    notices.info(f"Reading the attention of {len(indices):,} chains")
    engine = setup.engine(setup.load(requests), attention=True, heads=recorder.heads)
    with CollectionProgress(requests, len(run) - len(requests)) as progress:
        for done in engine.generate(requests, progress.on_step):
            record, tokens = run.records[indices[done.index]], run.tokens(indices[done.index])
            recorder.record((record.example, record.sample), *tokens, done)
            progress.on_completion(done)
    recorder.wait()


def _known(run: Run) -> DataFrame:
    """What the run says of each chain. Only the synthetic task knows a problem's steps."""
    names = ["example", "sample", "id", "prompt_hash", "stop_reason", "correct", "mean_logprob"]
    prompt, about = run.prompt_lengths, run.about
    new = np.array([len(run.tokens(index)[1]) for index in range(len(run))], int)
    known = run.to_frame().reindex(columns=names)
    known = known.assign(prompt_tokens=prompt, new_tokens=new, tokens=prompt + new, steps=None)
    if about.task == "synthetic":
        steps = run.manifest["invocations"][-1]["settings"]["steps"]
        data = load_examples("synthetic", limit=about.examples, seed=about.seed, steps=steps)
        known["steps"] = [data.examples[example].steps for example in known.example]
    return known
