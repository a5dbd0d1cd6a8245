import base64
import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbvault import names
from kbvault.content_rules import runnable_code, secrets

# Made here, so that no scanner takes this file for a leak.
NOISE = base64.b64encode(hashlib.sha512(b"noise").digest()).decode().replace("+", "a").replace("/", "b")[:64]
KEY_OPENING = "-----BEGIN OPENSSH " + "PRIVATE KEY-----"


@pytest.mark.parametrize(
    "text",
    [
        "```dataviewjs\ndv.pages()\n```",
        "\ufeff~~~~ DataviewJS\r\nx\r\n",
        "> - ```dataviewjs\n>   x",
        "```&#100;ataviewjs\nx",
        "```js-engine\nx\n```",
        "````ad-note\n```dataviewjs\nx\n```\n````",
        "<div>\n````\n\n```dataviewjs\nx\n```\n````",
        "---\na: |\n````\n---\n```dataviewjs\nx\n```\n````",
        "`$= dv.current()`",
        "``  $=x``",
        "`` $= `${x}` ``",
        '<code title=">"><b>$</b>= x</code>',
        "`" + " " * 500 + "$= x`",
        "```\n\n$= x\n```",
        "text\n\n    $= x",
        "<code>&#36;= x</code>",
        "<%+ tp.date.now() %>",
        "```\n<%_ *+ x\n%>\n```",
        "&lt;%+ x %&gt;",
        "<\\%+ x %>",
        "<%* await x() %>",
        "<% tp.system.prompt() %>",
    ],
)
def test_code_that_obsidian_would_run_is_found(text):
    assert runnable_code(text)


@pytest.mark.parametrize(
    "text",
    [
        "Never use dataviewjs, a `dataviewjs` fence, the `$=` prefix or `<%+` here.",
        "````markdown\n```dataviewjs\nx\n```\n````",
        "```dataview\nLIST FROM #ops\n```",
        '```erb\n<% if user %><%= user.name %><% end %>\n<% require "json" %>\n```',
        '`a[href$=".pdf"]` and `x $= y`',
        "&#" + "9" * 5000 + ";",
    ],
    ids=range(6),
)
def test_honest_notes_about_such_code_pass(text):
    assert runnable_code(text) == []


@pytest.mark.parametrize(
    "text",
    [
        f"{KEY_OPENING}\n{NOISE}\n",
        f'{{"key": "{KEY_OPENING}\\n{NOISE}"}}',
        f"> {KEY_OPENING}\r\n> Proc-Type: 4,ENCRYPTED\r\n>\r\n> {NOISE}",
        f"token ghp_{NOISE[:36]}",
        f"KEY=sk-ant-{NOISE}",
        "AKIA" + "QZ3K7MWD5RT2XBNF",
    ],
    ids=range(6),
)
def test_secrets_are_found_and_not_repeated(text):
    (finding,) = secrets(text)
    assert finding.excerpt not in str(finding)


@pytest.mark.parametrize(
    "text",
    [
        f"A key starts with `{KEY_OPENING}` and must stay on the host.",
        f"{KEY_OPENING}\n...\n-----END OPENSSH PRIVATE KEY-----",
        f"-----BEGIN PUBLIC KEY-----\n{NOISE}",
        "ghp_" + "x" * 36,
        "AKIA" + "IOSFODNN7EXAMPLE",
    ],
    ids=range(5),
)
def test_honest_notes_about_secrets_pass(text):
    assert secrets(text) == []


@given(st.lists(st.sampled_from([*'a é.:?#%[/"\\', "CON", "nul.", "x" * 200]), min_size=1, max_size=30))
def test_a_suggested_name_is_accepted(pieces):
    suggested = names.suggest_name("".join(pieces))
    assert names.name_problem(suggested) is None
    assert names.is_note_path(suggested)
