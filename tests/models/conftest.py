import shutil
from fnmatch import fnmatch
from types import SimpleNamespace

import pytest


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves `hub.models[name]`, a folder for each commit with the latest last."""
    import huggingface_hub

    state = SimpleNamespace(models={}, sent=set())

    def snapshot(name, revision, allow_patterns, **_):
        commit = revision or list(state.models[name])[-1]
        cached = tmp_path / "hub" / name / commit
        cached.mkdir(parents=True, exist_ok=True)
        for file in state.models[name][commit].iterdir():
            if any(fnmatch(file.name, pattern) for pattern in allow_patterns):
                state.sent.add(shutil.copy(file, cached).rpartition("/")[2])
        return cached

    monkeypatch.setattr(huggingface_hub, "repo_info", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    return state
