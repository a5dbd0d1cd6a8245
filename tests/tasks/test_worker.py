"""The real worker and a shell as its program."""

import signal
import subprocess

import pytest

from kbguest import output_files
from kbguest.tasks import folders
from kbguest.tasks.folders import TaskFolders
from tests.support.keeper import wait_until

HISTORY = "_workspace/task-history.md"


def test_an_entry_links_the_notes_of_its_own_task(site, agent):
    site.write("memories/été.md", "Chaud.")
    task = agent.run("job/1", "# Résumer\nkb read été >&2; echo Ombre | kb write fixes/chaleur.md >&2; pwd")
    assert (task.outcome, task.answer) == ("done", f"{agent.home}/work\n")
    assert (task.read, task.written) == (("memories/été.md",), ("fixes/chaleur.md",))
    page = (site.root / HISTORY).read_text()
    assert "- Notes read: [[memories/été]]\n- Notes written: [[fixes/chaleur]]\n" in page
    assert agent.kb("move", "fixes/chaleur.md", "fixes/canicule.md").wait() == 0
    assert (site.root / HISTORY).read_text() == page


def test_a_failure_with_no_answer_gives_the_end_of_a_log_that_is_kept_whole(agent, tasks):
    task = agent.run("loud", "{ echo first; yes | head -c 12000000; echo last words; } >&2; exit 3")
    assert (task.outcome, task.answer[:32]) == ("failed", "The program ended with status 3.")
    assert task.answer.endswith("last words")
    assert b"".join(tasks.raw_logs("lab", "loud")) == b"first\n" + b"y\n" * 6_000_000 + b"last words\n"
    assert (agent.folder("loud") / "log").stat().st_size < 11 << 20


def test_a_task_is_stopped_at_its_time_limit_with_all_that_it_has_said(agent):
    task = agent.run("slow", "seq 5000; sleep 600", timeout=2)
    assert (task.outcome, task.answer) == ("timed out", "".join(f"{n}\n" for n in range(1, 5001)))


@pytest.mark.parametrize("outcome", ["cancelled", "interrupted"])
def test_a_task_that_is_stopped_still_sends_what_it_has_left(site, agent, tasks, outcome):
    worker = agent.start("job", "# Patienter\necho half > $KB_OUT/draft; echo begun; sleep 600")
    assert next(tasks.logs("lab", "job", follow=True)) == "begun\n"
    wait_until(lambda: "Patienter" in (site.root / "_workspace/agents.md").read_text())
    tasks.cancel("lab", "job") if outcome == "cancelled" else worker.send_signal(signal.SIGTERM)
    task = agent.ended("job")
    assert (worker.wait(), task.outcome, set(task.results)) == (0, outcome, {"answer", "log", "out"})
    wait_until(lambda: "Patienter" not in (site.root / "_workspace/agents.md").read_text())


def test_the_successor_of_a_killed_worker_reports_its_task_and_does_not_run_it(agent, tasks):
    worker = agent.start("job", "echo x >> runs; echo begun; while [ ! -e stop ]; do sleep 0.1; done")
    wait_until((agent.home / "work/runs").exists)
    worker.kill()
    worker.wait()
    (agent.home / "work/stop").touch()
    assert (agent.work().wait(), agent.ended("job").outcome) == (0, "interrupted")
    assert (agent.home / "work/runs").read_text() == "x\n"


def test_a_task_outlasts_a_stop_of_the_service(agent, node):
    worker = agent.start("job", "touch begun; while [ ! -e go ]; do sleep 0.1; done; echo Done.")
    wait_until((agent.home / "work/begun").exists)
    node.stop()
    (agent.home / "work/go").touch()
    wait_until((agent.folder("job") / "ending").exists)
    worker.kill()
    worker.wait()
    node.start()
    assert (agent.work().wait(), agent.ended("job").outcome, agent.ended("job").answer) == (
        0,
        "done",
        "Done.\n",
    )


def test_a_worker_takes_nothing_while_apply_sets_up_its_program(agent, tasks, queue):
    agent.ready.unlink()
    worker = agent.start("job", "true")
    wait_until((agent.records / "worker.lock").exists)
    agent.ready.touch()
    assert (worker.wait(), tasks.get("lab", "job").outcome) == (0, "queued")
    assert (agent.work().wait(), agent.ended("job").outcome) == (0, "done")


def test_an_output_past_the_cap_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(output_files, "MAX_RESULT_BYTES", 5)
    file = output_files.OutputFile(tmp_path / "log")
    for piece in (b"abc", b"defg", b"h"):
        file.write(piece)
    file.close()
    assert ((tmp_path / "log").read_bytes(), file.lost_bytes) == (b"abcde", 3)


def test_files_past_the_cap_fail_the_task_and_leave_its_answer(agent):
    task = agent.run("job", "truncate -s 300M $KB_OUT/disk.img; echo Made.")
    assert (task.outcome, task.answer, "out" in task.results) == ("failed", "Made.\n", False)
    assert "$KB_OUT was not kept" in task.notices[0]


def test_old_folders_go_but_not_one_that_a_later_task_works_in(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(folders, "KEPT_TASKS", 2)
    monkeypatch.setattr(folders, "_LEFT_FREE", 0)
    made = {name: TaskFolders(tmp_path, name) for name in ("resumed", "old", "again", "new")}
    for age, (name, one) in enumerate(made.items()):
        one.record.mkdir()
        one.continue_from(made["resumed"]) if name == "again" else one.make_own()
        subprocess.run(["touch", "--date", f"@{age}", one.record], check=True)
    (made["old"].work / "cache").mkdir(0o500)
    made["new"].make_room(0, sparing="")
    assert [name for name, one in made.items() if one.record.exists()] == ["again", "new"]
    assert sorted(path.name.partition("-")[0] for path in (tmp_path / "tasks").iterdir()) == [
        "new",
        "resumed",
    ]
