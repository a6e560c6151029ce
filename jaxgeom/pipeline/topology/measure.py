"""The topology stage of a run: diagrams of every chain, then the studies."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxgeom.analysis.topology.measures import Families
from jaxgeom.analysis.topology.options import TopologyOptions, check_tokens
from jaxgeom.analysis.topology.result import Topology, summarise_topology
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import JaxgeomError, notices, option
from jaxgeom.pipeline.correctness.measure import save_correctness
from jaxgeom.pipeline.geometry.paths import save_paths
from jaxgeom.pipeline.topology.recording import DiagramRecorder
from jaxgeom.store.chain import ChainRecord
from jaxgeom.store.manifest import same_model
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import claim
from jaxgeom.store.records import plain
from jaxgeom.store.results import write_result
from jaxgeom.store.run import Run
from jaxgeom.tasks import load_examples

WRITES = ("topology", "correctness", "paths")
_Text = tuple[ChainRecord, np.ndarray, np.ndarray]  # with its prompt's and its own tokens


def measure_topology(
    run: str | Path | Run, *, model: str | Path | None = None, **options: Any
) -> Topology:
    """Measure a run's attention and save results/topology.json; the same call resumes.

    Chains whose diagrams are not stored yet are read through the model again; give `model` if its
    folder has moved. `options` are the fields of `TopologyOptions`.
    """
    use_compilation_cache()
    settings = TopologyOptions(**options)
    run = run if isinstance(run, Run) else Run.open(run)
    identity = run.manifest["identity"]
    texts = [(record, *run.tokens(index)) for index, record in enumerate(run.records)]
    origin = Origin((Input.of(run),), plain(settings))
    with claim(run.path, WRITES, origin), DiagramRecorder(run.path, settings) as recorder:
        recorder.belongs_to(identity)
        finite = [text for text in texts if text[0].stop_reason != "non_finite"]
        if missing := [text for text in finite if _read(recorder, text) is None]:
            _read_again(run, model or identity["model"], missing, recorder)
        layers = run.manifest["model_config"]["num_hidden_layers"]
        about = plain(settings) | {name: identity[name] for name in ("task", "samples")}
        result = summarise_topology(_described(run, texts, recorder), layers, about)
        write_result(run.path, "topology", result.summary(), result.chains, origin)
        save_correctness(run, run.path)
        save_paths(run, run.path)
    return result


def _read(recorder: DiagramRecorder, text: _Text) -> Families | None:
    record, prompt, tokens = text
    return recorder.read((record.example, record.sample), prompt, tokens)


def _read_again(run: Run, model: str | Path, texts: list[_Text], recorder: DiagramRecorder) -> None:
    from rich.console import Console
    from rich.progress import track

    from jaxgeom.engine import Engine, Request
    from jaxgeom.pipeline.collection.job import open_model
    from jaxgeom.pipeline.topology.texts import load_decoder

    requests = [Request(np.concatenate([prompt, tokens]), 0) for _, prompt, tokens in texts]
    longest, limit = max(request.positions for request in requests), recorder.options.max_tokens
    remedy = f"collect with a lower {option('max_prompt_tokens')}, or raise {option('max_tokens')}"
    check_tokens("The longest chain", longest, limit, remedy)
    identity = run.manifest["identity"]
    checkpoint = open_model(model, identity)
    if not same_model(identity, checkpoint.identity):
        raise JaxgeomError(
            f"{checkpoint.name} is not the model that wrote {run.path}, which was "
            f"{identity['model']} at {identity['revision'][:10]}; give that one as "
            f"{option('model')}."
        )
    notices.info(f"Reading the attention of {len(texts):,} chains")
    decoder = load_decoder(checkpoint, requests, identity["dtype"])
    completions = Engine(decoder, attention=True, heads=recorder.heads).generate(requests)
    for done in track(completions, "Attention", len(requests), console=Console(stderr=True)):
        record, prompt, tokens = texts[done.index]
        assert done.attention
        recorder.record((record.example, record.sample), prompt, tokens, done.attention)
    recorder.wait()


def _described(
    run: Run, texts: list[_Text], recorder: DiagramRecorder
) -> Iterator[tuple[dict[str, Any], Families | None]]:
    steps = _steps(run)
    for text in texts:
        record, prompt, tokens = text
        names = ("example", "sample", "id", "prompt_hash", "stop_reason", "correct", "mean_logprob")
        known = {name: getattr(record, name) for name in names}
        known |= {"prompt_tokens": len(prompt), "new_tokens": len(tokens)}
        known |= {"tokens": len(prompt) + len(tokens), "steps": steps.get(record.example)}
        yield known, _read(recorder, text)


def _steps(run: Run) -> dict[int, int | None]:
    """The steps that each problem needs, which only the synthetic task knows."""
    identity = run.manifest["identity"]
    if identity["task"] != "synthetic":
        return {}
    steps = run.manifest["invocations"][-1]["settings"]["steps"]
    data = load_examples(
        "synthetic", limit=identity["examples"], seed=identity["seed"], steps=steps
    )
    return {index: example.steps for index, example in enumerate(data.examples)}
