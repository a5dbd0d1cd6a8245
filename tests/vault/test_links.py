"""Links through a move, among many notes of one name, and past the limits of the index."""

import json

import pytest

from kbvault.index import entries, loader, writer
from kbvault.markdown import note, resolve


def moved(vault, files, old, new):
    answer = vault.put(files).call("move_note", path=old, new_path=new)
    assert answer.outcome == "done", answer.text
    return answer


@pytest.mark.parametrize(
    ("link", "old", "new", "expected"),
    [
        ("[x](ops/b.md)", "g/ops/b.md", "g/ops/c.md", "[x](ops/c.md)"),
        ("[x](dns.md#h)", "g/dns.md", "net/setup.md", "[x](../net/setup.md#h)"),
        ("[x](dns.md)", "g/dns.md", "net/dns.md", "[x](../net/dns.md)"),
        ("[x](dns)", "g/dns.md", "g/sub/d n.md", "[x](sub/d%20n)"),
        ("[x](dns.md)", "g/dns.md", "g/DNS.md", "[x](DNS.md)"),
        ("[x](dns.md)", "g/dns.md", "g/top.md", "[x](./top.md)"),  # Obsidian would prefer the other top.md
        ("[x](<./é t.md>)", "g/é t.md", "g/a/é t.md", "[x](<./a/é t.md>)"),
        ("[x](/g/dns.md)", "g/dns.md", "net/d.md", "[x](/net/d.md)"),
        ("[x](far/dns.md)", "far/dns.md", "net/d.md", "[x](net/d.md)"),
        ("[[dns]] [x](dns.md)", "g/dns.md", "net/dns.md", "[[dns]] [x](../net/dns.md)"),
        ("[x][g]\r\n\r\n[g]: old.md 'T'\r\n", "g/old.md", "new.md", "[x][g]\r\n\r\n[g]: ../new.md 'T'\r\n"),
        ("[g]\n\n[g]:\n  <../old>\n", "old.md", "g/n w.md", "[g]\n\n[g]:\n  <./n w>\n"),
        ("```\n[g]: old.md\n```\n", "g/old.md", "new.md", "```\n[g]: old.md\n```\n"),
    ],
)
def test_a_move_keeps_the_style_of_a_markdown_link(vault, link, old, new, expected):
    moved(vault, {"g/index.md": link, old: "x", "top.md": "x"}, old, new)
    assert vault.text_of("g/index.md") == expected


def test_the_moved_note_s_own_relative_links_follow_it(vault):
    before = (
        "[a](p.md) ![b](img/i.png) [c](n.md) [[p]] ![d](./absent.png) [e](../../src/) [f](no.md)\n\n[g]: p.md"
    )
    moved(vault, {"a/n.md": before, "a/p.md": "", "a/img/i.png": b"\0"}, "a/n", "b/c/m")
    assert vault.text_of("b/c/m.md") == (
        "[a](../../a/p.md) ![b](../../a/img/i.png) [c](m.md) [[p]] ![d](../../a/absent.png) "
        "[e](../../../src/) [f](no.md)\n\n[g]: ../../a/p.md"
    )


def canvas(**node):
    return json.dumps({"nodes": [{"id": "1", **node}]})


@pytest.mark.parametrize(
    ("new", "named"),
    [
        ("Reading", ["card.canvas", "file.canvas", "link.base", "name.base", "quoted.base", "wiki.base"]),
        ("shelf/Été", ["file.canvas"]),
    ],
)
def test_a_move_names_the_canvases_and_bases_that_it_breaks(vault, new, named):
    files = {
        "file.canvas": "\ufeff" + canvas(type="file", file="Été.md"),
        "card.canvas": canvas(type="text", text="See\n[[été|it]]"),
        "link.base": 'filters:\n  and:\n    - categories.contains(link("Été"))\n',
        "name.base": "filters: 'file.name == ''Été'''\n",
        "quoted.base": 'filters: "file.hasLink(\\"Été.md\\")"\n',
        "wiki.base": 'filters: up == "[[Été#h]]"\n',
        "other.base": 'filters: file.hasTag("Été") && link("Étés")\nviews:\n  - name: Été\n',
        "other.canvas": canvas(type="text", text="Été", file="old/Été.md"),
        "empty.canvas": "",
        "broken.canvas": "{",
    }
    answer = moved(vault, {"Été.md": "x", **files}, "Été", new)
    assert answer.data["not_updated"] == named
    assert all(name in answer.text for name in named)
    assert {name: vault.text_of(name) for name in files} == files


def test_the_work_of_resolving_grows_with_the_folders_and_no_faster(vault, monkeypatch):
    folders, ranked, rank = 60, [], resolve._rank
    monkeypatch.setattr(resolve, "_rank", lambda *arguments: ranked.append(1) or rank(*arguments))
    for number in range(folders):
        vault.put({f"s{number}/README.md": "", f"s{number}/use.md": "[[README]] [x](README.md)"})
    assert vault.call("get_links", path="s7/README").data["backlinks"] == ["s7/use.md"]
    assert moved(vault, {}, "s7/README", "s7/intro").data["updated"] == ["s7/use.md"]
    assert vault.call("delete_note", path="s8/README").data["broken_links_in"] == ["s8/use.md"]
    assert folders < len(ranked) < 30 * folders


@pytest.mark.parametrize(("module", "limit"), [(note, "MAX_INLINE_MARKUP"), (entries, "MAX_LINKS")])
def test_no_link_is_lost_past_the_limits_of_the_index(vault, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 5)
    many = " ".join(f"[[n{number}]]" for number in range(9))
    answer = vault.put({"last.md": ""}).write("hub", many + " [[last]] #late")
    assert "more tags or links than the index takes" in answer.text
    assert vault.call("get_links", path="hub").data["links"] == ["last.md"]
    assert vault.call("get_links", path="last").data["backlinks"] == ["hub.md"]
    assert vault.call("list_tags", path="hub.md").data["tags"] == {"late": 1}
    moved(vault, {}, "last", "final")
    assert vault.text_of("hub.md") == many + " [[final]] #late"
    assert vault.call("delete_note", path="final").data["broken_links_in"] == ["hub.md"]


def test_a_long_note_with_many_tags_is_found_by_each(vault, monkeypatch):
    monkeypatch.setattr(entries, "_MAX_TAG_MARKS", 3)
    vault.put({"long.md": "# A\n#ops/nfs #web\n# B\nwalrus", "short.md": "walrus #ops", "no.md": "walrus"})
    assert sorted(vault.found("walrus", tag="ops")) == ["long.md", "short.md"]
    assert vault.library.catalog.heavily_tagged("web") == ["long.md"]
    assert (vault.found("walrus", tag="web"), vault.found("walrus", tag="op")) == (["long.md"], [])


def test_every_word_of_a_wordy_note_is_found_and_counted(vault, monkeypatch):
    monkeypatch.setattr(entries, "MAX_VOCABULARY", 1)
    monkeypatch.setattr(writer, "_COUNTED_TERMS", 1)
    vault.write("n", "# A\nseal otter\n# B\nseal 7f3a9c01\n# C\nseal walrus\n")
    assert vault.found("walrus") == vault.found("7f3a*") == ["n.md"]
    vault.write("n", "narwhal", mode="edit", old_text="walrus")
    counts = dict(vault.library.database.rows("SELECT term, passages FROM terms"))
    assert (counts["seal"], counts["otter"], counts["narwhal"], "walrus" in counts) == (3, 1, 1, False)


def test_a_large_note_is_indexed_in_part_as_it_would_be_afresh(vault, monkeypatch):
    def held():
        rows = vault.library.database.rows
        passages = [
            (*row[:-1], sorted(row[-1].split()))
            for row in rows("SELECT id % 4096, heading, start, text, body_terms, marks FROM passages")
        ]
        rows("INSERT INTO fulltext (fulltext, rank) VALUES ('integrity-check', 1)")
        return passages, rows("SELECT * FROM terms"), vault.library.database.state("characters")

    monkeypatch.setattr(loader, "_LARGE_NOTE_BYTES", 0)
    vault.write("n", "# A\nseal\n# B\notter\n# C\nwalrus\n# D\norca\n")
    for old, new, keeps_id in [
        ("seal", "grey seal", True),
        ("walrus", "narwhal", True),
        ("# D\norca\n", "", True),
        ("otter", "otter #ops", False),  # every passage carries the note's tags
    ]:
        file = vault.library.database.value("SELECT id FROM files")
        assert vault.write("n", new, mode="edit", old_text=old).outcome == "done"
        assert (vault.library.database.value("SELECT id FROM files") == file) == keeps_id
        in_part = held()
        vault.library.rebuild_index()
        assert vault.found("otter") == ["n.md"]
        assert held() == in_part
