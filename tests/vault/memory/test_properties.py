"""Upkeep loses nothing: on any text, at any crash, with any other writer."""

import os
import re
import tempfile
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

from hypothesis import example, given, settings
from hypothesis import strategies as st

from kbvault.markdown.note import parse_note
from kbvault.memory.upkeep import upkeep
from tests.support.memory import PROJECT, configure, run_tidy
from tests.support.vault import ScratchVault

SHAPES = [
    *(
        "- [x] @",
        "- [x] @",
        "- [ ] @",
        "- ✅ @",
        "- @",
        "1. [x] @",
        "2. [ ] @",
        "- ~~@~~",
        "- @ (superseded)",
    ),
    *(
        "@",
        "é @",
        "",
        "",
        "```",
        "~~~",
        "---",
        "===",
        "> - [x] @",
        "<!--",
        "-->",
        "<!-- hot -->",
        "<!-- cold -->",
    ),
    *(
        "# @",
        "## @",
        "## ✅ @",
        "### ✅ @",
        "## 🔴 ÉTAT COURANT",
        "## Operations",
        "## History",
        "## Historique",
    ),
]
TOKEN = re.compile(r"tok\d+k")
PATHS = ("todo/x.md", "projects/x.md")


@st.composite
def notes(draw, first=0):
    indents = st.sampled_from(["", "", "", "", "  ", "    ", "\t"])
    lines = draw(st.lists(st.tuples(indents, st.sampled_from(SHAPES)), min_size=5, max_size=30))
    numbered = (indent + shape.replace("@", f"tok{first + n}k") for n, (indent, shape) in enumerate(lines))
    ending = draw(st.sampled_from(["\n", "\r\n"]))
    return draw(st.sampled_from(["", "\ufeff"])) + ending.join(numbered) + draw(st.sampled_from(["", ending]))


@contextmanager
def scratch(todo, project):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(upkeep, "_STRAGGLER_SECONDS", 0),
        mock.patch("os.fsync"),
    ):
        vault = configure(ScratchVault(Path(folder)), project_max_lines=4, history_max_lines=5)
        try:
            yield vault.put(dict(zip(PATHS, (todo, project), strict=True)))
        finally:
            vault.library.close()


def texts(vault):
    return {path: data.decode() for path, data in vault.snapshot().items() if path.endswith(".md")}


def lines(vault):
    """Headings aside, which are also copied to say where an entry came from."""
    every = (line.strip("\ufeff \t") for text in texts(vault).values() for line in text.splitlines())
    return Counter(line for line in every if TOKEN.search(line) and not line.startswith("#"))


def tokens(vault):
    return set(TOKEN.findall("".join(texts(vault).values())))


def open_todos(text):
    return re.findall(r"(?m)^\ufeff?(?:-|2\.) \[ \] (tok\d+k)", text)


@settings(max_examples=100)
@example("", "- [x] tok1k\r\n" * 5)
@given(notes(), notes(100))
def test_text_is_moved_and_a_second_run_changes_nothing(todo, project):
    with scratch(todo, project) as vault:
        before, all_tokens = lines(vault), tokens(vault)
        assert not run_tidy(vault).failures
        after = texts(vault)
        assert tokens(vault) == all_tokens
        assert not lines(vault) - before
        # An underlined heading that is moved is written with `#`.
        assert all(
            re.search(f"#.*{TOKEN.search(line)[0]}", "".join(after.values()))
            for line in before - lines(vault)
        )
        assert set(open_todos(todo)) <= set(open_todos(after[PATHS[0]]))
        for path, old in zip(PATHS, (todo, project), strict=True):
            assert after[path].startswith("\ufeff") == old.startswith("\ufeff")
            assert "\r\n" not in old or "\n" not in after[path].replace("\r\n", "")
        assert not run_tidy(vault).changes
        assert texts(vault) == after


class Crash(BaseException):
    pass


@contextmanager
def at_rename(number, action, *, after):
    """Every change to a note is a rename, so these are all the moments that matter."""
    rename, calls = os.rename, iter(range(100))

    def interrupted(*arguments, **options):
        is_chosen = next(calls) == number
        if is_chosen and not after:
            action()
        rename(*arguments, **options)
        if is_chosen and after:
            action()

    with mock.patch("os.rename", interrupted):
        yield


@given(notes(), notes(100), st.integers(0, 3), st.booleans())
def test_a_crash_loses_nothing_and_the_next_run_adds_nothing_twice(todo, project, number, after):
    def crash():
        raise Crash

    with scratch("- [x] tok900k\n" + todo, project) as vault:
        before, all_tokens = lines(vault), tokens(vault)
        with suppress(Crash), at_rename(number, crash, after=after):
            run_tidy(vault)
        assert tokens(vault) == all_tokens
        run_tidy(vault)
        assert tokens(vault) == all_tokens
        assert not lines(vault) - before


@given(notes(), notes(100), st.integers(0, 3), st.booleans(), st.sampled_from(["a", "r+"]))
def test_a_writer_that_takes_no_lock_loses_nothing(todo, project, number, after, mode):
    def write():
        for index, path in enumerate(PATHS):
            with (vault.root / path).open(mode + "b") as file:
                old = file.read() if mode == "r+" else b""
                file.seek(0)
                file.write(f"\ntok90{index}k\n".encode() + old.removeprefix("\ufeff".encode()))
            written.add(f"tok90{index}k")

    written = set()
    with scratch("- [x] tok800k\n" + todo, project) as vault:
        all_tokens = tokens(vault)
        with at_rename(number, write, after=after):
            assert not run_tidy(vault).failures
        assert tokens(vault) == all_tokens | written
        assert lines(vault)["- [x] tok800k"] == 1


def test_agents_writing_during_upkeep_lose_nothing(vault):
    def agent(first):
        for number in range(first, first + 10):
            outcomes.append(vault.write("todo/x.md", f"- [x] tok{number}k", mode="append").outcome)

    outcomes = []
    agents = [threading.Thread(target=agent, args=(first,)) for first in (0, 10)]
    for thread in agents:
        thread.start()
    while any(thread.is_alive() for thread in agents):
        run_tidy(vault)
    run_tidy(vault)
    assert outcomes == ["done"] * 20
    assert Counter(TOKEN.findall(vault.text_of("todo/archive/x.md"))) == {f"tok{n}k": 1 for n in range(20)}


@given(notes())
def test_a_new_project_has_the_four_sections_and_all_its_text(text):
    with scratch("", "") as vault:
        assert vault.write("projects/new.md", text).outcome == "done"
        written = vault.text_of("projects/new.md")
    remaining = iter(written.removeprefix("\ufeff").splitlines())
    assert all(line in remaining for line in text.removeprefix("\ufeff").splitlines())
    levels = {part.level for part in parse_note(written.removeprefix("\ufeff")).sections if part.declares}
    assert levels == {"hot", "warm", "cold", "archived"}


@given(
    notes(),
    st.sampled_from(["append", "replace", "edit"]),
    st.sampled_from(["", "Apollo", "hot", "Architecture", "History"]),
    st.sampled_from(["v1 is live", "kickoff", "## History\n", "three tiers"]),
)
def test_no_write_takes_a_line_out_of_history(content, mode, section, old_text):
    with scratch("", PROJECT) as vault:
        vault.write(PATHS[1], content, mode=mode, section=section, old_text=old_text * (mode == "edit"))
        assert "kickoff held\n" in vault.call("read_note", path=PATHS[1], section="archived").text
        assert mode != "replace" or "v1 is live" in vault.text_of(PATHS[1])
