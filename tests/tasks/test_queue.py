"""The task service, with tests in the place of VMs: order, ids, caps, and what it believes of a VM."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbfleet.errors import KeeperError, NotFoundError, UsageError
from kbfleet.vaults.keeper_client import QueueClient
from kbnode.tasks import files, running, workers
from kbnode.tasks import queue as queue_module
from kbwire.tasks.description import ScheduledTask
from kbwire.tasks.messages import CancelTask, GetFigures, PauseAgents, TakeTurn
from tests.support.keeper import wait_until
from tests.support.task_runs import AGENTS

HISTORY = "_workspace/task-history.md"


def states(tasks):
    return {task.id: task.outcome for task in tasks.list("lab")}


def ask(site, request):
    return QueueClient(site.shell, "test").call(request)


def test_each_agent_gets_the_oldest_task_that_names_it_or_nobody(node, tasks, queue):
    for task_id, agent in (("b1", "beta"), ("any1", ""), ("a1", "alpha"), ("any2", ""), ("a2", "lab/alpha")):
        queue(task_id, agent)
    taken = []
    for host in (1, 2, 1, 2, 1):
        node.finish(order := node.take(host), host)
        taken.append(order["id"])
    assert taken == ["any1", "b1", "a1", "any2", "a2"]
    assert (tasks.get("lab", "any2").agent, node.take(1)) == ("beta", None)


def test_a_call_that_waited_is_woken_and_given_nothing(node, tasks, queue, monkeypatch):
    monkeypatch.setattr(workers, "HOLD_SECONDS", 600)
    waiting = []
    monkeypatch.setattr(running.RunningTasks, "next_for", _noting(running.RunningTasks.next_for, waiting))
    with ThreadPoolExecutor() as threads:
        from_a_vm_that_died = threads.submit(node.take)
        wait_until(lambda: len(waiting) > 1)
        queue("job")
        assert (from_a_vm_that_died.result(), states(tasks)) == (None, {"job": "queued"})


def _noting(function, calls):
    return lambda *arguments: calls.append(arguments) or function(*arguments)


def test_an_id_is_never_given_again(node, tasks, queue):
    first = queue("job", prompt="Réparer $(le) " + "site " * 40 + "\nSuite.", timeout="30m")
    assert (first.outcome, first.title[-10:]) == ("queued", "site site…")
    order = node.take()
    assert (order["timeout"], order["prompt"][-6:]) == (1800, "Suite.")
    node.stop()
    node.start()
    assert node.take() == order
    assert node.call("POST", "/take", {"boot": "second"})[1]["is_from_earlier_boot"]
    node.finish(order)
    assert queue("job", prompt=order["prompt"]).outcome == "done"
    for other in ({"prompt": "Another."}, {"prompt": order["prompt"], "agent": "beta"}):
        with pytest.raises(UsageError, match="exists, with another"):
            queue("job", **other)
    assert node.take() is None


def test_the_queue_and_task_start_share_one_set_of_ids(tasks, queue):
    tasks.start("lab", "alpha", "By hand", task_id="manual")
    queue("queued")
    with pytest.raises(UsageError, match="exists, with another"):
        queue("manual")
    for call in (
        lambda: tasks.start("lab", "alpha", "Again", task_id="queued"),
        lambda: tasks.finish("lab", "queued"),
    ):
        with pytest.raises(UsageError, match="one of the queue's"):
            call()
    assert tasks.cancel("lab", "manual").outcome == "cancelled"
    assert states(tasks) == {"manual": "cancelled", "queued": "queued"}


def test_results_come_back_byte_for_byte_and_the_vault_gets_their_start(site, node, tasks, queue):
    answer, log = b" \n# [[x]] <b>\r\n\xff\x00" + "é".encode() * 5000 + b"\n\n", b"\x1b[2J\xfe"
    queue("job")
    node.finish(node.take(), answer=answer, log=log, patch=b"")
    task = tasks.wait("lab", "job")
    assert task.answer == answer.decode(errors="replace")
    assert [tasks.read("lab", "job", part) for part in ("answer", "log", "patch")] == [answer, log, b""]
    assert "\x1b" not in "".join(tasks.logs("lab", "job"))
    assert (len(listed := tasks.list("lab")[0].answer), listed[-1]) == (4000, "…")
    page = (site.root / HISTORY).read_text()
    assert ("ééé…" in page, "[[x]]" in page, "<b>" in page) == (True, False, False)


def test_an_answer_with_a_key_reaches_the_operator_and_not_the_vault(site, node, tasks, queue):
    key = "sk-ant-" + "q8Zr2LmX0vT5bK9wYc3NhD7e"
    queue("leak")
    node.finish(node.take(), answer=key.encode(), log=key.encode())
    assert tasks.get("lab", "leak").answer == key
    assert "Withheld, since it holds an API key" in (site.root / HISTORY).read_text()
    queue("waiting", prompt=f"Use {key}")
    site.vaults.purge("lab", text=key)
    assert "purged" in tasks.get("lab", "leak").notices[0]
    assert not [
        file for file in node.folder.rglob("*") if file.is_file() and key.encode() in file.read_bytes()
    ]


def test_a_vm_reaches_only_its_own_running_task(node, tasks, queue, tmp_path):
    (tmp_path / "input").write_text("theirs")
    queue("theirs", "beta", files=[tmp_path / "input"])
    key = node.take(2)["key"]
    calls = [("GET", "files"), ("PUT", "answer"), ("POST", "log?offset=0"), ("POST", "end")]
    for host, status in ((1, 410), (9, 403)):
        assert {
            node.call(how, f"/tasks/{key}/{what}", {"outcome": "done"}, host)[0] for how, what in calls
        } == {status}
    assert {
        node.call(how, f"/tasks/{key}/{what}", b"", 2)[0]
        for how in ("GET", "PUT")
        for what in ("../tasks.db", "log")
    } == {404}
    assert (states(tasks), node.call("GET", f"/tasks/{key}/files", host=2)[0]) == ({"theirs": "running"}, 200)


def test_a_vm_in_quarantine_gets_nothing(node, tasks, queue):
    queue("job", "alpha")
    node.export("lab", AGENTS[1:])
    assert (node.call("POST", "/take", {"boot": "x"})[0], states(tasks)) == (403, {"job": "queued"})
    node.export("lab", AGENTS)
    assert node.take()["id"] == "job"


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(), max_size=9), st.lists, max_leaves=4
)


def test_whatever_a_vm_says_of_the_end_is_refused_or_harmless(site, node, tasks, queue):
    keys = st.sampled_from(["log_bytes", "notices", "read", "without_vault", "commit", "version", "tokens"])
    paths = st.lists(st.sampled_from(["../../x.md", "a]] <b>.md", "/etc/passwd", "ok.md", "\ud800.md"]))
    ids = (f"job-{number}" for number in range(10**6))

    @given(st.dictionaries(keys, _VALUES, max_size=2), paths)
    def check(said, read):
        task_id = queue(next(ids)).id
        order = node.take()
        status, _ = node.call("POST", f"/tasks/{order['key']}/end", {"outcome": "done", "read": read} | said)
        if status != 204:
            assert status in (400, 409)
            node.finish(order)
        task = tasks.get("lab", task_id)
        assert (task.outcome, task.tokens) == ("done", 0)
        assert not {"../../x.md", "/etc/passwd"} & set(task.read)

    check()
    assert "<b>" not in (site.root / HISTORY).read_text()


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b"[" * 100_000, b'{"boot": 1}', b" " * 600_000])
def test_a_malformed_call_changes_nothing(node, tasks, queue, body):
    queue("job")
    size = {"Content-Length": str(len(body))}
    assert node.call("POST", "/take", body[:200_000], headers=size)[0] in (400, 413)
    assert states(tasks) == {"job": "queued"}


def test_a_log_is_put_together_from_repeated_and_missing_pieces(node, tasks, queue):
    queue("job")
    path = f"/tasks/{(order := node.take())['key']}"
    sizes = [node.call("POST", f"{path}/log?offset={at}", b"abc")[1]["size"] for at in (0, 0, 9, -1, 3)]
    assert sizes == [3, 3, 3, 3, 6]
    following = tasks.raw_logs("lab", "job", follow=True)
    assert next(following) == b"abcabc"
    assert node.call("POST", f"{path}/end", {"outcome": "done", "log_bytes": 7})[0] == 409
    node.call("POST", f"{path}/log?offset=6", b"!")
    node.finish(order)
    assert list(following) == [b"!"]


def test_results_past_the_cap_are_refused_unread_and_the_log_gives_way(node, tasks, queue, monkeypatch):
    for module in (workers, queue_module):
        monkeypatch.setattr(module, "MAX_RESULT_BYTES", 100)
    queue("job")
    order = node.take()
    assert node.call("PUT", f"/tasks/{order['key']}/out", headers={"Content-Length": str(1 << 40)})[0] == 413
    node.finish(order, log=b"l" * 150, patch=b"p" * 70)
    task = tasks.get("lab", "job")
    assert (task.results, "70 bytes of its log were cut" in task.notices[0]) == (
        {"log": 30, "patch": 70},
        True,
    )


def test_a_full_queue_refuses_and_drops_nothing(node, tasks, queue, monkeypatch, tmp_path):
    monkeypatch.setattr(queue_module, "MAX_WAITING", 3)
    node.describe(size=1 << 20)
    (tmp_path / "large").write_bytes(bytes(600_000))
    queue("first", files=[tmp_path / "large"])
    with pytest.raises(UsageError, match="more than 1 MiB") as refusal:
        queue("second", files=[tmp_path / "large"])
    assert "workspaces.lab.task_storage" in refusal.value.hint
    queue("second")
    queue("third")
    with pytest.raises(UsageError, match="3 waiting tasks"):
        queue("fourth")
    assert (queue("third").outcome, len(states(tasks)), len(list(node.folder.glob("*/*")))) == (
        "queued",
        3,
        1,
    )


def test_the_oldest_results_go_first_and_their_ids_stay_taken(node, tasks, queue):
    node.describe(size=1 << 20)
    for task_id in ("old", "newer", "huge"):
        queue(task_id)
    node.finish(node.take(), patch=bytes(600_000))
    node.finish(node.take(), patch=bytes(600_000))
    with pytest.raises(NotFoundError, match="has no patch") as gone:
        tasks.patch("lab", "old")
    assert ("task_storage" in gone.value.hint, len(tasks.patch("lab", "newer"))) == (True, 600_000)
    node.finish(node.take(), patch=bytes(2 << 20))
    queue("next")
    assert (len(tasks.patch("lab", "huge")), queue("old").outcome) == (2 << 20, "done")


def test_a_full_disk_refuses_new_tasks_and_makes_a_vm_wait(site, node, tasks, queue, monkeypatch):
    queue("job")
    order = node.take()
    with monkeypatch.context() as patch:
        patch.setattr(files, "_LEFT_FREE", 1 << 60)
        with pytest.raises(KeeperError, match="nearly full"):
            queue("another")
        assert node.call("PUT", f"/tasks/{order['key']}/answer", b"Done.")[0] == 503
        ask(site, CancelTask("lab", "job"))
        receipt = node.call("POST", f"/tasks/{order['key']}/log?offset=0", b"x")[1]
        assert (receipt["size"], receipt["is_cancelled"]) == (0, True)
    node.finish(order, answer=b"Done.")
    assert tasks.get("lab", "job").answer == "Done."


def test_a_task_is_cancelled_with_its_vm_down(node, tasks, queue, monkeypatch):
    monkeypatch.setattr(running, "CANCEL_SECONDS", 0.1)
    queue("running")
    order = node.take()
    node.call("POST", f"/tasks/{order['key']}/log?offset=0", b"So far.")
    queue("waiting")
    assert [tasks.cancel("lab", one).outcome for one in ("waiting", "running", "running")] == [
        "cancelled"
    ] * 3
    assert (tasks.read("lab", "running", "log"), node.take()) == (b"So far.", None)
    assert node.call("POST", f"/tasks/{order['key']}/end", {"outcome": "done"})[0] == 410


def test_silence_ends_a_task_but_only_while_the_node_listens(node, tasks, queue, monkeypatch):
    queue("job")
    order = node.take()
    monkeypatch.setattr("time.time", lambda real=time.time: real() + 7200)
    node.stop()
    node.start()
    assert node.call("POST", f"/tasks/{order['key']}/log?offset=0")[0] == 200
    monkeypatch.setattr(running, "SILENCE_SECONDS", 0.1)
    assert tasks.wait("lab", "job").outcome == "interrupted"


def test_a_vm_cannot_keep_a_task_past_its_time_limit(node, tasks, queue, monkeypatch):
    monkeypatch.setattr(running, "DELIVERY_SECONDS", 0)
    queue("job", timeout="1s")
    path = f"/tasks/{node.take()['key']}/log?offset=0"
    wait_until(lambda: node.call("POST", path)[0] == 410)
    assert tasks.get("lab", "job").outcome == "timed out"


def test_a_task_whose_agent_has_left_is_held_until_it_is_released(node, tasks, queue):
    queue("job", "beta")
    node.describe(agents=AGENTS[:1])
    with pytest.raises(UsageError, match="no longer has a program"):
        tasks.wait("lab", "job")
    with pytest.raises(UsageError, match="no agent 'beta' with a program"):
        tasks.release("lab")
    node.describe()
    assert (node.take(2), tasks.release("lab", "job"), node.take(2)["id"]) == (None, 1, "job")


def test_an_agent_that_is_about_to_stop_gets_no_new_task(site, node, queue):
    queue("first")
    queue("second")
    node.take(2)
    assert ask(site, PauseAgents("lab", ("alpha",))) == {"first": "beta"}
    assert (node.take(1), site.tasks.pause("lab"), site.tasks.pause("lab", "alpha", duration="0s")) == (
        None,
        ["first"],
        [],
    )
    assert node.take(1)["id"] == "second"


def test_uploads_under_way_count_against_the_disks_room(node, queue, monkeypatch):
    queue("one")
    queue("two")
    first, second = (f"/tasks/{node.take(host)['key']}/out" for host in (1, 2))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=500 << 20))
    size = {"Content-Length": str(200 << 20)}
    with closing(HTTPConnection("127.0.0.1", node.port)) as slow:
        slow.request("PUT", first, b"", size)
        wait_until(lambda: list(node.folder.glob("*/out.part")))
        assert node.call("PUT", second, b"", 2, size)[0] == 503


def test_a_schedule_skips_its_turn_while_its_last_task_is_unfinished(site, node, tasks):
    node.describe(schedules={"review": ScheduledTask("weekly", "Relire.\nTout.", "beta", 60, 500, None)})
    first = ask(site, TakeTurn("lab", "review"))
    assert (first.id[:9], first.agent, first.title) == ("review-20", "beta", "Relire.")
    assert ask(site, TakeTurn("lab", "review")) is None
    order = node.take(2)
    assert json.loads((node.places.running / "70002.json").read_text())["budget"] == 500
    assert ask(site, TakeTurn("lab", "review")) is None
    node.finish(order, 2)
    assert wait_until(lambda: ask(site, TakeTurn("lab", "review"))).id != first.id
    assert ask(site, GetFigures(""))["lab"].tasks == {"done": 1, "queued": 1}


def test_events_tell_each_change_once_and_go_on_from_a_cursor(node, tasks, queue):
    node.describe("other", [replace(AGENTS[0], uid=70009, address="127.0.0.9")])
    queue("job")
    node.finish(node.take(), outcome="failed")
    events = list(tasks.events("lab"))
    assert [(one.id, one.agent, one.state) for one in events] == [
        ("job", "", "queued"),
        ("job", "alpha", "running"),
        ("job", "alpha", "failed"),
    ]
    assert (list(tasks.events(after=events[0].cursor)), list(tasks.events("other"))) == (events[1:], [])
    following = tasks.events(follow=True, after=events[-1].cursor)
    with ThreadPoolExecutor() as threads:
        pushed = threads.submit(next, following)
        node.stop()
        node.start()
        queue("later")
        assert pushed.result().id == "later"
    with pytest.raises(UsageError, match="not a cursor"):
        list(tasks.events(after="yesterday"))


def test_many_waiters_share_one_request(site, node, tasks, queue):
    listening, most, stream = set(), [], site.shell.stream

    def counting(argv, source=None, sink=None):
        listening.update([id(source)] if argv[-1] == "events" else [])
        most.append(len(listening))
        try:
            return stream(argv, source, sink)
        finally:
            listening.discard(id(source))

    ids = [queue(f"job-{number}").id for number in range(20)]
    site.shell.stream = counting
    with ThreadPoolExecutor(20) as threads:
        ended = threads.map(lambda task_id: tasks.wait("lab", task_id), ids)
        wait_until(lambda: listening)
        for _ in ids:
            node.finish(order := node.take(), answer=order["id"].encode())
        assert ([task.answer for task in ended], max(most)) == (ids, 1)
