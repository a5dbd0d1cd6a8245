import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kbvault.markdown import outline
from kbvault.markdown.blocks import scan_blocks
from kbvault.markdown.encoding import Splice, decode
from kbvault.markdown.frontmatter import read_simple_yaml, read_yaml
from kbvault.markdown.note import parse_note
from kbvault.markdown.resolve import Resolver, link_key
from kbvault.markdown.sections import find_sections, section_names

TAGS = {
    "#a #b/c #d_e-f": "a b/c d_e-f",
    "#1984 #y1984 #1-2": "y1984 1-2",
    "#Été #E\u0301te\u0301 #ete #日本語 #🔥": "été ete 日本語 🔥",
    "x\u00a0#a\u3000#b\t#c": "a b c",
    '(#a) "#b" .#c C# page#d &#39; \\#e': "",
    "#a, #b. #c! «  #d» #e。": "a b c d e",
    "_#a_ **#b** ~~#c~~ ==#d== #e#f #g_": "a b c d e f g",
    "#trailing_": "trailing_",
    "|h|\n|-|\n|#a|": "a",
    "x|#a": "",
    "[see #a](https://x.org/#b) [#c](u) [#d] [x](#e)": "a c",
    "# Title\n## Plan #a\n#b": "a b",
    ">#a\n\n- #b\n\n1. #c": "a b c",
    "`#a` ``x ` #b`` ` #c": "c",
    "```\n#a\n~~~\n#b\n````\n#c": "c",
    "````\n```\n#a\n```\n#b": "",
    "- x\n  ```\n  #a\n  ```\n  #b\n> ```\n> #c\n\n#d": "b d",
    "x\n\n    #a\n\n- y\n\n    #b": "b",
    "- x\n\t- y\n\t\t- z #a": "a",
    "x <!-- #a\n#b --> #c\n\n<!--\n\n#d\n-->\n#e": "c e",
    '<div>\n#a\n</div>\n\n<b style="color: #fff"> #b</b>': "b",
    "$x #a y$ and $$ #b $$ cost $5 #c and $6\n\n$$\n\n#d\n$$\n#e": "c e",
    "[[#a]] [[N#b]] [[N| #c]]": "",
    "x\x0c# y\u2028#a\r#b": "a b",
    '---\ntags: ["#A", ~, "", [x], 007, b/c]\nother: "#no"\n---': "a b/c",
    "---\nTags: a, b c\n---  \n#d": "a b c d",
    "---\ntitle:\u00a0x\ntags:\u00a0[a]\n---": "a",
    "---\ntags:\n- no\n-\n- on\n---": "no on",
    '---\n{"tags": ["a"]}\n---\n': "a",
    "---\ntag: a\ntags: #b\n---\n": "",
    "---\ntags: [a]\n#b": "b",
    "\n---\ntags: [a]\n---\n": "",
}
LINKS = {
    "[[A]] ![[B.png|200]] [[C#h#i|x]] [[ D ]] [[E#^id]]": ["A", "B.png", "C", "D", "E"],
    "|[[A\\|x]]|": ["A"],
    "[[a [[b]] c]] [[d\ne]] [[#h]] [[]] [[f]g]]": ["b", "f]g"],
    "[x](A%20B.md) [y](<C D.md#h>) [z](E F.md) ![i](p.png 't') [w](G(1).md)": [
        "A B.md",
        "C D.md",
        "p.png",
        "G(1).md",
    ],
    "[a](https://x.org/A.md) [b](mailto:a@x.org) [c](obsidian://open) [d](#h)": [],
    "[![a](p.png)](A.md)": ["p.png", "A.md"],
    "[^1] > [!note]\n- [ ] x \\[[A]] x](B.md)": [],
    "%% [[A]]\n\n[[B]] %% `[[C]]` <!-- [[D]] -->": ["A", "B"],
    "[x][a]\n\n[a]: A.md#h 'T'\n[b]:\n  <B C>\n[c]: https://x.org\n\n> [d]: D": ["A.md", "B C", "D"],
    "x\n[INFO]: started\n[a]: A.md\n\n[^1]: B.md\n\n[b]: two words\n\nsee [c]: C.md\n\n[d]: [[D]]": [
        "A.md",
        "D",
    ],
    "![](data:image/png;base64," + "QUJD" * 2000 + ") [[A]]": ["A"],
    "[[a$b]] and [[c$]]": ["a$b", "c$"],
    "## See [[A]]\n~~~\n[[ -f x ]]": ["A"],
    '---\nup: "[[A]]"\nl:\n  - \'[[L\'\'été|x]]\'\nbare: [[C]]\nin: "see [[D]]"\n# "[[E]]"\n---\n': [
        "A",
        "L'été",
    ],
}
BROKEN_YAML = [
    "a: b: c",
    "a: {{date}}: [",
    "a: @x",
    "a: \x01",
    "a: 1\na: 2",
    "- a\n- b",
    "a: &x [*x]",
    "a: " + "[" * 2000,
    "a:\n\t- b",
    'a: "\\UFFFFFFFF"',
    "a: " + "x" * 40_000,
]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("text", "tags"), TAGS.items())
def test_tags(text, tags, newline):
    assert set(parse_note(text.replace("\n", newline)).tags) == set(tags.split())


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("text", "targets"), LINKS.items(), ids=range(len(LINKS)))
def test_links(text, targets, newline):
    assert [link.target for link in parse_note(text.replace("\n", newline)).links] == targets


@pytest.mark.parametrize("block", BROKEN_YAML, ids=range(len(BROKEN_YAML)))
def test_broken_frontmatter_is_named_and_leaves_the_body_readable(block):
    note = parse_note(f"---\n{block}\n---\n# Title\n#kept")
    assert note.frontmatter.problem
    assert (note.frontmatter.properties, note.title, set(note.tags)) == ({}, "Title", {"kept"})


def test_properties_stay_as_typed():
    note = parse_note("---\na: 2026-13-45\nb: 1.10 # note\nc: =\ntitle: no\n---\n")
    assert note.frontmatter.properties == {"a": "2026-13-45", "b": "1.10", "c": "=", "title": "no"}


def texts_of(pieces, size=12):
    return st.lists(st.sampled_from(pieces), max_size=size).map("".join)


YAML_VALUES = texts_of(["a", "é", "1", " ", ":", ",", "[", "]", '"', "#", "-", "null", "'", "(", "."], 5)
YAML_LINES = st.tuples(st.sampled_from(["k: ", "m: ", "l:", "- ", "  - ", ""]), YAML_VALUES).map("".join)


@settings(max_examples=120)
@given(st.lists(YAML_LINES, max_size=3).map("\n".join))
def test_the_quick_yaml_reader_agrees_with_the_library(block):
    if (quick := read_simple_yaml(block)) is not None:
        assert quick == read_yaml(block)


PREFIXES = texts_of(["", "> ", "- ", "1. ", "  "], 2)
LEAVES = st.sampled_from(
    ["", "x", "# x", "## x ##", "```", "````", "~~~ y", "---", "===", "<div>", "<!-- x -->"]
)


@settings(max_examples=120)
@given(st.lists(st.tuples(PREFIXES, LEAVES).map("".join), max_size=6))
def test_headings_and_fences_are_where_commonmark_puts_them(lines):
    text = "\n".join(lines) + "\n"
    kinds = {"heading_open": "heading", "fence": "fence"}
    theirs = [(kinds[token.type], token.map[0]) for token in MarkdownIt().parse(text) if token.type in kinds]
    ours = [(block.kind, text.count("\n", 0, block.start)) for block in scan_blocks(text)]
    assert [block for block in ours if block[0] in kinds.values()] == theirs


def test_skipping_what_is_plain_misses_no_heading_tag_or_link(monkeypatch):
    monkeypatch.setattr(outline, "_WORTH_SKIPPING", 0)
    chance = random.Random(3)
    prefixes = ["", "", "", "", "- ", "> ", "2. ", "  ", "    "]
    leaves = [*["", "x", "x"] * 4, "# h", "#", "#t", "[[A]]", "```", "===", "-", "<div>", "<!--", "-->", "$$"]
    for turn in range(4500):
        if turn == 3000:  # from here on, mostly whole fences and tags at the margin
            prefixes, leaves = [*prefixes, *[""] * 30], [*leaves, *["```", "~~~", "", "<b>", "<PRE>"] * 4]
        lines = [chance.choice(prefixes) + chance.choice(leaves) for _ in range(14)]
        text = chance.choice(["\n", "\r\n"]).join(lines)
        blocks = scan_blocks(text)
        marked = (
            block for block in blocks if outline.MAY_HOLD_TAG_OR_LINK.search(text, block.start, block.end)
        )
        found = outline.outline_of(text, 0, 100)
        assert found.headings == [block for block in blocks if block.kind == "heading" and not block.nested]
        assert list(found.starts) == [block.start for block in marked if block.kind in ("prose", "heading")]


@given(texts_of([*"#[]()`$<>\\|_-*\n\r\t é%", "---\n", "[[", "]]", "<!--", "-->", "a: ", "\n# ", "x"], 40))
def test_any_text_parses_into_sections_that_cover_it(text):
    note = parse_note(text)
    assert text[: note.frontmatter.end] + "".join(text[s.start : s.own_end] for s in note.sections) == text
    assert all(text[link.start : link.end] == link.target for link in note.links if link.style == "wiki")


@given(st.sampled_from([b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"]), st.binary(max_size=30))
def test_decoding_loses_no_byte(mark, body):
    decoded = decode(mark + body)
    assert decoded.spliced([Splice(0, 0, "")]) == mark + body
    assert decoded.text.encode().decode() == decoded.text


def test_sections_nest_repeat_and_inherit_their_level():
    text = (
        "Top\n===\n## 🔴 ETAT COURANT ##\n### Log\n## Notes\n<!-- 🟡 TIÈDE — au besoin -->\n### Log\n"
        "## History\n### Old\n<!-- hot -->\n> # quoted\n"
    )
    sections = parse_note(text).sections
    assert list(zip(section_names(sections), (section.level for section in sections), strict=True)) == [
        ("Top", None),
        ("🔴 ETAT COURANT", "hot"),
        ("Log (1)", "hot"),
        ("Notes", "warm"),
        ("Log (2)", "warm"),
        ("History", "archived"),
        ("Old", "archived"),
    ]
    for name, number in {"Log (2)": 4, "notes > log": 4, "## Notes": 3, "current state": 1}.items():
        assert find_sections(sections, name) == [sections[number]]


@pytest.mark.parametrize(
    ("target", "source", "files", "expected"),
    [
        ("./N", "a/s.md", "N.md a/N.md", "a/N.md"),
        ("../N", "a/b/s.md", "N.md a/b/N.md", None),
        ("../../N", "a/s.md", "N.md", None),
        ("N", "a/s.md", "N.md a/N.md", "N.md"),
        ("b/N", "s.md", "a/b/N.md ab/N.md", "a/b/N.md"),
        ("N", "long/s.md", "a/N.md long/N.md", "long/N.md"),
        ("N", "long/x/s.md", "a/N.md long/N.md", "a/N.md"),
        ("N", "s.md", "zzzz/N.md a/b/N.md", "a/b/N.md"),
        ("N", "s.md", "b/N.md a/N.md", "a/N.md"),
        ("n", "s.md", "N.md n.md", "n.md"),
        ("N.MD", "s.md", "n.md", "n.md"),
        ("v1.2", "s.md", "v1.2.md", "v1.2.md"),
        ("p.png", "s.md", "img/p.png", "img/p.png"),
        ("p", "s.md", "img/p.png", None),
        ("ÉTÉ", "s.md", "e\u0301te\u0301.md", "e\u0301te\u0301.md"),
        ("ete", "s.md", "été.md", None),
    ],
)
def test_which_file_a_link_means(target, source, files, expected):
    resolver = Resolver(lambda key: [f for f in files.split() if link_key(f) == key])
    assert resolver.resolve(target, source) == expected


@pytest.mark.parametrize(
    "unit", ["[[", "[a](", "`a``", "x <!--", '<a b="', "$$ $", "> ```\na\n", "- ", "# a\n"]
)
def test_endless_nesting_and_repetition_spoil_nothing(unit):
    assert parse_note("#first [\n\n" + unit * 5000).tags["first"] == 1
