"""Each real program, as packed for a VM, does tasks through the real runner, adapter and gateway."""

import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from kbfleet.ansible.addons import build
from kbfleet.demo.lab import new_model_key
from kbfleet.demo.prompts import FIND_THE_FIX, FIX, MEET_THE_ERROR
from kbfleet.domain.guest_settings import api_environment
from kbvault.api.programs import PROGRAMS, ProgramSettings
from kbvault.api.services import PRESETS
from tests.runners.agents import PYTHON
from tests.support.gateway import GatewayProcess, scripted_model
from tests.support.keeper import running_keeper
from tests.support.task_runs import LocalAgent, own_user_as_alpha


@pytest.fixture(
    params=[(name, api) for name, program in PROGRAMS.items() for api in program.apis], ids="-".join
)
def setting(request, tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these with scripts/test --agents"
    name, api = request.param
    subprocess.run(["tar", "-xzf", build(name, PYTHON, "x86_64"), "-C", tmp_path], check=True)
    with (
        scripted_model() as url,
        GatewayProcess(tmp_path) as gateway,
        running_keeper(tmp_path, agents=own_user_as_alpha()) as site,
    ):
        services = {"model": replace(PRESETS[api], url=url, api=api)}
        gateway.set_key("model", new_model_key())
        gateway.declare("lab", [1], services)
        settings = ProgramSettings(name, model="scripted", gateway=gateway.url, service="model", api=api)
        # Claude Code works unasked as root only where it is told that it has a sandbox.
        own = {"KB_PYTHON": sys.executable, "IS_SANDBOX": "1"}
        agent = LocalAgent(tmp_path, site, settings, **own, **api_environment(gateway.url, "model", api))
        assert agent.kb("program", "setup").wait() == 0
        yield agent, site, gateway, services


def test_it_writes_a_fix_then_finds_and_rates_it_and_fails_on_an_api_error(setting):
    agent, site, gateway, services = setting
    first = agent.run("first", MEET_THE_ERROR)
    assert (first.outcome, first.written, first.answer[:5]) == ("done", (FIX,), "Done."), first.answer
    assert "UnicodeEncodeError: 'ascii' codec" in (site.root / FIX).read_text()
    assert first.tokens == gateway.tokens() > 1000

    second = agent.run("second", FIND_THE_FIX)
    assert (second.outcome, second.read) == ("done", (FIX,)), second.answer
    assert [path.partition("/")[0] for path in second.written] == ["feedback"]

    # With no script of its own, the model quotes the results that the conversation still holds.
    resumed = agent.run("resumed", "Say it again.", resume="first")
    assert (resumed.outcome, "UnicodeEncodeError" in resumed.answer) == ("done", True), resumed.answer

    gateway.declare("lab", [1], services | {"reread": services["model"]}, budget=1)
    refused = agent.run("refused", "Say hello.")
    assert (refused.outcome, refused.tokens) == ("failed", 0), refused.answer
    assert "budget" in refused.answer
