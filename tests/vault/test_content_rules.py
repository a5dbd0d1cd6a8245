import base64
import hashlib
import random
import string
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbvault.markdown.content_rules import runnable_code, secrets
from kbvault.paths import names

# Made here, so that no scanner takes this file for a leak.
NOISE = base64.b64encode(hashlib.sha512(b"noise").digest()).decode().replace("+", "a").replace("/", "b")[:64]
KEY_OPENING = "-----BEGIN OPENSSH " + "PRIVATE KEY-----"
EXAMPLE = "````md\n```dataviewjs\ndv.x()\n```\n````\n"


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
        "<% process. exit() %>",
        "<% window\n  .open(x) %>",
        "<% await eval(x) %>",
        "`<%` `+eval(x)+` `%>`",
        "`<%` ${eval(x)} `%>`",
        "<% 1 /* %> <% two words */ + eval(x) %>",
        "`<%` opens it: <% tp.file.title %>",
        "`x` $= 5$ and `$= y`",
        "\\`a `$= x`",
        "$a `b$ `$= x`",
        "<a title='`'>`$= x`",
        "http://x.org/`a `$= x`",
        "`a\nb` c `$= x`",
        "| `a | `$= x` |",
        "%%\n\n`a %% `$= x`",
        "-     $= x",
        "- a\n\n      $= x",
        "%%\n- a\n%%\n\n    $= x",
        "`\n    $= x`",
        "```\na\n```\n    $= x",
        "```\na\n```\n```\n$= x\n```",
        "%%\n````md\n%%\n```dataviewjs\nx\n```\n````",
        "a\n$$\n\n````md\n$$\n```dataviewjs\nx\n```\n````",
        "%%\na %%```\n````md\n```\n```dataviewjs\nx\n```\n````",
        pytest.param("x" * 49_998 + "<\\%+ x %>", id="an escape far down"),
        pytest.param("x" * 49_998 + "&lt;%+ x %>", id="an entity far down"),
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
        "Expand:\r\n\r\n- $(a+b)^2$\r\n    - $= a^2 + 2ab + b^2$\r\n\t\t1. $= c$\r\n",
        "$$\nx\n$$\n\n1. $(a+b)^2$\n    $= a^2$\n\n    $= b < c$\n",
        "La valeur d'`x` $= 5$, et `y_1` $= 6$.",
        "| `x` $= 5$ | `y`<br>$= 6$ |",
        "```python\nf(2)\n```\n\n$= 4$",
        'Use `a[href$=".pdf"]`.\n\n| a | b |\n|---|---|\n| `x`' + " " * 300 + "| y |\n",
        "Scriptlets start with `<%`. They run in the server process. They end with `%>`.",
        "Tags `<%=` and `<%-` require (at least) `process.env`, then `%>`.",
        "It opens with <% and may import (or not) a class, up to %>.",
        "<%-- Opens a new window. Then it waits. --%>",
        "# Ops\n%% draft %%\n\n" + EXAMPLE,
        "%%\ndraft\n\nmore\n%%\n$$\nx\n$$\n" + EXAMPLE + "%% and $$ later",
        "Wrap it in `%%`:\n```md\n%%\nhidden\n%%\n```\n" + EXAMPLE,
        "## State\n<!-- hot -->\nIf a < b, press <kbd>x</kbd>.\n\n" + EXAMPLE,
        "`x` ${}= 5$",
    ],
    ids=count(),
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
        "sk-ant-" + "api03-REPLACE_WITH_THE_REAL_KEY_HERE",
        "sk-proj-" + "put-the-key-from-the-console-here",
        "glpat-" + "METTRE_LE_JETON_DU_GROUPE_ICI",
        "xoxb-" + "0000000000-ChangeMeBeforeUse",
    ],
    ids=count(),
)
def test_honest_notes_about_secrets_pass(text):
    assert secrets(text) == []


def test_random_tokens_are_not_taken_for_placeholders():
    chance, alphabet = random.Random(1), string.ascii_letters + string.digits + "-_"
    assert all(secrets("glpat-" + "".join(chance.choices(alphabet, k=20)) + " ") for _ in range(2000))


def mixed_texts(number):
    """Changing these takes new verdicts, from `runnable_code` and `secrets` as released."""
    pieces = [
        *["\n"] * 6, "\n\n", "\r\n", " ", "    ", "\t", " " * 200, "- ", "1. ", "> ", "|", "x", "A b",
        ". ", "`", "`", "`x`", "```", "````md\n", "````\n", "~~~", "```dataviewjs\n", EXAMPLE, "$=",
        "$= x", "$", "=", "`$=`", "%%", "$$", "<%", "%>", "+", "*", "tp", "process", "eval(", ".", "<code>",
        "<b>", "<!--", "-->", "---\n", "\\", "&#36;", "&lt;", "&amp", "&#", "class=", "language-",
        "dataviewjs", "glpat-", NOISE[:20], "_",
    ]  # fmt: skip
    chance = random.Random(7)
    return ["".join(chance.choices(pieces, k=2 + index % 14)) for index in range(number)]


def test_what_the_first_release_accepted_is_still_accepted():
    refused_then = set(map(int, Path(__file__).with_name("refused-by-first-release.txt").read_text().split()))
    texts = mixed_texts(8000)
    refused = {index for index, text in enumerate(texts) if runnable_code(text) or secrets(text)}
    assert [texts[index] for index in refused - refused_then] == []
    assert len(refused) > len(refused_then) / 2


@given(st.lists(st.sampled_from([*'a é.:?#%[/"\\', "CON", "nul.", "x" * 200]), min_size=1, max_size=30))
def test_a_suggested_name_is_accepted(pieces):
    suggested = names.suggest_name("".join(pieces))
    assert names.name_problem(suggested) is None
    assert names.is_note_path(suggested)
