import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbvault.index.catalog import Scope
from kbvault.search import searcher, shortlist
from kbvault.search.query import parse_query
from kbvault.search.searcher import search
from tests.support.vault import ScratchVault

NOTES = {
    "english.md": "The deployment of the cluster was postponed.",
    "french.md": "Le déploiement du cœur de l’écran a échoué, et les journaux sont perdus.",
    "latin.md": "La procédure de sauvegarde est prête.".encode("cp1252"),
    "wide.md": "A notepad zebra.".encode("utf-16"),
    "decomposed.md": "La se\u0301curite\u0301 du re\u0301seau.",
    "japanese.md": "毎晩データベースをバックアップします。서버를 재시작",
    "russian.md": "Сервер перезапущен.",
    "address.md": "The gateway is 10.20.0.1 and says ERR_TOKEN_EXPIRED, unlike kubernetes.",
    "decoy.md": "# Token expired err\nerr err token token expired expired 1 0 20 10",
    "phrase.md": "Then the connection was refused by the peer, in a long sentence of other words.",
    "loose.md": "Refused! Refused! Connection, connection was.",
    "owner.md": "---\nowner: Marguerite\naliases: [Bastion]\n---\nText.",
}


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    vault = ScratchVault(tmp_path_factory.mktemp("search")).put(NOTES)
    yield vault
    vault.library.close()


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("deploy", "english.md"),
        ("déployer journal", "french.md"),
        ("DEPLOIEMENTS perdu", "french.md"),
        ("coeur", "french.md"),
        ("pourquoi l'ecran échoue-t-il ?", "french.md"),
        ("procédure", "latin.md"),
        ("zebra", "wide.md"),
        ("sécurité", "decomposed.md"),
        ("データベース", "japanese.md"),
        ("서버", "japanese.md"),
        ("сервер", "russian.md"),
        ("10.20.0.1", "address.md"),
        ("err_token_expired", "address.md"),
        ("kube", "address.md"),
        ("ku*", "address.md"),
        ("kuberentes", "address.md"),
        ("kubirnetis", "address.md"),
        ('"connection was refused"', "phrase.md"),
        ("« connection was refused »", "phrase.md"),
        ("marguerite", "owner.md"),
        ("bastion", "owner.md"),
        ("cluster AND NOT (NEAR", "english.md"),
    ],
)
def test_what_comes_first(notes, query, first):
    assert notes.found(query)[0] == first


def test_french_forms_find_each_other(notes):
    assert "french.md" in notes.found("déployer")


@given(
    st.text(max_size=30)
    | st.lists(st.sampled_from([*"\"'*^:-()§¶é数\0 ", "OR", "err", "ﬁ", "½"])).map("".join)
)
def test_no_query_is_an_error(notes, query):
    assert notes.call("search_notes", query=query).outcome == "done"


def test_the_answer_says_what_it_made_of_the_query(notes):
    assert "Read kuberentes as kubernetes" in notes.call("search_notes", query="kuberentes").text
    assert "No note has that exact phrase" in notes.call("search_notes", query='"peer connection"').text
    nothing = notes.call("search_notes", query="xylophone")
    assert (nothing.is_error, nothing.data["hits"]) == (False, [])
    assert nothing.text.startswith("No match. Try")


@pytest.mark.parametrize(
    "named", ["# Quota\nx", "---\naliases: [quota]\n---\nx", "x #quota", "# T\n## Quota\nx"]
)
def test_names_weigh_more_than_text(vault, named):
    vault.put({"a.md": named, "b.md": "the quota is"})
    assert vault.found("quota") == ["a.md", "b.md"]


def test_words_that_stand_together_win(vault):
    filler = " lorem" * 20
    vault.put({"near.md": f"disk full{filler}", "apart.md": f"disk{filler} full"})
    assert vault.found("disk full") == ["near.md", "apart.md"]


def test_a_hit_has_its_section_snippet_age_and_fixes(vault):
    long = "Nothing here. " * 60
    vault.put(
        {
            "Problèmes/mount.md": f"## Context\n{long}\n## Symptom\n{long}It says stale handle. {long}",
            "fixes/remount.md": "Cures [[mount]].",
            "memories/aside.md": "Mentions [[mount]].",
        }
    )
    os.utime(vault.root / "Problèmes/mount.md", (0, os.stat(vault.root).st_mtime - 3.5 * 86400))
    text = vault.call("search_notes", query="stale").text
    assert '1. Problèmes/mount.md · section "Symptom" · 3 days ago' in text
    assert "It says stale handle." in text
    assert text.endswith("Fixed by: fixes/remount.md")


def test_folder_and_tag_filters(vault):
    vault.put({"projets/a.md": "word #ops/nfs", "projects-old/b.md": "word #opsx", "c.md": "word #Ops"})
    assert vault.found("word", folder="Projects/") == ["projets/a.md"]
    assert sorted(vault.found("word", tag="#OPS")) == ["c.md", "projets/a.md"]
    assert "Without folder and tag there is" in vault.call("search_notes", query="word", folder="todo").text


def test_archived_text_is_counted_and_shown_only_on_request(vault):
    vault.put(
        {
            "live.md": "walrus",
            "todo/archive/done.md": "walrus",
            "old.md": "---\nstatut: archivé\n---\nwalrus",
            "project.md": "## État courant\nfine\n## Historique\nwalrus",
        }
    )
    answer = vault.call("search_notes", query="walrus")
    assert ([hit["path"] for hit in answer.data["hits"]], answer.data["archived"]) == (["live.md"], 3)
    assert len(vault.found("walrus", include_archived=True)) == 4
    assert vault.call("list_notes").data["archived"] == 2


def test_a_hot_note_wins_a_tie(vault):
    vault.put({"a.md": "walrus", "b.md": "walrus"}).library.refresh()
    for hot in ("a.md", "b.md"):
        vault.found("walrus")
        assert (
            search(vault.library.database, parse_query("walrus"), Scope(), 5, hot={hot}).hits[0].note.path
            == hot
        )


@pytest.mark.parametrize("matches_per_read", [0, 10**6], ids=["by reading", "by the index"])
def test_among_very_common_words_the_best_notes_are_found_however_old(vault, monkeypatch, matches_per_read):
    monkeypatch.setattr(shortlist, "_MATCHES_PER_READ", matches_per_read)
    monkeypatch.setattr(searcher, "_RERANKED_FOR_WORDS", 1)
    monkeypatch.setattr(shortlist, "SCORED_PER_WORD", 5)
    monkeypatch.setattr(shortlist, "_PER_ROUTE", 5)
    vault.put({"titled.md": "# Disk quota\nSee there.", "dense.md": "disk quota, disk quota, disk quota"})
    vault.found("disk")
    vault.put({f"n{number}.md": "a disk and much later on a quota" for number in range(40)})
    assert set(vault.found("disk quota", limit=2)) == {"titled.md", "dense.md"}


def test_where_enough_notes_have_both_common_words_the_best_of_them_come_first(vault, monkeypatch):
    monkeypatch.setattr(searcher, "_RERANKED_FOR_WORDS", 1)
    monkeypatch.setattr(shortlist, "SCORED_PER_WORD", 12)
    monkeypatch.setattr(shortlist.Shortlist, "_promising", None)
    vault.put({"titled.md": "# Disk quota\nSee there.", "dense.md": "disk quota, disk quota, disk quota"})
    vault.found("disk")
    texts = ["a disk and much later on a quota"] * 6 + ["a disk", "a quota"] * 10
    vault.put({f"n{number}.md": text for number, text in enumerate(texts)})
    assert set(vault.found("disk quota", limit=2)) == {"titled.md", "dense.md"}


def test_a_tasks_entry_comes_after_the_note_that_solves_its_error(vault):
    error, history = "UnicodeEncodeError: 'ascii' codec can't encode character", "_workspace/task-history.md"
    trace = f'Traceback (most recent call last):\n  File "export.py", line 1, in <module>\n{error}'
    vault.put({history: f"# Task history\n## Export\n{trace}", "fixes/accent.md": f"{error}\nUse UTF-8."})
    vault.put({"todo.md": "One task: tidy the history."})
    assert vault.found(trace, limit=5) == ["fixes/accent.md", history]
    assert vault.found("task history")[0] == history


def test_one_long_note_does_not_crowd_out_the_others(vault):
    vault.put({"long.md": "## Walrus\nwalrus\n" * 400, "short.md": "and then, at last, a walrus"})
    assert vault.found("walrus") == ["long.md", "short.md"]
