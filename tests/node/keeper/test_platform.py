import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbfleet.errors import UsageError
from kbnode.keeper.sandbox.publish import tasks
from kbnode.keeper.sandbox.threads import Job
from kbvault.markdown.content_rules import runnable_code
from kbvault.markdown.note import parse_note
from kbvault.text.i18n import page_heading
from tests.support.keeper import running_keeper, wait_until

PIECES = [
    "\n",
    "\r",
    "\u2028",
    "## ",
    "---",
    "```dataviewjs",
    "`",
    "$=",
    " x ",
    "<%",
    "*",
    "+",
    "%>",
    "&lt;",
    "\\",
]
HOSTILE = st.lists(
    st.sampled_from(
        [*PIECES, "%%", "class=language-dataviewjs", "<!--", "[[a]]", "#tag", "\x00", "    ", "1. ", "<", "%"]
    )
)


def page(site, name):
    return (site.root / "_workspace" / name).read_text()


def test_the_workspace_is_described_in_its_language(tmp_path):
    changes = {"description": "Équipe <b>réseau</b>", "settings": {"language": "fr"}}
    with running_keeper(tmp_path, **changes) as site:
        assert "# Espace de travail lab" in page(site, "workspace.md")
        assert r"> Équipe \<b\>réseau" in page(site, "workspace.md")
        assert json.loads((site.root / ".kb/settings.json").read_text())["language"] == "fr"


def test_presence_follows_starts_ends_and_silence(tmp_path):
    with running_keeper(tmp_path) as site:
        site.spool("beta", 1, ("start", {"client": "claude-code"}))
        wait_until(
            lambda: re.search(r"\| beta \| active \| .* \| 1 \(claude-code\)", page(site, "agents.md"))
        )
        assert "| alpha | idle |" in page(site, "agents.md")
        site.spool("beta", 1, "end")
        site.spool("alpha", 2, "start")
        assert site.status()["active_agents"] == ["alpha"]
    with running_keeper(tmp_path, {"silence": 0}) as site:
        wait_until(lambda: "| alpha | idle | 20" in page(site, "agents.md"))
        site.keeper.usage.collect()
        assert [use.event for use in site.keeper.usage.records()] == ["start", "end", "start"]


def test_an_agent_that_cannot_work_is_not_called_idle(tmp_path, monkeypatch):
    (conditions := tmp_path / "conditions").mkdir()
    (conditions / "alpha").write_text("stopped")
    monkeypatch.setenv("KB_KEEPER_CONDITIONS", str(conditions))
    with running_keeper(tmp_path, settings={"language": "fr"}) as site:
        wait_until(lambda: "| alpha | arrêté |" in page(site, "agents.md"))
        (conditions / "alpha").unlink()
        wait_until(lambda: "| alpha | inactif |" in page(site, "agents.md"))


def test_queries_are_dropped_when_recording_is_off(tmp_path):
    with running_keeper(tmp_path, settings={"record_queries": False}) as site:
        site.spool("alpha", 1, ("search", {"query": "private"}))
        assert [(use.event, use.query) for use in site.keeper.usage.records()] == [("search", "")]


def test_a_failing_job_shows_in_the_status_and_stops_nothing(site):
    site.keeper.threads.run_once(Job("upkeep", 1, lambda: 1 / 0))
    assert "The keeper's job `upkeep` fails: division by zero" in site.status()["warnings"]


def test_concurrent_and_repeated_tasks_are_each_recorded_once(site):
    def start(number):
        return site.tasks.start("lab", "alpha", f"Task {number}", task_id=f"t{number}")

    with ThreadPoolExecutor(8) as pool:
        entries = list(pool.map(start, [*range(12), *range(12)]))
    assert sum(entry.added for entry in entries) == 12
    done = site.tasks.finish("lab", "t3", outcome="failed", summary="Délai dépassé.\nRetry.")
    assert (done.agent, done.title) == ("alpha", "Task 3")
    assert page(site, "task-history.md").count("\n## ") == 13
    assert "- Outcome: failed\n\n> Délai dépassé.\n> Retry.\n" in page(site, "task-history.md")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tasks: tasks.start("lab", "gamma", "x"), "no agent 'gamma'"),
        (lambda tasks: tasks.start("lab", "alpha", " "), "needs a title"),
        (lambda tasks: tasks.start("lab", "alpha", "x", task_id="a`b"), "cannot be a task id"),
        (lambda tasks: tasks.start("lab", "alpha", "x", summary="x" * 4001), "4,001 characters"),
        (lambda tasks: tasks.start("lab", "alpha", "Another", task_id="one"), "with other text"),
        (lambda tasks: tasks.finish("lab", "two"), "No task two was started"),
        (lambda tasks: tasks.finish("lab", "one", agent="beta"), "belongs to alpha"),
    ],
)
def test_a_wrong_task_adds_nothing(site, call, message):
    site.tasks.start("lab", "alpha", "First", task_id="one")
    with pytest.raises(UsageError, match=message):
        call(site.tasks)
    assert page(site, "task-history.md").count("\n## ") == 1


@given(HOSTILE, HOSTILE, HOSTILE)
def test_a_tasks_text_stays_text(title, outcome, summary):
    entry = tasks.TaskRecord("id", "finish", 0, "alpha", *map("".join, (title, outcome, summary)))
    text = page_heading("Tasks", "en") + tasks._render([entry, entry], "en")
    note = parse_note(text)
    assert [section.depth for section in note.sections if section.heading] == [1, 2, 2]
    assert (runnable_code(text), note.links, dict(note.tags)) == ([], [], {})


def test_old_tasks_roll_into_dated_notes_and_survive_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "ENTRIES_PER_FILE", 3)
    with running_keeper(tmp_path) as site:
        for number in range(10):
            site.tasks.start("lab", "alpha", f"Job {number}", task_id=str(number))
    with running_keeper(tmp_path) as site:
        assert not site.tasks.start("lab", "alpha", "Job 0", task_id="0").added
        rolled = sorted((site.root / "_workspace/task-history").glob("20??-??-??-*.md"))
        texts = [*(path.read_text() for path in rolled), page(site, "task-history.md")]
        assert ["".join(re.findall(r"Job (\d)", text)) for text in texts] == ["210", "543", "9876"]
