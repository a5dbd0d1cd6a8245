"""Tasks that the platform gives: the real runner does them, and the keeper records how they end."""

import signal

import pytest

from kbfleet.errors import UsageError
from kbguest.capped_log import HEAD_BYTES, TAIL_BYTES
from kbnode.keeper.sandbox.publish.task_watch import report_path
from kbwire.keeper.messages import GiveTask, ListTasks
from kbwire.programs import ProgramSettings
from kbwire.task_reports import MAX_SUMMARY_CHARACTERS, TaskReport
from tests.support.keeper import ask, running_keeper, wait_until
from tests.support.task_runs import LocalAgent, ended, own_user_as_alpha

HISTORY = "_workspace/task-history.md"


@pytest.fixture
def site(tmp_path):
    with running_keeper(tmp_path, agents=own_user_as_alpha()) as running:
        yield running


@pytest.fixture
def agent(tmp_path, site):
    return LocalAgent(tmp_path, site, ProgramSettings(command="bash"))


def outcome(task_id):
    return ask(ListTasks(task_id))[0].outcome


def report(site, task_id, state, summary=""):
    file = site.root / report_path(task_id)
    file.write_bytes(TaskReport(task_id, state, 0, 7, summary).to_bytes())
    return file


def test_an_entry_links_the_notes_and_keeps_the_answer_as_text(site, agent):
    site.write("memories/été.md", "Chaud.")
    prompt = "# Résumer\nkb read été >&2; echo Ombre | kb write fixes/chaleur.md >&2\n"
    prompt += "echo x >> runs; echo '# [[x]] <b>'"
    task = agent.run("job/1", prompt)
    assert (task.outcome, task.answer) == ("done", "# [[x]] <b>")
    assert (task.read, task.written) == (("memories/été.md",), ("fixes/chaleur.md",))
    page = (site.root / HISTORY).read_text()
    assert "- Notes read: [[memories/été]]\n- Notes written: [[fixes/chaleur]]\n" in page
    assert not any(markup in page for markup in ("[[x]]", "<b>"))

    assert agent.start("job/1", prompt).wait() == 0
    assert (agent.home / "work/runs").read_text() == "x\n"
    assert agent.kb("move", "fixes/chaleur.md", "fixes/canicule.md").wait() == 0
    assert (site.root / HISTORY).read_text() == page


def test_a_failure_with_no_answer_gives_the_end_of_a_capped_log(agent):
    task = agent.run("loud", "{ echo first; yes | head -c 9000000; echo last words; } >&2; exit 3")
    assert (task.outcome, task.answer[:32]) == ("failed", "The program ended with status 3.")
    log = (agent.folder("loud") / "log").read_text()
    assert (log[:6], log[-11:], task.answer[-10:]) == ("first\n", "last words\n", "last words")
    assert len(log) < HEAD_BYTES + TAIL_BYTES + 100


def test_a_task_is_stopped_at_its_time_limit_and_a_long_answer_stays_whole_on_the_vm(agent):
    task = agent.run("slow", "seq 5000; sleep 600", timeout=2)
    assert (task.outcome, len(task.answer)) == ("timed out", MAX_SUMMARY_CHARACTERS)
    assert (agent.folder("slow") / "answer").read_text().endswith("\n5000")


def test_tasks_queue_and_can_be_cancelled_or_interrupted(site, agent):
    first = agent.start("first", "# Patienter\nsleep 600")
    wait_until(lambda: outcome("first") == "running")
    second = agent.start("second", "touch ran")
    wait_until(lambda: outcome("second") == "queued")
    wait_until(lambda: "Patienter" in (site.root / "_workspace/agents.md").read_text())
    (agent.folder("second") / "cancelled").touch()
    assert (second.wait(), ended("second").outcome) == (0, "cancelled")
    first.send_signal(signal.SIGTERM)
    assert (first.wait(), ended("first").outcome) == (0, "interrupted")
    assert not (agent.home / "work/ran").exists()
    wait_until(lambda: "Patienter" not in (site.root / "_workspace/agents.md").read_text())


def test_a_vm_can_end_only_a_task_that_the_platform_gave_it(site):
    ask(GiveTask("other", "beta", "Theirs", 600, ""))
    site.tasks.start("lab", "alpha", "By hand", task_id="manual")
    forged = [report(site, task_id, "done") for task_id in ("other", "manual", "unknown")]
    wait_until(lambda: not any(file.exists() for file in forged))
    assert [(task.id, task.outcome) for task in ask(ListTasks())] == [
        ("manual", "started"),
        ("other", "given"),
    ]


def test_a_summary_with_a_key_is_withheld(site):
    ask(GiveTask("leak", "alpha", "Print it", 600, ""))
    report(site, "leak", "done", "sk-ant-" + "q8Zr2LmX0vT5bK9wYc3NhD7e")
    assert ended("leak").answer == "(Withheld, since it holds an API key.)"


def test_a_silent_vms_task_is_interrupted_and_its_id_is_not_given_again(tmp_path):
    with running_keeper(tmp_path, {"task_silence": 0.5}):
        ask(GiveTask("lost", "alpha", "Anything", 600, "digest"))
        assert ended("lost").outcome == "interrupted"
    with running_keeper(tmp_path):
        assert ask(GiveTask("lost", "alpha", "Anything", 600, "digest")).outcome == "interrupted"
        with pytest.raises(UsageError, match="already has a start"):
            ask(GiveTask("lost", "alpha", "Anything", 600, "another"))
