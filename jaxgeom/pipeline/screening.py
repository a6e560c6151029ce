"""`screen`: every stored view of a run, measured against the grades of one prompt's replies."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from jaxgeom.analysis.screening.choose import screen_scores
from jaxgeom.analysis.screening.design import Design
from jaxgeom.analysis.screening.measures import measure_view
from jaxgeom.analysis.screening.result import Candidate, Screening
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.chains.views import run_step_ends, stored_views
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import DamagedFile, JaxgeomError, notices, option
from jaxgeom.pipeline.counting import Counting
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import claim, saved_origin
from jaxgeom.store.run import Run
from jaxgeom.store.view import View

_VIEWS_AT_ONCE = 2  # One is read while another is measured, and each waits in a temporary file.


def screen(run: str | Path | Run, *, hold: str | Sequence[str] = (), seed: int = 0) -> Screening:
    """Whether geometry or energy tells right from wrong replies to the same prompt.

    Every per-chain measure is taken at each layer and unit that the run can give. The best measure
    of geometry, the best of energy and the best linear probe are chosen on one half of the prompts,
    and tested on the other. Length, log-probability and how a chain ended are held fixed,
    and then also the form of a reply's last line.

    Args:
      run: a run, or its folder, in which 40 prompts or more have both a right and a wrong reply.
        The result is saved there, unless it is a slice.
      hold: labels of the run to hold fixed too, such as the one that names a reply's writer.
      seed: of the division into halves, which is the same for every run of the same prompts.

    Returns:
      A `Screening`, whose `choices` have the verdicts and whose `table` has every candidate.

    Example:
      found = jaxgeom.screen("runs/marked", hold=["writer"])
      print(found.choices["geometry"].verdict.effect, found.choices["probe"].verdict.effect)
    """
    run = run if isinstance(run, Run) else Run(run)
    held = sorted({hold} if isinstance(hold, str) else set(hold or ()))
    correct = np.array([record.correct for record in run.records], float)
    prompts = [record.prompt_hash for record in run.records]
    texts = [record.text for record in run.records]
    design = Design.of(correct, prompts, _controls(run, held), seed, texts)
    if run.is_slice:
        return _screened(run, design)
    origin = Origin((Input.of(run),), {"hold": held, "seed": seed})
    with claim(run.path, ["screening"], origin):
        if saved_origin(run.path, "screening") == origin:
            with suppress(DamagedFile):
                saved = Screening.read(run.path)
                if not any(each.verdict.outdated for each in saved.choices.values()):
                    return saved
        (result := _screened(run, design)).save(run.path, origin)
    return result


def _controls(run: Run, held: Sequence[str]) -> dict[str, pd.DataFrame]:
    labels = pd.DataFrame([record.labels for record in run.records])
    if missing := [name for name in held if name not in labels]:
        choices = f"choose from {', '.join(labels)}" if labels.size else "it has none"
        raise JaxgeomError(f"{run.path} has no label {missing[0]} for {option('hold')}; {choices}.")
    lengths = pd.DataFrame({"token": run.lengths - 1})
    for unit in "line", "sentence":
        ends = run_step_ends(run, unit)
        lengths[unit] = [
            len(ends(i)) if count > 0 else 0 for i, count in enumerate(lengths["token"])
        ]
    mean = np.array([record.mean_logprob for record in run.records], float)
    return {
        "length": lengths,
        "log-probability": pd.DataFrame({"mean": mean, "total": mean * lengths["token"]}),
        "how the chain ended": pd.DataFrame((r.stop_reason, r.answer_forced) for r in run.records),
        **{f"the label {name}": labels[[name]] for name in held},
    }


def _screened(run: Run, design: Design) -> Screening:
    use_compilation_cache()
    views, chosen = stored_views(run), run.select(design.rows.tolist())
    stop = Event()

    def measure(view: View) -> dict[Candidate, np.ndarray]:
        return measure_view(Trajectories.from_run(chosen, view.layer, view.unit), design, stop)

    notices.info(f"Measuring {len(chosen):,} chains in {len(views)} views")
    scores: dict[Candidate, np.ndarray] = {}
    # The matrices are small, and BLAS's waiting threads would spin on the cores that XLA needs.
    with threadpool_limits(1, "blas"):
        with ThreadPoolExecutor(_VIEWS_AT_ONCE) as pool, Counting("views", len(views)) as progress:
            try:
                for found in pool.map(measure, views):
                    scores |= found
                    progress.add()
            finally:  # Ctrl-C reaches only this thread, which then waits for the others.
                stop.set()
        return screen_scores(design, scores, sum(each.correct is not None for each in run.records))
