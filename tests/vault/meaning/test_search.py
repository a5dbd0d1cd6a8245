import subprocess
import sys
import threading

from kbvault.embedding.encoder import Encoder
from kbvault.embedding.model_card import cached_folder
from kbvault.embedding.prepare import prepare
from kbvault.search.semantic import engine
from kbvault.store.settings import VaultSettings
from kbvault.tools.call import Call
from kbvault.tools.run import run_tool
from tests.support.vault import RawClient, eventually

NOTES = {
    "memories/garage.md": "# Garage\n\nThe automobile needs new tyres. #home\n",
    "fixes/login.md": "# Login\n\nRotate the credential.\n",
    "issues/full.md": "# Full\n\nNo room on the storage.\n",
}


def test_a_note_is_found_by_words_that_it_does_not_hold(vault):
    vault.put(NOTES)
    assert vault.found("car") == ["memories/garage.md"]
    assert vault.found("où est la voiture ?") == ["memories/garage.md"]
    assert vault.found("holiday") == []


def test_a_note_with_words_and_meaning_beats_one_with_either(vault):
    vault.put({"words.md": "broken holiday", "both.md": "broken automobile", "meaning.md": "a vehicle"})
    found = vault.found("broken car")
    assert found[0] == "both.md"
    assert set(found) == {"words.md", "both.md", "meaning.md"}


def test_an_exact_identifier_stays_first(vault):
    vault.put({f"near{number}.md": "disk storage drive err 42" for number in range(40)})
    vault.put({"exact.md": "On holiday, vacation, vacances we saw ERR_DISK_42."})
    assert vault.found("storage ERR_DISK_42")[0] == "exact.md"


def test_meaning_does_not_make_another_error_the_same(vault):
    error = "OSError: the automobile is broken"
    vault.put({"issues/car.md": f"`{error}`", "fixes/tyres.md": "Fixes [[car]]. Buy the vehicle new tyres."})
    assert vault.call("search_notes", query=error).data["best_fix"]["path"] == "fixes/tyres.md"
    assert "best_fix" in vault.call("search_notes", query="broken car").data
    other = vault.call("search_notes", query="RuntimeError: car vehicle voiture")
    assert (other.data["confident"], "Buy" in other.text) == (False, False)


def test_a_quoted_phrase_is_still_required(vault):
    vault.put({"a.md": "the red car", "b.md": "an automobile"})
    assert vault.found('"red car"') == ["a.md"]


def test_folder_tag_and_archive_hold_for_meaning_too(vault):
    vault.put(
        NOTES | {"fixes/van.md": "a vehicle", "projects/old.md": "# Old\n\n## History\n\nthe voiture\n"}
    )
    assert vault.found("car", folder="fixes") == ["fixes/van.md"]
    assert vault.found("car", tag="home") == ["memories/garage.md"]
    assert "projects/old.md" not in vault.found("car")
    assert "projects/old.md" in vault.found("car", include_archived=True)


def test_the_end_of_a_long_section_is_read(vault):
    vault.put({"long.md": "# Long\n\n## Notes\n\n" + "Nothing much here. " * 150 + "Then the vacation."})
    (hit,) = vault.call("search_notes", query="holiday").data["hits"]
    assert (hit["path"], hit["section"]) == ("long.md", "Notes")


def test_answers_follow_edits_and_deletions(vault):
    assert vault.put(NOTES).found("car") == ["memories/garage.md"]
    vault.put({"memories/garage.md": "# Garage\n\nClosed for the vacation.\n"})
    (vault.root / "fixes/login.md").unlink()
    assert vault.found("car") == vault.found("password") == []
    assert vault.found("holiday") == ["memories/garage.md"]


def test_answers_follow_an_edit_to_a_large_note(vault, monkeypatch):
    monkeypatch.setattr("kbvault.index.loader._LARGE_NOTE_BYTES", 0)
    text = "# Plan\n\n## One\n\nthe automobile\n\n## Two\n\nthe credential\n"
    assert vault.put({"plan.md": text}).found("password") == ["plan.md"]
    vault.put({"plan.md": text.replace("credential", "storage")})
    assert (vault.found("disk"), vault.found("car"), vault.found("password")) == (
        ["plan.md"],
        ["plan.md"],
        [],
    )


def test_only_changed_sections_are_embedded(open_vault, vault, embedded):
    text = "# Plan\n\n## One\n\nthe automobile\n\n## Two\n\nthe credential\n"
    vault.put({"plan.md": text}).found("car")
    embedded.clear()
    vault.put({"plan.md": text.replace("credential", "storage")})
    assert vault.found("disk") == ["plan.md"]
    assert embedded == ["Plan: Two\nthe storage"]

    vault.call("move_note", path="plan.md", new_path="projects/plan.md")
    vault.library.rebuild_index()
    assert vault.found("car") == open_vault().found("car") == ["projects/plan.md"]
    assert len(embedded) == 1


def test_keywords_answer_while_embedding_goes_on(vault, monkeypatch):
    gate, real = threading.Event(), Encoder.passage
    monkeypatch.setattr(Encoder, "passage", lambda self, text: gate.wait() and real(self, text))
    vault.put({f"note{number}.md": f"automobile {number}" for number in range(40)})
    try:
        answer = run_tool(Call(vault.library), "search_notes", {"query": "automobile"})
    finally:
        gate.set()
    assert len(answer.data["hits"]) == 10
    assert "Keywords only for now" in answer.text
    assert len(vault.found("car")) == 10


def test_keywords_answer_until_a_missing_model_comes(open_vault, published, monkeypatch):
    monkeypatch.setattr(engine, "_RETRY_SECONDS", 0)
    vault = open_vault(installed=False).put(NOTES)
    answer = vault.call("search_notes", query="automobile")
    assert [hit["path"] for hit in answer.data["hits"]] == ["memories/garage.md"]
    assert "its model is not installed" in answer.text
    prepare(str(published), cached_folder(vault.cache, str(published)))
    assert vault.found("car") == ["memories/garage.md"]


def test_keywords_answer_with_a_damaged_model(vault, published):
    (cached_folder(vault.cache, str(published)) / "model.onnx").write_bytes(b"not a graph")
    answer = vault.put(NOTES).call("search_notes", query="automobile")
    assert (answer.outcome, len(answer.data["hits"])) == ("done", 1)
    assert "search by meaning is off" in answer.data["keywords_only"]


def test_damaged_vectors_are_made_again(open_vault, vault):
    vault.put(NOTES).found("car")
    vault.library.close()
    (store,) = vault.cache.glob("*.vectors*.sqlite")
    store.write_bytes(b"rubbish" * 1000)
    assert open_vault().found("car") == ["memories/garage.md"]


def test_the_vectors_of_deleted_text_are_dropped(vault, embedded):
    notes = {f"note{number}.md": f"automobile {number}" for number in range(120)}
    vault.put(notes).found("car")
    for path in notes:
        (vault.root / path).unlink()
    assert vault.found("car") == []
    embedded.clear()
    assert vault.put({"note1.md": notes["note1.md"]}).found("car") == ["note1.md"]
    assert len(embedded) == 1


def test_links_suggest_related_notes_that_nobody_linked(vault):
    vault.put(NOTES | {"a.md": "my car, [[b]]", "b.md": "a vehicle", "_workspace/page.md": "a voiture"})
    answer = vault.call("get_links", path="a.md")
    assert answer.data["related"] == ["memories/garage.md"]
    assert "Related, not linked: memories/garage.md" in answer.text


def test_a_running_server_follows_the_setting(vault):
    with RawClient(vault.put(NOTES).environment()) as client:
        eventually(lambda: "garage.md" in client.call("search_notes", query="car")[0])
        vault.put({".kb/settings.json": VaultSettings().to_json()})
        eventually(lambda: "No match" in client.call("search_notes", query="car")[0])
    assert client.process.returncode == 0


def test_keyword_search_loads_none_of_the_libraries(vault):
    vault.put(NOTES | {".kb/settings.json": VaultSettings().to_json()})
    code = (
        "import sys; from kbvault.cli import main; main(['search', 'automobile']); main(['links', 'login']);"
        "print(sorted({'numpy', 'onnxruntime', 'tokenizers'} & set(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], env=vault.environment(), capture_output=True, text=True
    )
    assert "garage.md" in done.stdout
    assert done.stdout.endswith("[]\n")
