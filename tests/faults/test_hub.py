"""The real hub client against a hub on this machine that is up, down, silent or indiscreet."""

import hashlib
import http.server
import json
import shutil
import socket
import sys
import threading
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import constants

import jaxgeom
from jaxgeom import JaxgeomError
from jaxgeom.cli.app import main
from jaxgeom.models import Checkpoint, ModelError
from jaxgeom.tasks import load_examples
from jaxgeom_models import hub as client

COMMIT, TOKEN = "c" * 40, "hf_" + "MadeUp" * 6


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    """Serves the tiny model under any name, while `state.mood` is "up"."""
    files = {file.name: file.read_bytes() for file in tiny_model.iterdir()}
    state, over = SimpleNamespace(mood="up", tokens=set()), threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.tokens.add(credentials := self.headers["Authorization"])
            if state.mood == "silent":
                return over.wait()
            body = files.get(self.path.rpartition("/")[2])
            if "/tree/" in self.path:
                listing = [
                    {"type": "file", "path": n, "oid": "0", "size": len(files[n])} for n in files
                ]
                body = json.dumps(listing).encode()
            body = body or json.dumps({"id": "someone/model", "sha": COMMIT}).encode()
            allowed = state.mood == "up" or (state.mood == "gated" and "/api/" in self.path)
            self.send_response(200 if allowed else 403)
            self.send_header("X-Error-Message", f"Not for {credentials}")
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def point_at(port):
        address = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub, "repo_info", huggingface_hub.HfApi(address).repo_info)

    def become(mood):
        state.mood = mood
        if mood == "down":
            point_at(closed.getsockname()[1])

    def on_this_machine(host, *arguments, resolve=socket.getaddrinfo, **options):
        if host != "127.0.0.1":
            pytest.fail(f"A request was on its way to {host}")
        return resolve(host, *arguments, **options)

    state.become = become
    monkeypatch.setattr(socket, "getaddrinfo", on_this_machine)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr(client, "REACH_SECONDS", 0.5)
    for name, value in {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": False}.items():
        monkeypatch.setattr(constants, name, value)
    with (
        socket.socket() as closed,
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        closed.bind(("127.0.0.1", 0))
        point_at(server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield state
        over.set()
        server.shutdown()


@pytest.fixture
def command(monkeypatch, tmp_path):
    def run(line):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["jaxgeom", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code

    return run


@pytest.mark.parametrize("mood", ["down", "silent"])
def test_without_the_hub_a_cached_model_opens_and_anything_else_is_refused(hub, mood):
    Checkpoint.open("someone/model").tensors()
    Checkpoint.open("someone/half")
    hub.become(mood)
    assert "lm_head.weight" in Checkpoint.open("someone/model").tensors()
    for name in "someone/half", "someone/other":
        with pytest.raises(ModelError, match="hub cannot be reached"):
            Checkpoint.open(name).tensors()
    with pytest.raises(JaxgeomError, match=r"cannot be reached.*data="):
        load_examples("gsm8k")


@pytest.mark.parametrize("mood", ["gated", "refusing"])
def test_a_token_that_may_not_read_gated_repositories_is_named_as_the_cause(hub, mood):
    begun = Checkpoint.open("someone/half")
    hub.become(mood)
    for attempt in (begun.tensors, lambda: Checkpoint.open("someone/model")):
        with pytest.raises(ModelError, match=r"refused access .*403.*gated repositories"):
            attempt()


def test_a_download_that_the_disk_cannot_hold_is_not_begun(hub, tiny_model, tmp_path, monkeypatch):
    checkpoint = Checkpoint.open("someone/model")
    size = (tiny_model / "model.safetensors").stat().st_size
    assert checkpoint.download_bytes() == pytest.approx(size / 2, rel=0.02)  # no dtype is stated

    def with_free(free):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))

    with_free(size // 4)
    with pytest.raises(ModelError, match=r"download of someone/model needs.*HF_HOME"):
        checkpoint.tensors()
    with_free(checkpoint.download_bytes() + 1000)  # enough for either, and not for both
    with pytest.raises(JaxgeomError, match="The run and its model's download may need"):
        jaxgeom.collect("someone/model", tmp_path / "run", data=["One"], max_new_tokens=20)
    assert not checkpoint.has_weights()
    with_free(size)
    assert "lm_head.weight" in checkpoint.tensors() and not checkpoint.download_bytes()


@pytest.mark.parametrize(
    "line",
    [
        "collect --task synthetic --out run",
        "guide --task synthetic --out run",
        "energy chains.csv --out run",
        "rank chains.csv",
        "train-classifier chains.csv --out run",
    ],
)
def test_each_command_says_that_the_hub_is_down(hub, command, tmp_path, line):
    rows = [f"q{n},Some step.,{n % 2}\n" for n in range(30)]
    (tmp_path / "chains.csv").write_text("".join(["question,steps,label\n", *rows]))
    hub.become("down")
    assert "hub cannot be reached" in command(f"{line} --model someone/model")


def test_the_token_goes_to_the_hub_and_nowhere_else(hub, command, tmp_path, capfd, caplog):
    collect = "collect --task synthetic --limit 2 --max-new-tokens 2 --out run --model"
    assert command(f"{collect} someone/model") == 0
    hub.become("indiscreet")
    errors = [command(f"{collect} {name}") for name in ("someone/other", f"me:{TOKEN}@hub/model")]
    assert all(error.startswith("Error: ") for error in errors)
    assert hub.tokens == {f"Bearer {TOKEN}"}
    stored = [file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file()]
    assert TOKEN not in repr([errors, stored, capfd.readouterr(), caplog.text])
