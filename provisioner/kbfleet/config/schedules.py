"""A workspace's `schedules`."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, PositiveInt

from kbfleet.config.base import ConfigModel
from kbfleet.config.task_values import check_prompt, remote_repository, time_limit
from kbfleet.config.values import Line, Name, Schedule, text_of
from kbwire.tasks.description import ScheduledTask


def _kept_if(check: Callable[[str], object]) -> AfterValidator:
    def kept(text: str) -> str:
        check(text)
        return text

    return AfterValidator(kept)


class ScheduleConfig(ConfigModel):
    calendar: Schedule
    """When to queue the task, as a systemd calendar event such as weekly or `Mon..Fri 03:00`."""
    prompt: Annotated[str, AfterValidator(check_prompt)]
    """What to do."""
    agent: Name | None = None
    """The agent that does it. By default, the first that is free."""
    timeout: Annotated[str, BeforeValidator(text_of), _kept_if(time_limit)] = "1h"
    """The task's time limit."""
    budget: PositiveInt | None = None
    """The tokens that each of its tasks may use."""
    repo: Annotated[Line, _kept_if(remote_repository)] | None = None
    """A repository to clone through the gateway, as SERVICE:PATH or SERVICE:PATH@REF."""

    def task(self) -> ScheduledTask:
        repository = remote_repository(self.repo) if self.repo else None
        seconds = time_limit(self.timeout)
        return ScheduledTask(self.calendar, self.prompt, self.agent or "", seconds, self.budget, repository)
