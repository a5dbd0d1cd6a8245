import pytest

from kbnode.tasks import daemon, workers
from kbwire.programs import ProgramSettings
from tests.support.task_runs import LocalAgent, running_site


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "HOLD_SECONDS", 0.2)
    monkeypatch.setattr(daemon, "TICK_SECONDS", 0.05)
    with running_site(tmp_path) as running:
        yield running


@pytest.fixture
def node(site):
    return site.node


@pytest.fixture
def tasks(site):
    return site.tasks


@pytest.fixture
def queue(tasks):
    """Queue a task under an id, with no wait."""
    return lambda task_id, agent="", prompt="Go.", **options: tasks.run(
        "lab", agent, prompt, detach=True, task_id=task_id, **options
    )


@pytest.fixture
def agent(tmp_path, site):
    return LocalAgent(tmp_path, site, ProgramSettings(command="bash"))
