"""A VM's live state, and its power."""

import time
from typing import Any

from kblab.api.errors import bad_parameter, failure
from kblab.api.model import lifecycle
from kblab.api.model.cluster import Cluster
from kblab.api.model.tasks import Task
from kblab.api.model.vm import Vm
from kblab.api.params import COUNT, FLAG
from kblab.api.routing import QEMU, Call, on_vm, route

_POWERS = on_vm("VM.PowerMgmt")
_RULES = {"skiplock": FLAG, "timeout": COUNT}
_SHUTDOWN_POLL = 0.1


def _live(cluster: Cluster, vm: Vm) -> dict[str, Any]:
    marks = {
        "tags": vm.config.get("tags"),
        "lock": vm.config.get("lock"),
        "template": vm.config.get("template"),
    }
    return cluster.summarise(vm) | {"vmid": vm.vmid, "cpus": vm.cores} | marks


@route("GET", "/nodes/{node}/qemu", None, {"full": FLAG})
def list_vms(call: Call) -> Any:
    here = (vm for vm in call.cluster.vms.values() if vm.node == call.params["node"])
    return [_live(call.cluster, vm) for vm in here if call.may(f"/vms/{vm.vmid}", "VM.Audit")]


@route("GET", f"{QEMU}/status/current", on_vm("VM.Audit"))
def status(call: Call) -> Any:
    live = _live(call.cluster, call.vm)
    return live | {
        "qmpstatus": live["status"],
        "agent": 1 if call.vm.has_agent else None,
        "ha": {"managed": int(call.vm.under_ha)},
    }


def _unlocked(call: Call) -> Vm:
    if not call.skips_lock():
        call.vm.require_unlocked()
    return call.vm


@route("POST", f"{QEMU}/status/start", _POWERS, _RULES, quorum=False)
def start(call: Call) -> str:
    cluster = call.cluster
    call.skips_lock()

    def work(task: Task) -> None:
        cluster.require_quorum(call.node)
        with cluster.lock_vm(call.params["vmid"]):
            vm = _unlocked(call)
            if vm.is_template:
                raise failure("you can't start a vm if it's a template")
            if cluster.is_running(vm):
                raise failure(f"VM {vm.vmid} already running")
            task.work(cluster.timing.start)
            lifecycle.power_on(cluster, vm)

    return call.fork("qmstart", call.params["vmid"], work)


@route("POST", f"{QEMU}/status/stop", _POWERS, _RULES | {"overrule-shutdown": FLAG}, quorum=False)
def stop(call: Call) -> str:
    cluster, vmid = call.cluster, call.params["vmid"]
    call.skips_lock()
    if call.params.get("overrule-shutdown") and vmid in cluster.vms and cluster.vms[vmid].under_ha:
        raise bad_parameter("overrule-shutdown", "Not applicable for HA resources.")

    def work(task: Task) -> None:
        for other in cluster.tasks.running.values():
            if call.params.get("overrule-shutdown") and (other.type, other.subject) == (
                "qmshutdown",
                str(vmid),
            ):
                other.doom = "received interrupt"
        with cluster.lock_vm(vmid):
            vm = _unlocked(call)
            task.work(cluster.timing.stop)
            lifecycle.power_off(cluster, vm)

    return call.fork("qmstop", vmid, work)


@route("POST", f"{QEMU}/status/shutdown", _POWERS, _RULES | {"forceStop": FLAG}, quorum=False)
def shutdown(call: Call) -> str:
    call.skips_lock()

    def work(task: Task) -> None:
        with call.cluster.lock_vm(call.params["vmid"]):
            _shut_down(call, task, _unlocked(call))

    return call.fork("qmshutdown", call.params["vmid"], work)


@route("POST", f"{QEMU}/status/reboot", _POWERS, {"timeout": COUNT})
def reboot(call: Call) -> str:
    """A stop and a start, so pending values come into force."""
    cluster = call.cluster
    if not cluster.is_running(call.vm):
        raise failure(f"VM {call.vm.vmid} not running")

    def work(task: Task) -> None:
        with cluster.lock_vm(call.params["vmid"]):
            vm = _unlocked(call)
            _shut_down(call, task, vm)
            task.work(cluster.timing.start)
            lifecycle.power_on(cluster, vm)

    return call.fork("qmreboot", call.params["vmid"], work)


def _shut_down(call: Call, task: Task, vm: Vm) -> None:
    cluster = call.cluster
    deadline = time.monotonic() + call.params.get("timeout", 60) * cluster.timing.timeout_factor
    task.work(cluster.timing.stop)
    if cluster.is_running(vm):
        with cluster.machines() as backend:
            backend.press_power_button(vm.vmid)
    while cluster.is_running(vm) and time.monotonic() < deadline:
        task.work(_SHUTDOWN_POLL)
    if cluster.is_running(vm):
        if not call.params.get("forceStop"):
            raise failure("VM quit/powerdown failed - got timeout")
        task.lines.append("VM quit/powerdown failed - terminating now with SIGTERM")
    lifecycle.power_off(cluster, vm)
