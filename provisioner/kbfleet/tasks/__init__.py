"""What operators and scripts do with tasks."""

from kbfleet.tasks.agent_tasks import AgentTasks
from kbfleet.tasks.events import TaskEvent
from kbfleet.tasks.out_folder import SavedFiles
from kbwire.tasks.messages import AgentTask

__all__ = ["AgentTask", "AgentTasks", "SavedFiles", "TaskEvent"]
