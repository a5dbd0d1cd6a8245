import json
import subprocess
import sys
import tarfile

import pytest

from kbfleet.ansible import bundle, search_model
from kbfleet.ansible.variables import agent_variables, read_digests
from kbfleet.config.agent_key import AgentKey
from kbfleet.errors import KbfleetError
from kbvault.store.settings import DEFAULT_EMBEDDING_MODEL
from tests.support.fleet_text import ROOT, fleet_text, load, problems
from tests.support.tiny_model import weights, write_model


def fleet(folder, settings=""):
    text = fleet_text(f"workspaces:\n  web: {{agents: {{ada: }}, {settings}}}\n")
    return load(text, folder / "fleet.yml")


def test_a_keyword_workspace_runs_no_role(tmp_path):
    config = fleet(tmp_path, "embedding_model: acme/unused")
    digests = read_digests(config)
    assert digests.agents["web/ada"] == digests.baked_roles(digests.template, AgentKey("web/ada"))
    assert agent_variables(config, AgentKey("web/ada"))["kb_search_model_name"] == ""


def test_each_change_of_model_reruns_the_agents_own_roles_only(tmp_path, published):
    choices = ["", "search: hybrid", "search: hybrid, embedding_model: a/b"]
    choices.append("search: hybrid, embedding_model: ./tiny")
    digests = [read_digests(fleet(tmp_path, choice)) for choice in choices]
    write_model(published, weights(noise=0.01))
    digests.append(read_digests(fleet(tmp_path, choices[-1])))
    assert len({each.agents["web/ada"] for each in digests}) == 5
    assert len({each.template for each in digests}) == 1


def test_a_folder_starts_from_the_fleet_file_and_agents_learn_only_its_name(tmp_path, published):
    config = fleet(tmp_path, "search: hybrid, embedding_model: ./tiny/")
    assert agent_variables(config, AgentKey("web/ada"))["kb_search_model_name"] == str(published)
    assert config.workspaces["web"].vault_settings().embedding_model == "./tiny"
    default = agent_variables(fleet(tmp_path, "search: hybrid"), AgentKey("web/ada"))
    assert default["kb_search_model_name"] == DEFAULT_EMBEDDING_MODEL


@pytest.mark.parametrize(
    ("name", "message"),
    [("minilm", "does not name a model"), ("./absent", "no tokenizer.json in"), ("./{{ 1 }}", "braces")],
)
def test_a_bad_name_is_refused_at_its_line(name, message):
    (problem,) = problems(fleet_text(f"workspaces:\n  web:\n    embedding_model: '{name}'\n"))
    assert message in problem
    assert problem.startswith("line 9: workspaces.web.embedding_model")


@pytest.fixture
def locks(tmp_path, monkeypatch):
    """The lists whose wheels were asked for. Fetching them would need a package index."""
    asked = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(search_model, "install_wheels", lambda *arguments: asked.append(arguments[-1]))
    return asked


def test_the_archive_is_made_once_and_anyone_can_read_it(published, locks):
    archive = search_model.build(str(published), "3.13", "x86_64")
    assert search_model.build(str(published), "3.13", "x86_64") == archive
    assert locks == [ROOT / "packages/kbvault/embedding/requirements.lock"]
    with tarfile.open(archive) as tar:
        modes = {entry.name: entry.mode for entry in tar}
        assert json.load(tar.extractfile("./model/card.json"))["name"] == "tiny"
    files = dict.fromkeys(["./model/card.json", "./model/model.onnx", "./model/tokenizer.json"], 0o644)
    assert modes == {".": 0o755, "./model": 0o755, "./trial": 0o755, **files}


def test_a_bad_model_leaves_no_archive(tmp_path, published, locks):
    (published / "model.safetensors").unlink()
    with pytest.raises(KbfleetError, match="neither BERT weights"):
        search_model.build(str(published), "3.13", "x86_64")
    assert not list(tmp_path.rglob("*.tar.gz"))


def test_the_package_compiles_on_a_machine_without_the_libraries(tmp_path):
    bundle._add_source(tmp_path, "guest")
    code = (
        "import runpy, sys; sys.modules.update(numpy=None, onnx=None, onnxruntime=None);"
        "runpy.run_path('trial');"
        "assert 'kbvault.search.semantic.fusion' in sys.modules"
    )
    packages = ["kbvault.embedding", "kbvault.search.semantic"]
    subprocess.run([sys.executable, "-c", code, *packages], cwd=tmp_path, check=True)


def test_the_trial_runs_the_model_that_lies_beside_it(published, locks, tmp_path):
    subprocess.run(
        ["tar", "-xf", search_model.build(str(published), "3.13", "x86_64")], cwd=tmp_path, check=True
    )
    trial = [sys.executable, tmp_path / "trial"]
    assert subprocess.run(trial).returncode == 0
    (tmp_path / "model/model.onnx").write_text("damaged")
    assert subprocess.run(trial, capture_output=True).returncode == 1
