"""Following tasks."""

import re
from typing import Any

from kblab.api.errors import bad_parameter
from kblab.api.formats import VMID
from kblab.api.model.tasks import Task
from kblab.api.params import COUNT, FLAG, TEXT, Rule, one_of
from kblab.api.routing import Call, route

_UPID = re.compile(r"UPID:[\w.-]+:[0-9A-F]{8}:[0-9A-F]{8,9}:[0-9A-F]{8}:[^:\s]+:[^:\s]*:[^:\s]+:")
_PAGE = {"start": COUNT, "limit": COUNT}
_LONGEST_POLL = 2


def _is_own(call: Call, task: Task) -> bool:
    return call.user in (task.user, task.user.partition("!")[0])


def _task(call: Call) -> Task:
    if not _UPID.fullmatch(call.params["upid"]):
        raise bad_parameter("upid", "unable to parse worker upid")
    task = call.cluster.tasks.by_upid.get(call.params["upid"])
    if task is None or task.node != call.node.name:
        raise bad_parameter("upid", "no such task")
    if not _is_own(call, task):
        call.require(f"/nodes/{task.node}", "Sys.Audit")
    return task


def _page(call: Call, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return entries[call.params.get("start", 0) :][: call.params.get("limit", 50) or None]


@route("GET", "/nodes/{node}/tasks/{upid}/status")
def status(call: Call) -> Any:
    task = _task(call)
    if call.cluster.timing.task_deferral and not task.awaited:
        call.cluster.tasks.wait([task], _LONGEST_POLL)
    return task.describe() | {
        "status": "stopped" if task.ended else "running",
        "exitstatus": task.exit_status,
    }


@route("GET", "/nodes/{node}/tasks/{upid}/log", None, _PAGE)
def read_log(call: Call) -> Any:
    lines = _task(call).lines or ["no content"]
    return _page(call, [{"n": number, "t": line} for number, line in enumerate(lines, 1)])


@route(
    "GET",
    "/nodes/{node}/tasks",
    None,
    _PAGE
    | {"source": one_of("archive", "active", "all"), "typefilter": TEXT, "userfilter": TEXT}
    | {"vmid": VMID, "errors": FLAG, "since": Rule("integer")},
)
def list_tasks(call: Call) -> Any:
    params, tasks = call.params, call.cluster.tasks
    source, sees_all = params.get("source", "archive"), call.may(f"/nodes/{params['node']}", "Sys.Audit")

    def wanted(task: Task) -> bool:
        return (
            task.node == params["node"]
            and (sees_all or _is_own(call, task))
            and (source != "archive" or task.ended is not None)
            and params.get("typefilter", task.type) == task.type
            and str(params.get("vmid", task.subject)) == task.subject
            and params.get("userfilter", "").lower() in task.user.lower()
            and task.started >= params.get("since", 0)
            and not (params.get("errors") and task.exit_status in ("OK", None))
        )

    newest_first = reversed((tasks.running if source == "active" else tasks.by_upid).values())
    entries = [
        task.describe() | {"endtime": task.ended, "status": task.exit_status or "RUNNING"}
        for task in filter(wanted, newest_first)
    ]
    return _page(call, entries)
