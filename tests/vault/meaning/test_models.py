import hashlib
import json
import math
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbvault.cli import main
from kbvault.embedding.encoder import Encoder
from kbvault.embedding.model_card import read_card
from kbvault.embedding.prepare import prepare
from kbvault.errors import BadRequest
from kbvault.search.semantic.chunks import chunks_of
from tests.support import tiny_model
from tests.support.vault import KB, ScratchVault


def reference(tensors, ids):
    """BERT with mean pooling, from its definition."""

    def dense(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * tensors[f"{name}.LayerNorm.weight"] + tensors[f"{name}.LayerNorm.bias"]

    words, places, kinds = (
        tensors[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
    )
    x = norm(words[ids] + places[: len(ids)] + kinds[0], "embeddings")
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        parts = (dense(x, f"{layer}.attention.self.{part}") for part in ("query", "key", "value"))
        heads = []
        for query, key, value in zip(*(np.split(part, tiny_model.HEADS, 1) for part in parts), strict=True):
            shares = np.exp(query @ key.T / math.sqrt(key.shape[1]))
            heads.append(shares / shares.sum(1, keepdims=True) @ value)
        x = norm(x + dense(np.hstack(heads), f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        wide = dense(x, f"{layer}.intermediate.dense")
        wide *= (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
        x = norm(x + dense(wide, f"{layer}.output.dense"), f"{layer}.output")
    return x.mean(0) / np.linalg.norm(x.mean(0))


@pytest.mark.parametrize("prefix", ["", "bert."])
def test_the_graph_computes_what_the_weights_define(tmp_path, prefix):
    tensors = tiny_model.weights(noise=0.12)
    tiny_model.write_model(tmp_path / "noisy", {prefix + name: value for name, value in tensors.items()})
    encoder = Encoder(tmp_path / "ready", prepare(str(tmp_path / "noisy"), tmp_path / "ready"))
    words = ["[CLS]", "car", "disk", "password", "holiday", "drive", "[SEP]"]
    expected = reference(tensors, [tiny_model.VOCABULARY.index(word) for word in words])
    assert encoder.query(" ".join(words[1:-1])) @ expected > 0.999


def test_a_ready_onnx_graph_is_taken_as_it_is(tmp_path, published):
    first = prepare(str(published), tmp_path / "first")
    (published / "model.safetensors").unlink()
    shutil.copy(tmp_path / "first/model.onnx", published)
    assert prepare(str(published), tmp_path / "second") == first


def test_pooling_and_prompts_are_read_even_with_a_bom(tmp_path):
    folder = tiny_model.write_model(tmp_path / "model", tiny_model.weights(noise=0.12))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}', "utf-8-sig")
    (folder / "config_sentence_transformers.json").write_text(
        '{"prompts": {"query": "q: ", "document": "d: "}}'
    )
    card = prepare(str(folder), tmp_path / "ready")
    assert (card.pooling, card.query_prefix, card.passage_prefix) == ("first", "q: ", "d: ")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", b"{", "cannot be used"),
        ("model.safetensors", None, "neither BERT weights"),
        ("model.safetensors", b"cut short", "cannot be used"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("config.json", b"[1]", "not a JSON object"),
    ],
)
def test_a_bad_model_is_refused_and_the_good_one_kept(tmp_path, published, file, content, message):
    good = prepare(str(published), tmp_path / "ready")
    (published / file).unlink()
    if content:
        (published / file).write_bytes(content)
    with pytest.raises(BadRequest, match=message):
        prepare(str(published), tmp_path / "ready")
    assert read_card(tmp_path / "ready") == good


@settings(derandomize=True, deadline=None)
@given(st.text(" .\nabé", max_size=300), st.text(" .\nab", max_size=50))
def test_pieces_lose_nothing_and_an_append_changes_only_the_last(text, more):
    pieces = chunks_of("T", "", text, 8)
    assert "".join("".join(piece[2:].split()) for piece in pieces) == "".join(text.split())
    assert max(map(len, pieces)) <= 2 + 48
    assert chunks_of("T", "", text + more, 8)[: len(pieces) - 1] == pieces[:-1]


@pytest.fixture
def hub(published):
    """Serves the tiny model as acme/tiny, as the hub would."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = published / self.path.rpartition("/")[2]
            is_known = self.path.startswith("/acme/tiny/resolve/")
            self.body = (
                file.read_bytes() if is_known and file.is_file() and "Pooling" not in self.path else b""
            )
            self.send_response(200 if self.body else 404)
            if not self.body and "Pooling" not in self.path:  # that one, as a plain mirror would
                self.send_header("X-Error-Code", "EntryNotFound" if is_known else "RepoNotFound")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(self.body).hexdigest()}"')
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_model_comes_from_the_hub_by_name(tmp_path, hub):
    vault = ScratchVault(tmp_path).put({"garage.md": "an automobile"})
    environment = vault.environment(HF_ENDPOINT=hub, HF_HOME=str(tmp_path / "hf"), HF_HUB_OFFLINE="0")

    def turn_on(name):
        command = [*KB, "meaning", "on", "--model", name]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    refused = turn_on("acme/other")
    assert refused.returncode == 1
    assert "Could not fetch tokenizer.json of acme/other" in refused.stderr
    assert not (vault.root / ".kb/settings.json").exists()
    done = turn_on("acme/tiny")
    assert (done.stderr, done.stdout) == ("", "Search is hybrid, with acme/tiny: 1 piece of text embedded.\n")
    assert vault.found("car") == ["garage.md"]
    vault.library.close()


def test_the_command_turns_it_on_and_off(tmp_path, published, capsys, monkeypatch):
    vault = ScratchVault(tmp_path).put({"garage.md": "an automobile"})
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([*arguments, "--vault", str(vault.root), "--cache", str(vault.cache), "--json"])
        return status, json.loads(capsys.readouterr().out or "{}")

    assert run("meaning", "on", "--model", "no such thing") == (2, {})
    on = {"search": "hybrid", "model": str(published), "embedded": 1, "left": 0, "problem": ""}
    assert run("meaning", "on", "--model", "tiny") == (0, on)
    assert len(run("search", "car")[1]["hits"]) == 1
    shutil.rmtree(vault.cache / "models")
    assert run("meaning", "status") == (3, on | {"embedded": 0, "problem": "its model is not installed"})
    assert run("meaning", "off")[1]["search"] == "keywords"
    assert run("search", "car")[1]["hits"] == []
