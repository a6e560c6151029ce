"""What a new user may pass to the functions that take a run."""

import shutil

import numpy as np
import pytest

import jaxgeom
from jaxgeom import JaxgeomError


@pytest.mark.parametrize("name", ["fork", "lens", "patch", "screen", "drift"])
def test_states_in_place_of_a_run_are_refused(name):
    with pytest.raises(JaxgeomError, match="needs a run, and was given ndarray"):
        getattr(jaxgeom, name)(np.ones((2, 3, 4)))


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("fork", {"samples": 2.5}, "`samples=` is 2.5; give a whole number"),
        ("fork", {"limit": "2"}, "`limit=` is '2'; give a whole number"),
        ("fork", {"device_memory": "8GB"}, "`device_memory=` is '8GB'; give a number"),
        ("drift", {"chains": None}, "`chains=` is None; give a whole number"),
        ("screen", {"hold": None}, "screening needs 40"),
    ],
)
def test_an_option_of_the_wrong_type_is_named(collected, name, options, said):
    with pytest.raises(JaxgeomError, match=said):
        getattr(jaxgeom, name)(collected, **options)


def test_an_unknown_keyword_names_the_function():
    with pytest.raises(TypeError, match=r"fork\(\).*'sample'"):
        jaxgeom.fork("run", sample=2)


def test_what_is_not_there_is_named(run, counter, tmp_path):
    with pytest.raises(JaxgeomError, match="no result of the forks; run `jaxgeom fork` first"):
        jaxgeom.Forks.read(run)
    with pytest.raises(JaxgeomError, match="rnu does not exist; give a run folder or a file"):
        jaxgeom.replay(counter, tmp_path / "out", tmp_path / "rnu")
    shutil.rmtree(run.path / "shards")
    with pytest.raises(JaxgeomError, match="holds no chains yet"):
        jaxgeom.lens(run.path)


@pytest.mark.slow
def test_numpys_numbers_serve_as_pythons(run, tmp_path):
    assert jaxgeom.drift(run, chains=np.int64(3)).chains == 3
    options = {"strengths": np.float32(2), "random": np.int64(2), "limit": 2.0, "max_new_tokens": 4}
    jaxgeom.steer(run, tmp_path / "out", layer=np.int64(1), vector=np.ones(64), **options)
    saved = jaxgeom.Steering.read(tmp_path / "out").options
    assert (list(saved.strengths), saved.random, saved.limit, saved.layer) == ([2], 2, 2, 1)
