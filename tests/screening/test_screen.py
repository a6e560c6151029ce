import itertools
import json
import sys
from concurrent.futures import CancelledError
from dataclasses import replace
from threading import Event

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import jaxgeom
from experiments import solutions
from experiments.run import app
from jaxgeom import JaxgeomError
from jaxgeom.analysis.screening import probe
from jaxgeom.analysis.screening.choose import screen_scores
from jaxgeom.analysis.screening.design import Design
from jaxgeom.analysis.screening.measures import measure_view
from jaxgeom.analysis.screening.result import Candidate
from jaxgeom.cli.app import run_app
from jaxgeom.report.screening import SECTION
from jaxgeom.statistics.pairs import Pairs
from tests.calibration.cases.screening import by_form


def marked(prompts=200, seed=0):
    """Four writers, of whom the last is right most often; and short replies are too."""
    rng = np.random.default_rng(seed)
    keys, writer = np.divmod(np.arange(4 * prompts), 4)
    length = rng.integers(20, 200, len(keys))
    correct = (rng.logistic(size=len(keys)) + 2 * (writer == 3) > length / 70 - 1) * 1.0
    controls = {
        "length": pd.DataFrame({0: length}),
        "writer": pd.DataFrame({0: writer.astype(str)}),
    }
    return rng, correct, keys, controls


def candidate(name, kind="geometry"):
    return Candidate(kind, None, "token", name, name)


def test_an_auroc_counts_each_prompts_own_pairs_once():
    rng = np.random.default_rng(0)
    prompts, correct, scores = rng.integers(12, size=150), *rng.integers([[2], [5]], size=(2, 150))
    shares = [
        [
            (1 + np.sign(scores[a] - scores[b])) / 2
            for a, b in itertools.product(np.flatnonzero(prompts == prompt), repeat=2)
            if correct[a] > correct[b]
        ]
        for prompt in range(12)
    ]
    pairs = Pairs(np.arange(150), correct, prompts, rng.normal(size=(150, 1)))
    assert pairs.auroc(scores).estimate == pytest.approx(np.mean([*map(np.mean, shares)]))


def test_a_writers_style_predicts_the_grade_until_the_writer_is_held_fixed():
    rng, correct, keys, controls = marked(400)
    style = (np.arange(len(keys)) % 4 == 3) + rng.normal(0, 0.2, len(keys))

    def verdict(controls):
        design = Design.of(correct, keys, controls)
        scores = {candidate("style"): style[design.rows]}
        return screen_scores(design, scores, len(keys)).choices["geometry"].beyond

    assert verdict({"length": controls["length"]}).direction == 1
    assert verdict(controls).tested and not verdict(controls).found


@pytest.mark.parametrize(("shift", "strength"), [(0, "explained by its control"), (0.6, "found")])
def test_a_score_that_only_reads_the_last_lines_form_is_no_finding(shift, strength):
    result = by_form(np.random.default_rng(0), 400, shift)
    choice, (headline, gain) = result.choices["energy"], SECTION.findings(result)
    assert choice.beyond.found and choice.gain.found
    assert headline.strength == strength and choice.verdict.found == bool(shift)
    assert (gain.strength == "found") == ("not detected" not in repr(result)) == bool(shift)
    assert f"{choice.beyond_form.effect.estimate:.2f} with the last line's" in headline.sentence


def test_the_second_halfs_grades_decide_no_choice_and_no_fit():
    rng, correct, keys, controls = marked()
    design = Design.of(correct, keys, controls)
    swapped = correct.copy()
    swapped[design.rows[~design.is_first]] = 1 - design.correct[~design.is_first]
    states = rng.normal(size=(len(design.rows), 10)) + design.correct[:, None] * 0.4

    def screened(grades):
        design = Design.of(grades, keys, controls)
        scores = {candidate(str(n)): column for n, column in enumerate(states.T)}
        scores[candidate("all", "probe")] = probe.probe_scores(states, design)
        return screen_scores(design, scores, len(keys))

    one, other = screened(correct), screened(swapped)
    same = ["chosen", "first_half"]
    pd.testing.assert_frame_equal(one.table[same], other.table[same])
    np.testing.assert_allclose(one.table.second_half_alone, 1 - other.table.second_half_alone)
    assert [x.choices["probe"].beyond.direction for x in (one, other)] == [1, -1]


@pytest.mark.parametrize("width", [5, 150])
def test_the_probe_is_ridge_regression_with_free_controls(width):
    rng = np.random.default_rng(0)
    states, grades, terms = (
        rng.normal(size=(80, width)),
        rng.normal(size=80),
        rng.normal(size=(80, 3)),
    )
    reference = Ridge(probe.PENALTIES[1] * 80, fit_intercept=False, solver="svd")
    reference.fit(np.column_stack([states, 1e5 * terms]), grades)
    found = probe._ridge(states, grades, terms)[1]
    np.testing.assert_allclose(found, reference.coef_[:width], atol=1e-7)


def test_too_few_prompts_and_too_many_classes_are_refused():
    _, correct, keys, controls = marked(30)
    with pytest.raises(JaxgeomError, match="both a right and a wrong reply, and screening needs"):
        Design.of(correct, keys, controls)
    _, correct, keys, controls = marked()
    with pytest.raises(JaxgeomError, match="different values"):
        Design.of(correct, keys, {"note": pd.DataFrame({0: keys.astype(str)})})


def test_a_view_that_is_stopped_reads_no_further():
    rng, correct, keys, controls = marked()
    design, stop, seen = Design.of(correct, keys, controls), Event(), []
    chains = jaxgeom.Trajectories.from_arrays(list(rng.normal(size=(len(design.rows), 5, 8))))

    def read(index):
        seen.append(index)
        stop.set()
        return chains[index]

    with pytest.raises(CancelledError):
        measure_view(replace(chains, read=read), design, stop)
    assert seen == [0]


def write_solutions(path, questions):
    """A right solution repeats itself, and is as long as a wrong one on average."""
    rng = np.random.default_rng(0)

    def solution(is_correct):
        words = rng.choice([*"0123456789"], size=(rng.integers(3, 6), 5))
        words = words[:1].repeat(len(words), 0) if is_correct else words
        return {"is_correct": bool(is_correct), "solution": "\n".join(map("".join, words))}

    rows = [
        {"question": f"What is {n} + 1?", "ground_truth": f"A: {n + 1}"}
        | dict(zip(["small", "large"], map(solution, rng.permutation(2)), strict=True))
        for n in range(questions)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_the_solutions_become_rows_and_other_files_are_refused(tmp_path):
    path = write_solutions(tmp_path / "solutions.jsonl", 3)
    rows = solutions.solution_rows(path, 2)
    assert [row["id"] for row in rows] == ["1-small", "1-large", "2-small", "2-large"]
    assert rows[3]["prompt"] == "What is 1 + 1?" and rows[2]["correct"] != rows[3]["correct"]
    lines, saved = path.read_text().splitlines(), tmp_path / "saved.json"
    for text in "\r\n\r\n".join(lines), json.dumps(list(map(json.loads, lines)), indent=2):
        saved.write_text(text, "utf-8-sig")
        assert solutions.solution_rows(saved, 2) == rows
    path.write_text(path.read_text() + '\n{"prompt": "a", "reply": "b"}\n')
    with pytest.raises(JaxgeomError, match=r"solutions.jsonl, line 5: .* `jaxgeom replay`"):
        solutions.solution_rows(path)


def test_only_the_whole_published_file_is_kept(shared, monkeypatch, tmp_path):
    monkeypatch.setattr(solutions, "URL", write_solutions(tmp_path / "part.jsonl", 3).as_uri())
    with pytest.raises(JaxgeomError, match="does not hold 5,276 solutions"):
        solutions.download_solutions(tmp_path)
    whole = (shared / "data/gsm8k/model_solutions.jsonl").resolve()
    monkeypatch.setattr(solutions, "URL", whole.as_uri())
    assert solutions.download_solutions(tmp_path).read_bytes() == whole.read_bytes()


@pytest.mark.slow
def test_the_preset_finds_a_planted_difference(monkeypatch, tiny_model, tmp_path):
    data, out = write_solutions(tmp_path / "solutions.jsonl", 240), tmp_path / "run"
    arguments = ["--model", tiny_model, "--data", data, "--layers", 1, "--out", out]
    monkeypatch.setattr(sys, "argv", ["run", "solutions_135m", *map(str, arguments)])
    with pytest.raises(SystemExit) as ending:
        run_app(app)
    assert ending.value.code == 0

    result = jaxgeom.Screening.read(out)
    assert (result.graded, result.prompts) == (480, (120, 120))
    assert len(result.table.drop_duplicates(["layer", "unit"])) == 2 * 3
    assert result.choices["geometry"].beyond.found and "the label writer" in result.controls
    assert SECTION.findings(result)[0].strength == "found"
    assert SECTION.title in (out / "report.html").read_text()

    run = jaxgeom.Run(out)
    steps = jaxgeom.Trajectories.from_run(run, layer=1, unit="line")
    sizes = np.array([np.linalg.norm(np.diff(x, axis=0), axis=1).mean() for x in steps])
    design = Design.of(run.to_frame().correct.to_numpy(float), steps.prompts, marked(120)[3])
    second = design.pairs(~design.is_first)
    row = result.table.query("layer == 1 and unit == 'line' and measure == 'mean_step_length'")
    assert row.second_half_alone.item() == pytest.approx(second.won(sizes[design.rows]).mean())

    saved = (out / "results/screening.json").stat().st_mtime_ns
    assert jaxgeom.screen(out, hold="writer") == result
    assert (out / "results/screening.json").stat().st_mtime_ns == saved
    (out / "results/screening.parquet").write_bytes(b"")
    assert jaxgeom.screen(out, hold="writer") == jaxgeom.Screening.read(out) == result
    with pytest.raises(JaxgeomError, match=r"no label author .* choose from writer"):
        jaxgeom.screen(out, hold="author")
