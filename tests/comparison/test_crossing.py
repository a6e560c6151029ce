import json

import numpy as np
import pytest

import jaxgeom
from jaxgeom.analysis.crossing.parts import cross
from jaxgeom.analysis.crossing.result import Crossing
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.pipeline.comparison import crossing
from jaxgeom.pipeline.comparison.conditions import Opened, read_condition
from jaxgeom.pipeline.comparison.plan import StudyPlan
from jaxgeom.pipeline.comparison.study import run_study
from jaxgeom.pipeline.replay.job import prepare_replay
from jaxgeom.report.crossing import SECTION

pytestmark = pytest.mark.slow

PROMPTS, STATES = 16, 12


def coherence(states):
    steps = np.diff(states.astype(float), axis=0)
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    return (steps[1:] * steps[:-1]).sum(1).mean()


def mean_coherences(runs, examples):
    return [
        np.mean([coherence(chain.states) for chain in run if chain.record.example in examples])
        for run in runs
    ]


@pytest.fixture(scope="module")
def crossed(make_run, tmp_path_factory):
    """The second writer's paths are smoother. The second reader is wider, doubles every state,
    and could not read the first writer's first text."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("crossed")
    rough, smooth = rng.normal(size=(2, PROMPTS, STATES, 8))
    smooth = smooth.cumsum(1)
    wide = [np.pad(2 * text, [(0, 0), (0, 0), (0, 8)]) for text in (rough, smooth)]
    runs = [
        make_run(folder / "0", rough),
        make_run(folder / "1", wide[0][1:], example=range(1, PROMPTS)),
        make_run(folder / "2", smooth),
        make_run(folder / "3", wide[1]),
    ]
    opened = [Opened(jaxgeom.Trajectories.from_run(run), run) for run in runs]
    cells = [read_condition("", each, None, Options(), {}) for each in opened]
    return runs, cross(cells, "sums", "small", "large")


def test_each_part_is_found_where_it_was_put_and_they_add_up(crossed):
    runs, pair = crossed
    assert (pair.prompts, pair.left_out, list(pair.flags)) == (PROMPTS - 1, 1, ["W"])
    smoothness, size = pair.splits["coherence"], pair.splits["mean_step_length"]
    levels = mean_coherences(runs, range(1, PROMPTS))
    np.testing.assert_allclose(np.ravel(smoothness.levels), levels, atol=1e-5)
    assert (smoothness.text.direction, smoothness.model.direction, smoothness.marks) == (1, 0, "")
    assert (size.text.direction, size.model.direction, size.marks) == (-1, 1, "W")
    assert size.interaction.direction == -1 and not smoothness.interaction.found
    for split in pair.splits.values():
        parts = split.text.effect.estimate + split.model.effect.estimate
        assert parts == pytest.approx(split.difference, abs=1e-6)


def test_it_is_saved_and_shown(crossed, tmp_path):
    result = Crossing([crossed[1]], ["A note."])
    result.save(tmp_path)
    assert Crossing.read(tmp_path) == result
    said = {each.sentence.split()[0]: each for each in SECTION.findings(result)}
    assert said["Coherence"].strength == "found" and "on sums" in said["Coherence"].sentence
    assert "1 of 16 prompts are left out" in result._repr_html_() and len(result.plot()) == 1


def study(folder, *models, **options):
    task = {"task": "synthetic", "limit": 12, "max_new_tokens": 12}
    plan = StudyPlan("", [*map(str, models)], {"sums": task}, operators=False, **options)
    run_study(plan, folder)


@pytest.mark.parametrize("raw", [False, True])
def test_a_base_models_chains_are_read_in_the_readers_own_frame(
    make_run, tiny_model, tmp_path, raw
):
    make_run(tmp_path, np.ones((1, 3, 4)), {"raw": True}, text=["So."])
    plan = StudyPlan("", ["base", str(tiny_model)], {"prompts": {"raw": raw}})
    job = prepare_replay(plan.reader(plan.names("prompts")[1]), crossing._texts(tmp_path), {})
    framed = "<s>Question 0" if raw else "<s><|user|>Question 0<|eot_id|><|assistant|>"
    assert job.workload.tokenizer.decode(job.requests[0].prompt) == framed


def test_truncated_sampling_is_another_way_of_decoding(make_run, tmp_path):
    states = np.random.default_rng(0).normal(size=(PROMPTS, STATES, 8))
    run = make_run(tmp_path, states, {"temperature": 0.7, "top_p": 0.9})
    opened = Opened(jaxgeom.Trajectories.from_run(run), run)
    found = read_condition("run", opened, None, Options(), {}).condition
    assert found.decoding == "1 sample(s) at temperature 0.7, top-p 0.9"


def test_a_study_crosses_models_whose_tokenizers_differ(make_model, tmp_path):
    small, large = make_model(0), make_model(1)
    tokenizer = json.loads((large / "tokenizer.json").read_text())
    tokenizer["model"]["merges"] = []
    (large / "tokenizer.json").write_text(json.dumps(tokenizer))
    study(tmp_path, small, large)
    own = [jaxgeom.Run(tmp_path / f"{model.name}-sums") for model in (small, large)]
    (pair,) = Crossing.read(tmp_path).pairs
    compared = jaxgeom.Study.read(tmp_path).pairs[0].differences["coherence"]
    assert pair.splits["coherence"].difference == pytest.approx(compared.value, abs=1e-6)

    assert (pair.prompts, pair.splits["directness"].marks) == (12, "L")

    read = jaxgeom.replay(large, tmp_path / "again", data=own[0])
    levels = np.ravel(pair.splits["coherence"].levels)[[0, 1, 3]]
    examples = np.flatnonzero(np.minimum(own[0].lengths, own[1].lengths) >= 4)
    np.testing.assert_allclose(levels, mean_coherences([own[0], read, own[1]], examples), atol=1e-5)
    assert SECTION.title in jaxgeom.write_report(tmp_path).read_text()

    study(tmp_path, small, large, crossing=False)
    assert not (tmp_path / "results/crossing.json").exists()
    assert list(tmp_path.glob("earlier/crossing-*/results/crossing.json"))
