"""A task's tokens and budgets, with the real gateway."""

import threading
from dataclasses import replace

import pytest

from kbnode.tasks import running
from kbwire.services import PRESETS
from tests.support.gateway import GatewayProcess, StandIn, reason, serving
from tests.support.keeper import wait_until

CALL = {"model": "m", "max_tokens": 10, "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
def model():
    def answer(call):
        model.may_answer.wait()
        call.reply({"model": "m", "usage": {"input_tokens": 90, "output_tokens": 10}})

    with serving(StandIn(answer)) as model:
        model.may_answer = threading.Event()
        model.may_answer.set()
        yield model


@pytest.fixture
def gateway(tmp_path, node, model):
    node.describe(has_gateway=True)
    with GatewayProcess(tmp_path, node) as gateway:
        gateway.services = {"model": replace(PRESETS["anthropic"], url=model.url, api="anthropic", header="")}
        gateway.declare("lab", [1, 2], gateway.services)
        gateway.ask = lambda host=1: gateway.call("POST", "/model/v1/messages", CALL, host=host)
        yield gateway


def test_a_task_has_the_gateways_count_of_its_own_calls_and_stops_at_its_budget(
    site, node, tasks, queue, gateway
):
    gateway.ask()
    queue("job", "alpha", budget=200)
    order = node.take()
    assert [gateway.ask(host)[0] for host in (1, 2, 1)] == [200] * 3
    assert (reason(refused := gateway.ask()), "budget of 200 tokens" in refused[1]) == ((402, "budget"), True)
    assert tasks.get("lab", "job").tokens == 200
    node.finish(order)
    assert (gateway.ask()[0], tasks.get("lab", "job").tokens) == (200, 200)
    assert "- Tokens: 200\n" in (site.root / "_workspace/task-history.md").read_text()


def test_an_interrupted_task_is_charged_the_call_that_outlived_it(
    node, tasks, queue, gateway, model, monkeypatch
):
    queue("job")
    node.take()
    gateway.ask()
    model.may_answer.clear()
    gateway.send("POST", "/model/v1/messages", CALL).close()
    wait_until(lambda: model.seen.qsize() == 2)
    monkeypatch.setattr(running, "SILENCE_SECONDS", 0)
    assert tasks.wait("lab", "job").outcome == "interrupted"
    model.may_answer.set()
    wait_until(lambda: tasks.get("lab", "job").tokens == 200)


def test_a_count_outlasts_a_stop_of_the_gateway(node, tasks, queue, gateway):
    queue("job")
    order = node.take()
    gateway.ask()
    gateway.__exit__()
    node.finish(order)
    assert tasks.wait("lab", "job").outcome == "done"
    gateway.__enter__()
    wait_until(lambda: tasks.get("lab", "job").tokens == 100)


def test_a_workspaces_budget_stops_all_its_agents(gateway):
    gateway.declare("lab", [1, 2, 3], gateway.services, budget=1000, together=200)
    assert [gateway.ask(host)[0] for host in (1, 2, 3, 1)] == [200, 200, 402, 402]
    assert "workspaces.lab.budget.workspace_tokens_per_day" in gateway.ask(2)[1]


def test_an_agent_with_no_tokens_left_takes_no_task(node, tasks, queue, gateway):
    gateway.declare("lab", [1, 2], gateway.services, budget=100)
    wait_until(lambda: gateway.ask()[0] == 402)
    assert ("midnight" in queue("own", "alpha").notices[0], queue("any").notices) == (True, ())
    assert (node.take(1), node.take(2)["id"]) == (None, "any")
    gateway.declare("lab", [1, 2], gateway.services)
    assert (wait_until(node.take)["id"], tasks.get("lab", "own").notices) == ("own", ())
