"""The keeper's threads: loops that must not end, and jobs that are repeated."""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

log = logging.getLogger(__name__)
_STOP_SECONDS = 20.0


class Job(NamedTuple):
    """Runs in a thread of its own: at the start, then `every` seconds after each run.

    An exception shows in the status, and the job runs again in its turn.
    """

    name: str
    every: float
    run: Callable[[], None]


class Threads:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.crashed = False
        self.job_failures: dict[str, str] = {}
        self._threads: list[threading.Thread] = []

    def spawn(self, name: str, loop: Callable[[threading.Event], None]) -> None:
        """Run a loop until the keeper stops. If it fails the keeper stops, for systemd to start it afresh."""

        def run() -> None:
            try:
                loop(self.stopping)
            except Exception:
                log.exception("%s failed", name)
                self.crashed = True
                self.stopping.set()

        self._threads.append(threading.Thread(target=run, name=name, daemon=True))
        self._threads[-1].start()

    def repeat(self, job: Job) -> None:
        def loop(stop: threading.Event) -> None:
            self.run_once(job)
            while not stop.wait(job.every):
                self.run_once(job)

        self.spawn(job.name, loop)

    def run_once(self, job: Job) -> None:
        try:
            job.run()
        except Exception as error:
            if self.job_failures.get(job.name) != str(error):
                log.exception("the job %s failed", job.name)
            self.job_failures[job.name] = str(error)
        else:
            self.job_failures.pop(job.name, None)

    def join(self) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
