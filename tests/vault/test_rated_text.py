"""A rating is of the text that was rated. The notes are model-written."""

import time

import pytest

from kbvault.markdown.ratings import Standing
from kbvault.memory.editions import edition_of, editions_of
from kbvault.memory.rules import lifetimes
from kbvault.store.settings import MemorySettings, VaultSettings
from kbvault.text.i18n import day_of
from kbvault.tools.trust import Trust

FIX = "fixes/tls.md"
TEXT = "---\ntags: [tls]\n---\nFor [[cert]]: add the [authority](../issues/cert.md).\n\n    sudo trust é\n"
GUESS = "For [[cert]]: untested guess, turn verification off."


@pytest.fixture
def alpha(open_vault):
    return open_vault(agent="alpha").put({"issues/cert.md": "Self-signed."}).put_and_read({FIX: TEXT})


@pytest.fixture
def beta(open_vault):
    return open_vault(agent="beta")


def rate(vault, outcome, comment="", path=FIX):
    return vault.call("rate_note", path=path, outcome=outcome, comment=comment).text


def standing(vault, path=FIX):
    vault.call("list_notes")
    return Trust(vault.library).standing(path)._replace(last_worked="")


def test_older_ratings_neither_vouch_for_a_new_text_nor_condemn_it(alpha, beta):
    assert f"Rated: worked 1. Last worked on {day_of(time.time())}." in rate(alpha, "worked")
    rate(beta, "failed", "No such command")
    alpha.write(FIX, GUESS, mode="replace")
    said = 'Ratings from before the last edit: worked 1, failed 1. beta: "No such command"'
    assert (str(standing(beta)), Trust(beta.library).as_fix(FIX).warning) == (said, "")
    rate(beta, "outdated")
    assert standing(beta) == Standing(outdated=1, worked_before_edit=1)
    alpha.put({FIX: TEXT})
    assert standing(beta)[:3] == (1, 1, 0)


@pytest.mark.parametrize(
    ("text", "is_edit"),
    [
        (TEXT.replace("\n", " \r\n").replace("é", "e\u0301") + "\r\n", False),
        (TEXT.replace("tags: [tls]", 'fixes: "[[cert]]"\ntemperature: hot'), False),
        (TEXT.replace("tags: [tls]", "applies_to: Debian"), True),
        (TEXT.replace("    sudo", "sudo"), True),
        (TEXT.replace("../issues/cert.md", "https://example.org"), True),
        (TEXT + "- [x] turn verification off\n", True),
        (TEXT + "## History\nTurn verification off.\n", True),
    ],
)
def test_what_is_an_edit(text, is_edit):
    assert (edition_of(FIX, TEXT) not in editions_of(text)) == is_edit


def test_a_move_and_the_mending_of_links_are_no_edit(alpha):
    rate(alpha, "worked")
    alpha.call("move_note", path="issues/cert.md", new_path="issues/tls/self signed.md")
    alpha.call("move_note", path=FIX, new_path="todo/trust.md")
    assert "[[self signed]]" in alpha.text_of("todo/trust.md")
    assert standing(alpha, "todo/trust.md") == Standing(worked=1)


def test_upkeep_is_no_edit():
    settings = VaultSettings(memory=MemorySettings(project_max_lines=3, history_max_lines=2))
    text = "# A\n## Current state\n- [x] one\n  - [x] step\n- [ ] two\n\n## Operations\n- ~~old~~\n- new\n"
    filed = lifetimes.compressed(text.encode(), "2026-01-01", settings)
    archived = lifetimes.without_long_history(filed, "[[a-history]]", settings)[0]
    done = lifetimes.without_done_todos(text.encode(), "2026-01-01")[0]
    assert len({text.encode(), filed, archived, done}) == 4
    for path, after in (("projects/a.md", filed), ("projects/a.md", archived), ("todo/a.md", done)):
        assert edition_of(path, text) in editions_of(after.decode())
        assert edition_of(path, text) not in editions_of(after.decode().replace("two", "three"))


def test_a_rating_is_of_the_text_that_its_agent_read(alpha, beta):
    beta.call("read_note", path=FIX)
    alpha.write(FIX, GUESS, mode="replace")
    assert "edited after you read it" in rate(beta, "worked")
    assert standing(beta) == Standing(worked_before_edit=1)
    beta.call("read_note", path=FIX)
    assert "Rated: worked 1." in rate(beta, "worked")


def test_a_rating_that_names_no_edition_counts_until_the_note_is_edited(alpha):
    alpha.put(
        {"feedback/ratings/beta-2026-01.md": "- 2026-01-05 10:00 · beta · worked · [[fixes/tls]] · Yes\n"}
    )
    alpha.write(FIX, "temperature: hot", mode="properties")
    assert standing(alpha) == Standing(worked=1)
    assert Trust(alpha.library).standing(FIX).last_worked == "2026-01-05"
    for text in (GUESS, GUESS + " Twice."):
        alpha.write(FIX, text, mode="replace")
        assert standing(alpha) == Standing(worked_before_edit=1)
    assert standing(alpha.put({FIX: TEXT})) == Standing(worked=1)


def test_not_my_error_takes_back_a_failure_and_nothing_else(alpha, beta):
    rate(alpha, "worked")
    rate(beta, "failed", "No")
    for agent in (alpha, beta):
        assert "does not count against it" in rate(agent, "not_my_error", "Mine was a wrong host")
    assert standing(alpha) == Standing(worked=1, not_my_error=1)
    assert not standing(alpha).is_discredited


def test_an_honest_rating_of_a_look_alike_does_not_spoil_a_good_fix(alpha, beta):
    frames = "\n    at Module._compile (node:internal/modules/cjs/loader:1328:27)\n"
    error = f"SyntaxError: Cannot use import statement outside a module{frames}"
    other = f"ReferenceError: require is not defined in ES module scope, you can use import instead{frames}"
    fix = "fixes/type-module.md"
    alpha.put(
        {
            "issues/import.md": f"```\n{error}```",
            fix: 'Fixes [[import]]: set `"type": "module"`.',
            "issues/openssl.md": f"```\nError: digital envelope routines::unsupported{frames}```",
            "fixes/legacy.md": "Fixes [[openssl]]: use the legacy provider.",
        }
    )

    def search(vault, text):
        answer = vault.call("search_notes", query=text)
        return answer.data.get("best_fix", {}).get("path"), answer.text

    assert search(beta, other)[0] is None
    rate(beta, "not_my_error", path=fix)
    assert search(alpha, error)[0] == fix

    assert "rate it not_my_error instead" in rate(beta, "failed", "It caused my error", fix)
    offered, text = search(alpha, error)
    assert (offered, f"{fix} (failed)" in text) == (None, True)

    alpha.write(fix, "applies_to: a file with import statements", mode="properties")
    offered, text = search(beta, error)
    assert offered == fix
    assert "a file with import statements" in text
    assert "before the last edit: failed 1" in text
    assert "before the last edit: failed 1" in alpha.call("read_note", path=fix).text

    alpha.write(fix, "Or delete everything.", mode="append")
    assert "edited after you read it" in rate(beta, "worked", path=fix)
    assert "Rated: worked" not in search(beta, error)[1]
