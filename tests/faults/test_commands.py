"""Every command, stopped by every fault: it ends in one sentence, and running it again finishes."""

import _thread
import contextlib
import errno
import io
import json
import os
import re
import shutil
import sys
import threading
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

from experiments import run as experiments
from jaxgeom import Run
from jaxgeom.cli.app import app, run_app
from jaxgeom.store import writer
from tests.energy.conftest import make_bert, planted_chains, tiny_bert  # noqa: F401

pytestmark = pytest.mark.slow

DECODING = "--model ../decoder --data ../rows.jsonl --delimiter Answer: --max-new-tokens 14"
TRAINING = "--operator linear --target end --seeds 2 --epochs 2"
# Each command, and the one whose finished folder it starts from.
COMMANDS = {
    "collect": (f"collect {DECODING} --out run", None),
    "analyze": ("analyze run", "collect"),
    "train-operators": (f"train-operators run {TRAINING}", "collect"),
    "predict": ("predict run --data ../rows.jsonl --out answers.jsonl", "train-operators"),
    "energy": ("energy run --model ../bert", "collect"),
    "train-classifier": (
        "train-classifier ../chains.jsonl --model ../bert --epochs 2 --out run",
        None,
    ),
    "rank": ("rank ../chains.jsonl --model ../bert --classifier run", "train-classifier"),
    "topology": ("topology run --rips-chains 0", "collect"),
    "guide": (f"guide {DECODING} --limit 3 --tau 9 --interval 6 --window 6 --out run", None),
    "report": ("report run", "train-operators"),
    "compare": ("compare run run --out study", "analyze"),
    "study": ("study --config ../study.toml --out study", None),
}
WRITERS = [name for name in COMMANDS if name != "rank"]
# These write by the same means, so they are only killed.
COMMANDS |= {
    "replay": ("replay --model ../decoder --data ../replies.jsonl --layers 1 --out run", None),
    "replay-run": ("replay --model ../decoder --data run --out again", "collect"),
    "view": ("analyze run --layer 1 --unit line --no-controls", "replay"),
    "lens": ("lens run", "replay"),
    "screen": ("screen run", "replay"),
    "drift": ("drift run --chains 4", "collect"),
    "fork": ("fork run", "collect"),
    "steer": ("steer run --vector ../v.npy --layer 1 --limit 3 --strengths 1 --out to", "collect"),
}
KILLED = [name for name in COMMANDS if name != "rank"]


def execute(name, folder):
    """The exit status or error, and what was printed."""
    printed, logged = io.StringIO(), io.StringIO()
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(logged),
        pytest.raises(SystemExit) as ending,
    ):
        patch.chdir(folder)
        patch.setattr(sys, "argv", ["jaxgeom", *COMMANDS[name][0].split()])
        patch.setattr(writer, "COMMIT_BYTES", 20_000)
        if name != "report":  # Drawing takes most of the time.
            patch.setattr("jaxgeom.report.page.Report.write", lambda report, _: report.path)
        run_app(experiments.app if name == "study" else app)
    return SimpleNamespace(code=ending.value.code, out=printed.getvalue(), err=logged.getvalue())


def finish(name, folder):
    """Run the command, and return all that it leaves for the user."""
    ending = execute(name, folder)
    assert ending.code == 0, ending.code
    left = {} if name in KILLED else {"printed": ending.out}
    for manifest in folder.glob("**/shards"):
        left[manifest.relative_to(folder)] = [c.tokens.tolist() for c in Run.open(manifest.parent)]
    for file in folder.glob("**/results/*.json"):
        left[file.relative_to(folder)] = json.loads(file.read_bytes())
    for file in [*folder.glob("answers.jsonl"), *folder.glob("*/exports/tables/[!.]*.csv")]:
        left[file.relative_to(folder)] = file.read_text()
    return left


def assert_alike(found, expected):
    """Another batch may change a state's last digit, and with it every checksum."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            if not str(key).endswith("crc32"):
                assert_alike(found[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=0.01, abs=1e-3)
    else:
        assert re.sub(r"\d\.\d+", "", str(found)) == re.sub(r"\d\.\d+", "", str(expected))


@contextlib.contextmanager
def before_each_commit(action):
    """Call `action` whenever something on disk is about to get its name or lose it."""
    alone = threading.Lock()

    def watched(function):
        def call(*arguments, **options):
            with alone:
                action()
                return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in "replace", "rename", "rmdir":
            patch.setattr(os, name, watched(getattr(os, name)))
        yield


@pytest.fixture(scope="module")
def history(tiny_model, tiny_bert, planted_chains, tmp_path_factory):  # noqa: F811
    """A command's undisturbed course: its folder at each commit, and what it left."""
    root, known = tmp_path_factory.mktemp("faults"), {}
    shutil.copytree(tiny_model, root / "decoder")
    shutil.copytree(tiny_bert, root / "bert")
    rows = [{"prompt": f"{n * 37 % 101}", "answer": "AB"[n % 2]} for n in range(32)]
    (root / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    replies = [
        {"prompt": f"{n // 2}", "reply": f"{n**3}\n{n**2}\n{n}", "answer": 1, "correct": n % 2}
        for n in range(80)
    ]
    (root / "replies.jsonl").write_text("\n".join(map(json.dumps, replies)))
    np.save(root / "v.npy", np.ones(64))
    (root / "chains.jsonl").write_text("\n".join(json.dumps(vars(c)) for c in planted_chains[:60]))
    (root / "study.toml").write_text(
        'models = ["../decoder"]\noperators = false\nmax_new_tokens = 14\n'
        '[tasks.a]\ntask = "prompts"\ndata = "../rows.jsonl"\n'
        '[tasks.b]\ntask = "prompts"\ndata = "../rows.jsonl"\nlimit = 24\n'
    )
    (root / "empty").mkdir()

    def copy(folder):
        place = root / str(len(list(root.iterdir())))
        with contextlib.suppress(shutil.Error):  # Another thread's scratch file may vanish.
            shutil.copytree(folder, place)
        return place

    def of(name):
        if name not in known:
            earlier = COMMANDS[name][1]
            start = of(earlier).end if earlier else root / "empty"
            end, moments = copy(start), []
            with before_each_commit(lambda: moments.append(copy(end))):
                left = finish(name, end)
            assert left
            known[name] = SimpleNamespace(start=start, moments=moments, end=end, left=left)
        return SimpleNamespace(**vars(known[name]), copy=copy)

    return of


@pytest.mark.parametrize("name", KILLED)
def test_what_kill_9_leaves_is_finished_by_the_same_command(history, name):
    whole = history(name)
    for moment in np.unique(np.linspace(0, len(whole.moments) - 1, 3, dtype=int)):
        assert_alike(finish(name, whole.copy(whole.moments[moment])), whole.left)


@pytest.mark.parametrize("name", ["lens", "view"])
def test_a_finished_result_is_there_at_every_moment_of_the_same_command(history, name):
    whole = history(name)
    folder, missing = whole.copy(whole.end), []
    saved = list(folder.glob("**/results/*"))
    with before_each_commit(lambda: missing.append([f.name for f in saved if not f.exists()])):
        finish(name, folder)
    assert saved and missing and not any(missing)


def fill_the_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


FAULTS = {
    "ctrl-c": (_thread.interrupt_main, "Stopped. Finished work is saved"),
    "full disk": (fill_the_disk, "No space left on device"),
    "device memory": (lambda: jnp.zeros((2**24, 2**24)).block_until_ready(), "out of memory"),
    "host memory": (lambda: np.empty((2**24, 2**24)), "out of memory"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_fault_ends_in_a_sentence_and_the_same_command_finishes(history, name):
    whole = history(name)
    for fault, sentence in FAULTS.values():
        folder, countdown = whole.copy(whole.start), iter(range(len(whole.moments) // 2, -999, -1))
        with before_each_commit(lambda: next(countdown) or fault()):  # noqa: B023
            ending = execute(name, folder)
        said = ending.err.splitlines()[-1] if ending.code == 130 else ending.code
        assert sentence in said and "\n" not in said and "damaged" not in said
        assert_alike(finish(name, folder), whole.left)


READERS = ["collect", "analyze", "train-operators", "energy", "topology", "report", "compare"]


@pytest.mark.parametrize("name", READERS)
def test_a_cut_shard_is_named(history, name):
    whole = history(name)
    folder = whole.copy(whole.end)
    os.truncate(folder / "run/shards/000002/states.npy", 1000)
    assert "000002 is damaged" in execute(name, folder).code
    shutil.rmtree(folder / "run/shards/000002")
    finish("collect", folder)
    assert len(Run.open(folder / "run")) == 32 and execute(name, folder).code == 0


@pytest.mark.parametrize(
    ("name", "file"),
    [
        *((name, "run/manifest.json") for name in READERS),
        *((n, "run/results/operators.json") for n in ("train-operators", "predict", "report")),
        ("predict", "run/operators/end/*/*/about/metadata"),
        ("rank", "run/classifier/weights/*/about/metadata"),
        ("train-classifier", "run/classifier/weights/*/about/metadata"),
        ("guide", "run/guided/manifest.json"),
        ("compare", "run/results/geometry.json"),
        ("study", "study/*/manifest.json"),
    ],
)
def test_a_newer_format_is_refused_and_kept(history, name, file):
    whole = history(name)
    folder = whole.copy(whole.end)
    newer = list(folder.glob(file))
    for path in newer:
        path.write_text('{"format_version": 99}')
    assert "upgrade jaxgeom" in execute(name, folder).code
    assert {path.read_text() for path in newer} == {'{"format_version": 99}'}


@pytest.mark.parametrize(
    ("reader", "trainer", "saved"),
    [("predict", "train-operators", "operators"), ("rank", "train-classifier", "classifier")],
)
def test_a_damaged_checkpoint_is_refused_and_training_again_mends_it(
    history, reader, trainer, saved
):
    whole = history(reader)
    folder = whole.copy(whole.start)
    for file in (folder / "run" / saved).glob("**/arrays/*/d/*"):
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
    assert "is damaged" in execute(reader, folder).code
    finish(trainer, folder)
    assert_alike(finish(reader, folder), whole.left)
