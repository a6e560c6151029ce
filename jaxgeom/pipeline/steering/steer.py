"""The steering stage. All that can be checked precedes the weights."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.analysis.steering.directions import (
    Groups,
    even_directions,
    group_directions,
    held_out_prompts,
    judge_groups,
    require_both,
    two_groups,
)
from jaxgeom.analysis.steering.effects import measure_effects
from jaxgeom.analysis.steering.options import SteerOptions
from jaxgeom.analysis.steering.result import Direction, Steering
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.pipeline.model_options import ModelOptions
from jaxgeom.pipeline.passes import Passes
from jaxgeom.pipeline.steering.sources import given_vector, mean_states
from jaxgeom.pipeline.steering.sweep import sweep
from jaxgeom.store import edit_files
from jaxgeom.store.journal import Journal, journal_identity
from jaxgeom.store.origin import Input, Origin, checksum_of
from jaxgeom.store.ownership import refuse_foreign
from jaxgeom.store.provenance import claim
from jaxgeom.store.records import plain
from jaxgeom.store.run import Run


@takes(ModelOptions)
@takes(SteerOptions)
def steer(
    run: str | Path | Run,
    out: str | Path,
    options: SteerOptions,
    running: ModelOptions,
    *,
    vector: str | Path | ArrayLike | None = None,
) -> Steering:
    """Add a direction to a layer while the model writes, and save results/steering.json.

    The direction is found on some of the run's prompts and tried on others, beside random
    directions of the same norm. The same call resumes.

    Args:
      run: A collected or replayed run, or its folder.
      out: The folder for the result, and for the direction as a file of edits at each strength.
      layer: The layer whose states give the direction, and to which it is added.
      vector: A direction of your own in place of `by`: an array, or a file that holds one.
      {SteerOptions}
      {ModelOptions}

    Returns:
      The paired changes at each strength, the verdicts on them, and every chain in its `table`.

    Example:
      result = jaxgeom.steer("runs/demo", out="runs/steered", by="correct", layer=15)
      print(result.effects["correct"].slope, result.verdicts["correct"].found)
    """
    use_compilation_cache()
    run, out, folder = Run(run), Path(out), Path(out) / Steering.stage
    if (options.by is None) == (vector is None):
        raise JaxgeomError(
            f"Give either {option('by')}, a column such as correct, or {option('vector')}."
        )
    if not len(run):
        raise JaxgeomError(f"{run.path} holds no chains yet; collect some first.")
    options = replace(options, max_new_tokens=options.max_new_tokens or run.about.max_new_tokens)
    changes = {name: getattr(options, name) for name in ("max_new_tokens", "execute_code")}
    setup = Setup.of(run, **running.given(), **changes)
    (layer,) = setup.config.layer_numbers([options.layer])
    options, prompts = replace(options, layer=layer), np.array([r.prompt_hash for r in run.records])
    if vector is None:
        groups = _groups(run, options)
        held_out = held_out_prompts(prompts, groups.sides, options.limit, options.seed)
        finding = np.flatnonzero(np.isfinite(groups.sides) & ~np.isin(prompts, list(held_out)))
        require_both(groups, prompts, finding)
        source = groups.sides
    else:
        source = given_vector(vector, setup.config.width)
        shuffled = np.random.default_rng(options.seed).permutation(np.unique(prompts))
        held_out = set(shuffled[: options.limit])
    job = setup.job()
    examples = {r.prompt_hash: r.example for r in run.records[::-1] if r.prompt_hash in held_out}
    streams = {(example, 0) for example in examples.values()}
    requests = [request for request in job.requests if request.stream in streams]

    chains = Input.of(run)
    choices = plain(options) | {"dtype": setup.settings.dtype, "source": checksum_of(plain(source))}
    identity = job.identity | {f"steering {name}": value for name, value in choices.items()}
    origin = Origin((chains,), choices)
    files = {each: edits_path(out, each) for each in options.strengths}
    if not journal_identity(folder):
        refuse_foreign(filter(Path.exists, files.values()))
    with claim(out, [Steering.stage], origin):
        passes = Passes(setup, Journal(folder, identity | {"chains": chains.content_crc32}))
        if vector is None:
            direction, directions = _found(setup, passes, groups, finding, prompts, options)
        else:
            name = f"the vector in {Path(vector).name}" if isinstance(vector, str | Path) else ""
            direction = Direction(name or "the given vector", source, {})
            directions = even_directions(source, options.random, options.seed)
        table = sweep(passes, job.workload, requests, directions, options)
        about = run.about._replace(dtype=str(setup.settings.dtype))
        measured = measure_effects(table, direction.groups)
        result = Steering(about, options, direction, len(requests), *measured, table=table)
        for strength, path in files.items():
            edit_files.save(path, result.edits(strength))
        result.save(out, origin)
    return result


def edits_path(out: Path, strength: float) -> Path:
    return out / Steering.stage / f"strength{strength:+g}.safetensors"


def _groups(run: Run, options: SteerOptions) -> Groups:
    """Of the chains that have states of their own tokens."""
    chains, lengths = run.to_frame(), run.lengths - 1
    if "length" not in chains:
        chains["length"] = lengths
    groups = two_groups(chains[lengths > 0], str(options.by), options.group)
    sides = np.full(len(run), np.nan)
    sides[lengths > 0] = groups.sides
    return groups._replace(sides=sides)


def _found(
    setup: Setup,
    passes: Passes,
    groups: Groups,
    finding: np.ndarray,
    prompts: np.ndarray,
    options: SteerOptions,
) -> tuple[Direction, np.ndarray]:
    """The direction between the groups, and [1+random d]: its vector and the random ones."""
    states = mean_states(setup, passes, finding, options.layer)
    finite = np.isfinite(states).all(1)
    states, finding = states[finite], finding[finite]
    require_both(groups, prompts, finding)
    sides = groups.sides[finding]
    directions = group_directions(states, sides, prompts[finding], options.random, options.seed)
    direction = Direction(
        f"the direction from {groups.away} to {groups.towards}",
        directions[0],
        {groups.towards: int(sides.sum()), groups.away: int((1 - sides).sum())},
        float(np.median(np.linalg.norm(states, axis=1))),
        judge_groups(states, sides, prompts[finding], options.seed),
    )
    return direction, directions
