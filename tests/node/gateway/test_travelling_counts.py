"""The counts may lie on Ceph, which can stall, and may leave for another node and come back."""

import json
import os
import subprocess
import time
from contextlib import closing

import pytest

from kbvault.text.i18n import day_of
from tests.support.gateway import reason
from tests.support.keeper import wait_until

MESSAGES = "/own-anthropic/v1/messages"


@pytest.fixture(autouse=True)
def _ten_tokens_a_call(upstream):
    upstream.answer = lambda call: call.reply({"usage": {"input_tokens": 10, "output_tokens": 0}})


def ask(gateway, host=1):
    return gateway.call("POST", MESSAGES, {"model": "m"}, host=host)


def today(gateway, workspace):
    (gateway.state / f"kb-{workspace}").mkdir(exist_ok=True)
    return gateway.state / f"kb-{workspace}" / f"{day_of(time.time())}.json"


def saved(file, uid="70001"):
    return json.loads(file.read_text())["agents"][uid]["tokens"] if file.exists() else 0


def is_held(folder):
    return subprocess.run(["flock", "--nonblock", folder, "true"]).returncode != 0


def test_a_save_that_stalls_holds_up_nothing_and_the_budget_still_counts(gateway, services):
    gateway.declare("slow", [3], services, budget=30)
    file = today(gateway, "slow")
    os.mkfifo(pipe := file.with_suffix(".json.next"))  # to open it is to wait
    ask(gateway, host=3)
    for total in (10, 20):  # two rounds of saving, so the other save has begun
        ask(gateway)
        wait_until(lambda total=total: saved(today(gateway, "acme")) == total)
    assert [ask(gateway, host=3)[0] for _ in range(3)] == [200, 200, 402]
    assert not file.exists()
    pipe.read_bytes()
    wait_until(lambda: saved(file, "70003") == 30)


@pytest.mark.slow
def test_counts_that_cannot_be_read_refuse_only_their_own_workspace(gateway, services):
    os.mkfifo(file := today(gateway, "slow"))
    gateway.declare("slow", [3], services)
    with closing(gateway.send("POST", MESSAGES, {"model": "m"}, host=3)) as waiting:
        assert ask(gateway)[0] == 200
        answer = waiting.getresponse()
        assert reason((answer.status, answer.read())) == (503, "storage")
        assert answer.headers["x-should-retry"] == "true"
    use = {"agent": "slow/agent-3", "tokens": 500, "requests": 1, "refusals": {}}
    file.write_text(json.dumps({"version": 1, "agents": {"70003": use}}) + "\n")
    assert gateway.tokens(host=3) == 500


def test_a_workspace_that_comes_back_has_the_counts_that_it_brings(gateway, services):
    file = today(gateway, "acme")
    ask(gateway)
    assert is_held(file.parent)
    (gateway.settings / "gateway/acme.json").unlink()
    wait_until(lambda: not is_held(file.parent))
    assert saved(file) == 10
    file.write_text(file.read_text().replace('"tokens": 10', '"tokens": 7000'))
    gateway.declare("acme", [1], services)
    ask(gateway)
    assert gateway.tokens() == 7010
