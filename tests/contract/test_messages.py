"""One base for errors; keywords in Python and flags in a command; notices in place of printing."""

import re
import sys

import numpy as np
import pytest
from typer.main import get_command

import jaxgeom
from experiments import run as experiments
from jaxgeom.cli.app import app, run_app
from jaxgeom.cli.endings import plain_endings
from jaxgeom.errors import notices
from tests.contract.sources import MODULES, calls, texts

LIBRARY = [name for name in MODULES if not name.startswith("jaxgeom.cli")]
FLAG = re.compile(r"(?<![\w-])--(?!xla_)[a-z]")
WHOLE_COMMAND = re.compile(r"`jaxgeom [^`]*`")


def command(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["jaxgeom", *map(str, words)])
    with pytest.raises(SystemExit) as ending:
        run_app(app)
    return ending.value.code


def test_no_message_of_the_library_names_a_flag():
    named = [
        (module, text)
        for module in LIBRARY
        for text in texts(module)
        if FLAG.search(WHOLE_COMMAND.sub("", text))
    ]
    assert not named


def test_every_option_that_a_message_names_is_a_flag():
    commands = [*get_command(app).commands.values(), get_command(experiments.app)]
    flags = {flag for each in commands for option in each.params for flag in option.opts}
    named = {
        "--" + call.args[0].value.replace("_", "-")
        for module in MODULES
        for call in calls(module)
        if getattr(call.func, "id", "") == "option" and hasattr(call.args[0], "value")
    }
    assert "--out" in named and not named - flags


def test_one_message_names_a_keyword_or_a_flag(monkeypatch, tmp_path):
    said = command(monkeypatch, "collect", "--model=m", "--out", tmp_path, "--max-new-tokens=0")
    assert said == "Error: --max-new-tokens is 0; give at least 1."
    with pytest.raises(jaxgeom.JaxgeomError, match=r"^`max_new_tokens=` is 0; give at least 1\.$"):
        jaxgeom.collect("m", tmp_path, max_new_tokens=0)


@pytest.mark.parametrize("text", ["--max-new-tokens", "`max_new_tokens=`"])
def test_a_users_own_text_is_never_rewritten(monkeypatch, tmp_path, text):
    said = command(monkeypatch, "collect", "--model=m", "--out", tmp_path, f"--mesh={text}")
    assert f"--mesh is {text};" in said
    with pytest.raises(jaxgeom.JaxgeomError, match=f"`mesh=` is {text};"):
        jaxgeom.collect("m", tmp_path, mesh=text)


def test_the_models_and_kernels_errors_have_the_same_base(tmp_path):
    assert issubclass(jaxgeom.JaxgeomError, ValueError)
    with pytest.raises(jaxgeom.JaxgeomError, match="config"):
        jaxgeom.models.Decoder.load(tmp_path)
    with pytest.raises(jaxgeom.JaxgeomError, match="components"):
        jaxgeom.kernels.pca(np.ones((3, 2)), 9)


def test_a_command_shows_notices_once_and_python_gets_them_by_logging(capsys, caplog):
    with plain_endings():
        notices.info("100% of %s")
    assert capsys.readouterr() == ("", "100% of %s\n") and not caplog.messages
    notices.info("progress")
    notices.warning("kept")
    assert capsys.readouterr() == ("", "") and caplog.messages == ["kept"]
