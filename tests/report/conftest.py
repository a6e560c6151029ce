import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer

import jaxgeom
from jaxgeom.pipeline.geometry.paths import save_paths

CHAINS, WIDTH = 24, 64


@pytest.fixture(scope="session")
def awkward():
    """Texts that a page, a figure or a spreadsheet would take for code."""
    return [
        "</script><script>window.ran = true</script><!-- é𝔁",
        "=HYPERLINK(A1) costs $5 and $\\nosuchcommand{",
        '<img src=x onerror="window.ran = true">, "quoted"\r@next line',
    ]


@pytest.fixture(scope="session")
def texts(awkward):
    return [*awkward, *(f"Answer number {n}." for n in range(len(awkward), CHAINS))]


@pytest.fixture(scope="session")
def write_run(make_run, tiny_model, texts):
    """A run of random walks whose tokens spell `texts`; the even chains are correct."""
    tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    tokens = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]

    def write(folder, seed=0, width=WIDTH, **identity):
        rng = np.random.default_rng(seed)
        return make_run(
            folder,
            [rng.normal(size=(len(each) + 1, width)).cumsum(0) for each in tokens],
            {"model": str(tiny_model)} | identity,
            tokens=tokens,
            text=texts,
            prompt=texts[1:] + texts[:1],
            answer=texts,
            correct=[n % 2 == 0 for n in range(CHAINS)],
            mean_logprob=(-rng.random(CHAINS)).tolist(),
            stop_reason=["length" if n % 3 == 0 else "stop" for n in range(CHAINS)],
        )

    return write


@pytest.fixture(scope="session")
def reported_run(tmp_path_factory, write_run):
    run = write_run(tmp_path_factory.mktemp("reports") / "run")
    jaxgeom.analyze(run.path)
    jaxgeom.write_report(run.path)
    return run


@pytest.fixture(scope="session")
def model_names():
    return ["=$x^$ <script>", "$\\no$ </b>"]


@pytest.fixture(scope="session")
def reported_study(tmp_path_factory, reported_run, write_run, model_names):
    """Two models with awkward names and different token limits on one task."""
    folder = tmp_path_factory.mktemp("study")
    other = write_run(folder / "other", seed=1, max_new_tokens=256)
    study = jaxgeom.compare(
        dict(zip(model_names, (reported_run, other), strict=True)), folder, published=True
    )
    jaxgeom.write_report(folder)
    return folder, study


@pytest.fixture
def traced_run(tmp_path, write_run):
    """Only the paths, whose report has no figures to wait for."""
    run = write_run(tmp_path / "run")
    save_paths(run, run.path)
    return run


@pytest.fixture(scope="module")
def chromium():
    """Per module, since Playwright keeps an event loop running that other tests must not meet."""
    if not (program := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)
