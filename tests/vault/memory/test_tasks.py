"""What counts as a task, what belongs to it, and what upkeep leaves for a reader to judge."""

import pytest

from kbvault.markdown.sections import MAX_SECTIONS
from tests.support.memory import PROJECT, TODAY, configure, run_tidy

TODO, ARCHIVE, PATH = "todo/apollo.md", "todo/archive/apollo.md", "projects/apollo.md"


def open_todos(vault, text):
    return vault.put({PATH: PROJECT, TODO: text}).call("resume_project", project="apollo").data["todos"]


@pytest.mark.parametrize(
    ("before", "done", "after"),
    [
        ("## ⬜ Move\nSoon.\n\n", "## ✅ Renew\n- set up renewal\n", ""),
        ("", "### Renouveler ✅\ufe0f\ntexte\n\n---\n\n", "### ⏸\ufe0f Déménager\n"),
        ("# ⬜ a\n", "# ✅ b\n", ""),
        ("# 🔄 Todo list\n", "- [x] a\n", ""),
        ("## 🔄 En cours\n- a\n", "- [x] b\n", ""),
        ("## ✅ Terminé\n", "- a\n", ""),
        ("- [ ] check\n", "- [x] wipe:\n```sh\nrm -r data\n\n- [ ] code\n```\n", "- [ ] next\n"),
        ("", "- [x] a long\n\tline\n  > quoted\n  %%\n  why\n  %%\n", "- [ ] b\n"),
        ("⬜ a\n", "✅ b\n  detail\n", "🔄 c\n"),
        ("", "[x] a\n", "[ ] b\n"),
        ("", "Renew the key ✅\n", "Order disks ⬜\n"),
        ("- [ ] a\n---\n", "- [x] b\n  - c\n", ""),
        ("", "- [x] pay ⏳ 2026-01-01 ✅ 2026-01-02\n", ""),
        ("- [ ] print `%%`\n- [ ] and 100%%\n", "- [x] a\n", ""),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_done_task_moves_whole(vault, before, done, after, ending):
    report = run_tidy(vault.put({TODO: (before + done + after).replace("\n", ending)}))
    assert vault.text_of(TODO) == (before + after).replace("\n", ending)
    assert done.strip().replace("\n", ending) in vault.text_of(ARCHIVE)
    assert not report.flags


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("- 🔄 Move\n  - ✅ dump\n- Order\n  - [x] quote\n  - pay\n", ["- 🔄 Move", "- Order"]),
        ("✅ Phase 1\n  ⬜ docs\n", ["✅ Phase 1", "⬜ docs"]),
        ("⬜ Phase 2\n\t✅ one\n\t⏸ two\n", ["⬜ Phase 2", "⏸ two"]),
        ("🔄 Phase 2\n- [x] one\n- [ ] two\n", ["🔄 Phase 2", "- [ ] two"]),
        ("Order disks\n  ✅ get a quote\n", ["Order disks"]),
        ("## 🔄 Move\n- [x] dump\n- load\n### ✅ Plan\n", ["🔄 Move", "- load"]),
        ("## ✅ Move\n- [x] dump\n- note\n### ⬜ Check\n", ["✅ Move", "⬜ Check"]),
        ("## ⬜ À faire\n### Move\nSoon.\n## Fait\n- paid\n", ["Move"]),
        ("## ✅ Move\n- dumped\n### Reste à faire\n- load\n", ["✅ Move", "- load"]),
        ("## ✅ Move\n### 🔄 In progress\n- load\n", ["✅ Move", "- load"]),
        ("## ⬜ Todo app\n", ["⬜ Todo app"]),
        ("# ✅ Apollo\n- a\n", ["- a"]),
        ("## Move\n**Statut :** ✅\n", []),
        ("- [x] deploy\n  > - [ ] rotate\n", ["- [x] deploy", "> - [ ] rotate"]),
        ("- [x] deploy\n  - À faire : la clé\n", ["- [x] deploy", "- À faire : la clé"]),
        ("- [x] a\n\n        - [ ] deep\n", ["- [x] a", "- [ ] deep"]),
        ("> [!todo]\n> - [ ] a\n> - [x] b\n", ["> - [ ] a"]),
        ("| a | ✅ |\n|---|---|\n| b | 🔄 |\n", ["| b | 🔄 |"]),
        ("- ✅ server, ⬜ client\n", ["- ✅ server, ⬜ client"]),
        ("- ~~call Bob~~ → call Alice\n- ~~a~~\n- [-] b\n", ["- ~~call Bob~~ → call Alice"]),
        ("✅ terminé · ⬜ à faire · 🔄 en cours\n\n- ✅ = done\n", ["- ✅ = done"]),
        ("%%\n- [x] a\n- [ ] b\n\n## ✅ c\n%%\n-[ ] d\n", ["-[ ] d"]),
        ("- [ ] a <!-- not yet\n- [x] b\n-->\n", ["- [ ] a <!-- not yet"]),
        ("## History\n- kickoff\n- [ ] appended\n", ["- [ ] appended"]),
    ],
)
def test_open_work_stays_with_its_steps_and_is_shown(vault, text, shown):
    assert open_todos(vault, text) == shown
    report = run_tidy(vault)
    assert (report.changes, report.flags) == ([], [])


@pytest.mark.parametrize(
    "text",
    [
        "- [x] Migrate and\ndrop the volume\n",
        "- [x] Migrate\n> a quotation\n",
        "- [x] Migrate\n\n```sh\nrm -r data\n```\n",
        "- [x] Migrate these:\n\n| a | b |\n",
        "- [x] Migrate\n```sh\nnever closed\n- [ ] a\n",
        "- [x] Migrate\n - barely indented\n",
        "- [x] Migrate %% why\n- [x] a\n%%\n",
        "- [x] Migrate\n  %% - [ ] later %%\n",
        "✅ Migrate\n- a step, or a task\n",
        "- [x] Migrate\n  TODO: drop the volume\n",
        "- [ ] a\n%% why %%\n  - [x] Migrate\n",
        "✅ Migrate\n---\n- a\n",
        "## ✅ Migrate\n\n---\nUpdated in May\n",
        "## ✅ Migrate\n\n[guide]: https://example.org\n",
        "## ✅ Migrate\n### Rules\n<!-- hot -->\n",
    ],
)
def test_a_done_task_of_unclear_extent_stays_and_is_flagged(vault, text):
    report = run_tidy(vault.put({TODO: text}))
    assert not report.changes
    ((_, flag),) = report.flags
    assert "unclear which lines" in flag
    assert "Migrate" in flag
    assert flag in vault.put({PATH: PROJECT}).call("resume_project", project="apollo").text


def test_the_archive_names_every_heading_above_a_task(vault):
    run_tidy(vault.put({TODO: "# Apollo\n## API\n### v2\n- [x] a\n## ✅ b\n### c\n"}))
    assert vault.text_of(ARCHIVE).endswith(
        f"## {TODAY} · API > v2\n\n- [x] a\n\n## {TODAY}\n\n### ✅ b\n#### c\n"
    )


def test_a_numbered_list_stays_a_list_when_its_first_item_leaves(vault):
    run_tidy(vault.put({TODO: "Plan\n1. [x] a\n2. [ ] b\n3. [x] c\n4. [ ] d\n"}))
    assert vault.text_of(TODO) == "Plan\n\n2. [ ] b\n4. [ ] d\n"


def test_tasks_past_the_limit_on_sections_are_told_apart(vault):
    run_tidy(vault.put({TODO: "## ✅ a\n" * MAX_SECTIONS + "## ⬜ b\n## ✅ c\n"}))
    assert vault.text_of(TODO) == "## ⬜ b\n"


def test_resume_shows_every_todo_that_fits(vault):
    todos = [f"- [ ] task {number}" for number in range(200)]
    assert open_todos(vault, "\n".join(todos)) == todos
    assert "\n".join(todos) in vault.call("resume_project", project="apollo").text


@pytest.mark.parametrize(
    "entry",
    [
        "- ✅ Production is up",
        "- Backups: nightly ✅\ufe0f",
        "✅ Toujours migrer",
        "- ~~10.0.0.4~~ → 10.0.0.9",
        "- ~~10.0.0.4~~\n  → 10.0.0.9",
        "- done: result stored",
        "- Annulé\u00a0: par le client",
        "### ✅ Do\nUse the pool.",
        "### ~~Redis~~\nWe use Valkey.",
        "- [x] Migrate and\ndrop the volume",
    ],
)
def test_a_project_entry_that_only_looks_finished_is_offered_in_the_flag(vault, entry):
    text = PROJECT.replace("v1 is live", entry).replace("three tiers\n", "- module\n" * 160)
    report = run_tidy(vault.put({PATH: text}))
    assert not report.changes
    ((_, flag),) = report.flags
    assert 'The longest part is "Architecture", with 162 lines.' in flag
    assert f'left in place: "{entry.splitlines()[0].removeprefix("### ")}"' in flag


@pytest.mark.parametrize(
    "entry",
    ["- [x] a\n  ⬜ b", "### [x] a\n🔄 b", "### ~~a~~\n> - [ ] b", "### 🔄 a\n- [x] b", "- [ ] ~~a~~"],
)
def test_a_project_entry_with_open_work_stays(vault, entry):
    configure(vault, project_max_lines=1).put({PATH: PROJECT.replace("three tiers", entry)})
    assert not run_tidy(vault).changes
