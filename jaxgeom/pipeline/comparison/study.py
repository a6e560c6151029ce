"""A study from collection to report. Whatever is finished is kept, so the same call resumes."""

from pathlib import Path

from jaxgeom.analysis.geometry.result import Options
from jaxgeom.engine import hosts
from jaxgeom.errors import notices
from jaxgeom.pipeline.collection.collect import collect_run
from jaxgeom.pipeline.collection.job import prepare
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.comparison.compare import compare_into
from jaxgeom.pipeline.comparison.conditions import saved_geometry
from jaxgeom.pipeline.comparison.crossing import cross_study, replay_crossings
from jaxgeom.pipeline.comparison.plan import StudyPlan
from jaxgeom.pipeline.correctness.measure import save_correctness
from jaxgeom.pipeline.geometry.analyze import analyze
from jaxgeom.pipeline.operators.train import train_operators
from jaxgeom.report.page import write_report
from jaxgeom.stages import RUN_STAGES
from jaxgeom.store.earlier import keep_earlier
from jaxgeom.store.manifest import read_manifest, refuse_a_run, require_same_run
from jaxgeom.store.provenance import Standing, claim, require_room_for
from jaxgeom.store.results import result_path
from jaxgeom.store.run import Run, shard_paths
from jaxgeom.store.writer import sole_writer


def run_study(plan: StudyPlan, out: Path) -> None:
    runs = {out / name: settings for name, settings in plan.collections().items()}
    refuse_a_run(out, "study")
    some = next(iter(runs.values()))
    hosts.join(some.coordinator, some.hosts, some.host_index)
    if not hosts.is_first():  # The others take part only where a model runs.
        for folder, settings in runs.items():
            collect_run(settings, folder)
        if plan.is_crossed:
            replay_crossings(plan, out)
        return
    # A fault in the last run should not wait for the others. The largest model is the last.
    is_finished = {folder: _is_finished(runs[folder], folder) for folder in reversed(runs)}
    for folder in runs:
        require_room_for(folder, RUN_STAGES + ("operators",) * plan.operators)
    with claim(out, ["study", "crossing"]):
        for place, (folder, settings) in enumerate(runs.items(), 1):
            state = "already collected" if is_finished[folder] else "collecting"
            notices.info(f"[{place}/{len(runs)}] {folder.name}: {state}")
            # A quantised run may have all its chains, and have been stopped before its drift.
            skipped = is_finished[folder] and hosts.is_alone() and not settings.quantize
            run = Run.open(folder) if skipped else collect_run(settings, folder)
            with sole_writer(folder):
                if not saved_geometry(run, Options()):
                    analyze(folder)
                elif "correctness" not in Standing(folder, run).current:
                    save_correctness(run, folder)
                if plan.operators:
                    train_operators(folder)
                write_report(folder)
        compare_into(runs.keys(), out, Options(), {}, may_drop=True, published=True)
        if plan.is_crossed:
            write_report(out)  # Replaying can take long; the comparison is worth reading.
            cross_study(plan, out)
        else:  # An earlier one would stand beside a comparison of other runs.
            keep_earlier(out, "crossing")
            result_path(out, "crossing").unlink(missing_ok=True)


def _is_finished(settings: Collection, folder: Path) -> bool:
    """Refuses what collecting would: a bad model or data file, or a folder with another run."""
    stored = read_manifest(folder)["identity"] if shard_paths(folder) else {}
    job = prepare(settings, stored)
    if stored:
        require_same_run(folder, stored, job.identity)
    return bool(stored) and len(Run.open(folder)) == len(job.requests)
