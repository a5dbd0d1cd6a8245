"""Real workers and the real service as processes, killed at seeded moments."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kbfleet.tasks.routing import patiently
from tests.support.fleet_text import ROOT
from tests.support.keeper import running_keeper
from tests.support.task_runs import local_node
from tests.support.worker_pool import agents


@pytest.mark.parametrize(("count", "workers"), [(60, 4), pytest.param(2000, 20, marks=pytest.mark.slow)])
def test_no_task_is_lost_runs_twice_or_overtakes_another(tmp_path, count, workers):
    chance, names = random.Random(count), [agent.name for agent in agents(workers)]
    wanted = {f"{number:04}": chance.choice([*names, *[""] * workers]) for number in range(count)}
    (ran := tmp_path / "ran").touch()
    with running_keeper(tmp_path) as site, local_node(site, agents=agents(workers)) as node:
        tasks, service = site.tasks, node.spawn()
        command = [sys.executable, "-m", "tests.support.worker_pool", tmp_path, node.url, str(workers)]
        pool = subprocess.Popen(command, cwd=ROOT, start_new_session=True)

        def submit_and_wait():
            for task_id, agent in wanted.items():
                prompt = f"echo $KB_TASK ${{HOME##*/}} >> {ran}; sleep 0.05; echo $KB_TASK"
                patiently(tasks.run)("lab", agent, prompt, detach=True, task_id=task_id)
            return {task_id: patiently(tasks.wait)("lab", task_id) for task_id in wanted}

        kills = Counter()
        try:
            with ThreadPoolExecutor() as threads:
                work = threads.submit(submit_and_wait)
                # Kills follow the progress and not the clock, so a slow machine gets as many.
                for moment in sorted(chance.sample(range(count * 9 // 10), max(10, count // 10))):
                    while len(ran.read_bytes().splitlines()) < moment and not work.done():
                        time.sleep(0.01)
                    time.sleep(chance.random() / 20)
                    kills[victim := "service" if kills.total() % 8 == 0 else "worker"] += 1
                    if victim == "service":
                        service.kill()
                        service.wait()
                        service = node.spawn()
                    else:
                        with suppress(ProcessLookupError, ValueError, FileNotFoundError):
                            os.kill(
                                int((tmp_path / chance.choice(names) / "pid").read_text()), signal.SIGKILL
                            )
                ended = work.result()
            events = list(tasks.events("lab"))
            assert pool.poll() is None
        finally:
            os.killpg(pool.pid, signal.SIGKILL)
            service.kill()
            pool.wait()
            service.wait()
        entries = Counter((entry.id, entry.event) for entry in site.keeper.tasks.entries())

    runs = [line.split() for line in ran.read_text().splitlines()]
    outcomes = Counter(task.outcome for task in ended.values())
    print(dict(kills), dict(outcomes), f"{len(runs)} ran")
    assert len(dict(runs)) == len(runs)
    assert outcomes.keys() <= {"done", "interrupted"}
    assert outcomes["interrupted"] <= kills["worker"]
    for task in ended.values():
        assert task.outcome != "done" or (task.answer, dict(runs)[task.id]) == (f"{task.id}\n", task.agent)
        assert wanted[task.id] in ("", task.agent)
    begun = [(event.id, event.agent) for event in events if event.state == "running"]
    assert Counter(event.id for event in events) == dict.fromkeys(wanted, 3)
    for name in names:
        own = [task_id for task_id, agent in begun if agent == name]
        assert own == sorted(own)
    for_anyone = [task_id for task_id, _ in begun if not wanted[task_id]]
    assert (for_anyone, len(entries)) == (sorted(for_anyone), 2 * count)
