"""A real program, as packed for a VM, with the real worker and node services, and a scripted model."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import pytest

from kbfleet.ansible.addons import build
from kbfleet.demo.lab import new_model_key
from kbfleet.domain.guest_settings import api_environment
from kblab.model.server import CURRENT_MODELS, ModelServer
from kbwire.programs import PROGRAMS, ProgramSettings
from kbwire.services import PRESETS
from tests.runners.agents import PYTHON
from tests.support.gateway import GatewayProcess, serving
from tests.support.task_runs import LocalAgent, running_site


class RecordingModel(ModelServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0))
        self.requests = []

    def turn(self, request):
        self.requests.append(request)
        return super().turn(request)

    def turns(self):
        """The requests with tools, as opposed to those for a title or for a choice of model."""
        return [text for text in map(json.dumps, self.requests) if '"tools": [' in text]

    def last_turn(self):
        return self.turns()[-1]


class Bench:
    """A program under restricted egress. It asks for its own default model, or else for a current one."""

    def __init__(self, stack, folder, installed, name, api=None, **choices):
        api = api or PROGRAMS[name].apis[0]
        self.model = stack.enter_context(serving(RecordingModel()))
        self.site = stack.enter_context(running_site(folder, has_gateway=True))
        self.gateway = stack.enter_context(GatewayProcess(folder, self.site.node))
        self.model_url = f"http://127.0.0.1:{self.model.server_address[1]}"
        self.services = {"model": replace(PRESETS[api], url=self.model_url, api=api)}
        self.gateway.set_key("model", new_model_key())
        self.gateway.declare("lab", [1], self.services)
        choices.setdefault("model", CURRENT_MODELS[api] if PROGRAMS[name].needs_model else "")
        self.settings = ProgramSettings(name, gateway=self.gateway.url, service="model", api=api, **choices)
        # Claude Code works unasked as root only where it is told that it has a sandbox.
        own = {"KB_PYTHON": sys.executable, "IS_SANDBOX": "1"}
        (folder / "bin").symlink_to(installed / "bin")
        self.agent = LocalAgent(
            folder, self.site, self.settings, **own, **api_environment(self.gateway.url, "model", api)
        )
        self.set_up()

    def set_up(self, **changes):
        settings = replace(self.settings, **changes)
        for name in self.settings.environment:
            self.agent.environment.pop(name, None)
        self.agent.environment |= settings.environment
        self.agent.declare(settings)
        assert self.agent.kb("program", "setup").wait() == 0

    def refusals(self):
        days = (json.loads(file.read_text()) for file in self.gateway.state.rglob("*.json"))
        return [use["refusals"] for day in days for use in day["agents"].values()]


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these with scripts/test --agents"

    @cache
    def unpack(name):
        folder = tmp_path_factory.mktemp(name)
        subprocess.run(["tar", "-xzf", build(name, PYTHON, "x86_64"), "-C", folder], check=True)
        return folder

    return unpack


@pytest.fixture
def bench_for(install, tmp_path):
    with ExitStack() as stack:
        yield lambda name, *api, **choices: Bench(stack, tmp_path, install(name), name, *api, **choices)


def steps(*calls):
    return "".join(f"\n>> {tool} {json.dumps(arguments)}" for tool, arguments in calls)


def holds(request, text):
    return json.dumps(text)[1:-1] in request


def script(title, *commands):
    return "\n".join([title, *(f">> shell {json.dumps({'command': command})}" for command in commands)])
