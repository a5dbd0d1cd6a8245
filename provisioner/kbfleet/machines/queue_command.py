"""The command that takes a request to a node's task service."""

from collections.abc import Sequence
from typing import Any

from kbfleet.domain.paths import services_path
from kbfleet.machines.scripts import script
from kbwire.tasks.messages import QueueRequest

NO_QUEUE = b"no queue"


def queue_command(fleet: str, request: QueueRequest[Any]) -> Sequence[str]:
    described = f"tasks/{request.workspace}.json" if request.workspace else "tasks.json"
    return script("task_call", f"{services_path(fleet)}/{described}", fleet, request.operation)
