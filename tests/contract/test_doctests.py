"""Docstrings are read from the source, since doctest's own search misses wrapped functions."""

import doctest
import importlib

import pytest

from tests.contract.sources import MODULES, docstrings


@pytest.mark.parametrize("name", [n for n, path in MODULES.items() if b">>> " in path.read_bytes()])
@pytest.mark.slow
def test_every_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = vars(importlib.import_module(name.removesuffix(".__init__")))
    runner = doctest.DocTestRunner(verbose=False)
    for node in docstrings(name):
        place = str(MODULES[name]), node.lineno - 1
        runner.run(doctest.DocTestParser().get_doctest(node.value, names, name, *place))
    assert runner.tries and not runner.failures
