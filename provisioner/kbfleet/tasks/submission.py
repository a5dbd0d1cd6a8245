"""Checks what an operator asks of an agent, and makes the request of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import IO

from kbfleet.config.schema import FleetConfig
from kbfleet.config.task_values import check_prompt, time_limit
from kbfleet.errors import UsageError
from kbfleet.machines.ssh.targets import private_key_files
from kbfleet.tasks.inputs import TaskInputs
from kbfleet.util.digests import digest_of
from kbvault.markdown.content_rules import secrets
from kbwire.tasks import ID
from kbwire.tasks.messages import SubmitTask

_LARGEST_BUDGET = 10**15


@dataclass(frozen=True)
class WantedTask:
    workspace: str
    id: str
    agent: str
    prompt: str
    timeout: str | timedelta
    resume: str
    budget: int | None
    repo: str
    files: Sequence[Path]

    def request(self, config: FleetConfig, body: IO[bytes]) -> SubmitTask:
        """Write the inputs to `body`, and return the request that announces them."""
        seconds, declared = self._checked(), config.workspaces.get(self.workspace)
        credentials = [*private_key_files(config), *filter(None, [config.proxmox.token_file])]
        inputs = TaskInputs(body, credentials)
        try:
            if self.repo:
                inputs.add_repository(self.repo, declared.services if declared else ())
            if self.files:
                inputs.add_files(self.files)
        except OSError as error:
            raise UsageError(f"Cannot send {error.filename or 'the inputs'}: {error.strerror}.") from None
        given = (inputs.repository, inputs.files_digest) if self.repo or self.files else ()
        return SubmitTask(
            self.workspace,
            self.id,
            self.agent,
            self.prompt,
            seconds,
            digest_of(self.prompt, self.resume, *given),
            self.resume,
            self.budget,
            inputs.repository,
            inputs.sizes,
            tuple(inputs.notices),
        )

    def _checked(self) -> int:
        if not ID.fullmatch(self.id):
            raise UsageError(f"{self.id!r} cannot be a task id.", "Use up to 100 letters, digits and _.:@/-")
        if findings := secrets(self.id):
            raise UsageError(f"The task's id holds {findings[0]}")
        if self.resume and (self.repo or self.files):
            raise UsageError(
                "A resumed task goes on in its folder, and takes no new input.", "Leave them out."
            )
        if self.budget is not None and not 0 < self.budget <= _LARGEST_BUDGET:
            raise UsageError(f"{self.budget} cannot be a budget.", "Give a number of tokens above 0.")
        try:
            check_prompt(self.prompt)
            return time_limit(self.timeout)
        except ValueError as error:
            raise UsageError(str(error)) from None
