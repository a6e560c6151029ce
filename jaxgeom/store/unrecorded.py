"""The migration of results that were saved without their origin: it is read from their content."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxgeom.stages import STAGES
from jaxgeom.store.manifest import MANIFEST
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.results import has_result, read_per_example, read_result, result_checksum
from jaxgeom.store.run import Run


def inferred_origin(folder: Path, stage: str, run: Run | None) -> Origin:
    """Its input equals `run`'s if the result has that run's name, chains and grades."""
    result = read_result(folder, stage)
    inputs, used = _sources(folder, stage, result), {}
    if stage == "correctness":
        # It was written again whenever one of its stages was.
        stages = {each["stage"] for each in result["measures"].values()} & STAGES.keys()
        used = {name: result_checksum(folder, name) for name in stages if has_result(folder, name)}
    if run and len(inputs) == 1 and inputs[0].kind == "run":
        now = Input.of(run)
        if inputs[0].is_same_source(now):
            chains, same_grades = _seen(folder, stage, result, run)
            inputs = [replace(inputs[0], chains=chains)]
            if chains == len(run):
                inputs = [now if same_grades else replace(now, grades_crc32=None)]
    return Origin(tuple(inputs), results_crc32=used, version=None)


def _sources(folder: Path, stage: str, result: Mapping[str, Any]) -> list[Input]:
    own = [Input("run", folder.resolve().name, folder.resolve())] * (folder / MANIFEST).exists()
    match stage:
        case _ if not STAGES[stage].inputs:
            return []
        case "study":
            places = [(each["name"], each["path"]) for each in result["conditions"]]
            return [
                Input("run", name, (folder / path).resolve())
                if path
                else Input("file", Path(name).name)
                for name, path in places
            ]
        case "energy" | "classifier":
            source = result["options"].get("source", "")
            name = source.removeprefix("the run ")
            return [Input("file", name)] if name == source else own or [Input("run", name)]
        case _ if own:
            return own
        case "geometry":
            of_a_run = "example" in read_per_example(folder, stage)
            return [Input("run" if of_a_run else "file", result["source"])]
    for beside in "geometry", "energy":
        if has_result(folder, beside):
            return _sources(folder, beside, read_result(folder, beside))
    return []


def _seen(folder: Path, stage: str, result: Mapping[str, Any], run: Run) -> tuple[int, bool]:
    """How many chains the stage saw, and whether the grades that it saved are the run's."""
    grades = np.array([record.correct for record in run.records], float)
    match stage:
        case "operators":
            rows = [sum(target["rows"].values()) for target in result["targets"].values()]
            return max(rows, default=len(run)), True
        case "classifier":
            parts = ("train", "validation", "test", "unlabelled")
            return sum(result["counts"][part] for part in parts), True
        case "layers":  # Its table has no grades, but it was saved with the geometry's.
            chains = result["chains"] + result["excluded"]
            beside = has_result(folder, "geometry")
            return chains, not beside or _seen(folder, "geometry", {}, run)[1]
        case "correctness":
            counts = [np.isfinite(grades).sum(), np.nansum(grades)]
            return result["chains"], [result["graded"], result["correct"]] == counts
    table = read_per_example(folder, stage)
    chains = result["chains"] if stage == "paths" else len(table)
    column = "label" if stage == "energy" else "correct"
    if chains == len(run) and column in table:
        now = grades[table["chain"]] if stage == "paths" else grades
        saved = table[column].to_numpy(float, na_value=np.nan)
        return chains, np.array_equal(saved, now, equal_nan=True)
    return chains, True
