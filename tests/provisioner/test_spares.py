"""Booted VMs that wait for a new agent."""

from contextlib import suppress

import pytest

from kbfleet.errors import KbfleetError, PreflightError
from kbfleet.machines.guest import Guest
from tests.support.threads import at_once


@pytest.fixture
def stocked(cluster):
    cluster.set("spares", 2)
    cluster.set("workspaces.labo.egress", "internet")
    cluster.apply()
    cluster.writes.clear()
    return cluster


def spares(cluster):
    return {vm.vmid for vm in cluster.vms().values() if vm.config["name"].startswith("spare-")}


def vm_writes(cluster, *endings):
    return [write for write in cluster.writes if str(write[-1]).endswith(endings)]


def test_spares_wait_booted_pinned_and_in_no_export(stocked):
    waiting = [spare.vm for spare in stocked.fleet().state().spares.values()]
    assert {record.vmid for record in waiting} == spares(stocked) and len(waiting) == 2
    for record in waiting:
        assert stocked.holders(record.address) == [record.vmid]
        assert record.host_key == stocked.backend.host_key(record.vmid)
        assert stocked.api_server.filtered_addresses(record.vmid) == {record.address}
        assert record.address not in stocked.exported("atelier") | stocked.exported("labo")
    assert (stocked.plan(), stocked.fleet().status().healthy) == ({}, True)


def test_a_new_agent_takes_one_with_no_clone_or_boot_and_leaves_the_refill_for_later(stocked):
    before, fleet = spares(stocked), stocked.fleet()
    fleet.add_agent("labo", "dan")
    vmid = stocked.vm("labo-dan").vmid
    assert (vmid in before, vm_writes(stocked, "/clone", "/start", "/shutdown")) == (True, [])
    assert (stocked.inside(vmid).host_name, stocked.refills) == ("labo-dan", [stocked.path])
    assert stocked.address("labo-dan") in stocked.exported("labo")
    fleet.fill_spares()
    assert (len(spares(stocked)), stocked.plan()) == (2, {})


def test_an_agent_of_another_size_is_cloned(stocked):
    before = spares(stocked)
    stocked.fleet().add_agent("labo", "dan", cores=3)
    assert (spares(stocked), stocked.refills) == (before, [])


def test_no_two_sign_ups_take_the_same_one(stocked):
    before, names = spares(stocked), ["acme", "brio", "cime"]
    reports = at_once(lambda name: stocked.fleet().create_workspace(name, agents=["dan"]), names)
    taken = {stocked.vm(f"{name}-dan").vmid for name in names}
    assert (all(report.changed for report in reports), len(taken), before <= taken) == (True, 3, True)


@pytest.mark.parametrize("writes", [1, 2, 3, 5, 8, 11])
def test_a_vm_that_was_given_to_an_agent_is_never_a_spare_again(stocked, writes):
    before, fleet = {vmid: stocked.inside(vmid) for vmid in spares(stocked)}, stocked.fleet()
    stocked.kill_after(writes)
    with suppress(KbfleetError, RuntimeError):
        fleet.add_agent("labo", "dan")
    assert stocked.revive()
    given = before[fleet.state().agent("labo/dan").vmid]
    fleet.remove_agent("dan")
    stocked.apply()
    assert (len(spares(stocked)), len(stocked.vms()), stocked.plan()) == (2, 6, {})
    assert all(stocked.inside(vmid) is not given for vmid in spares(stocked))


@pytest.mark.parametrize("writes", [1, 4, 9, 16])
def test_a_killed_refill_is_finished_by_the_next(cluster, writes):
    cluster.set("spares", 2)
    cluster.kill_after(writes)
    with suppress(KbfleetError, RuntimeError):
        cluster.fleet().fill_spares()
    assert cluster.revive()
    cluster.fleet().fill_spares()
    cluster.api_server.wait_for_tasks()
    assert (len(spares(cluster)), len(cluster.vms()), cluster.plan()) == (2, 6, {})


def test_one_whose_firewall_was_changed_is_not_taken_and_is_replaced(stocked):
    old = [stocked.inside(vmid) for vmid in spares(stocked)]
    for vmid in spares(stocked):
        stocked.as_admin("PUT", stocked.vms()[vmid].config["name"], "/firewall/options", enable=0)
    stocked.fleet().add_agent("labo", "dan")
    stocked.apply()
    now = [stocked.inside(vmid) for vmid in (*spares(stocked), stocked.vm("labo-dan").vmid)]
    assert (len(now), {*map(id, now)} & {*map(id, old)}) == (3, set())


def test_they_follow_the_template_count_in_capacity_and_go_with_destroy(stocked):
    old = [stocked.inside(vmid) for vmid in spares(stocked)]
    stocked.set("template.vars.edition", "second")
    stocked.apply()
    new = [stocked.inside(vmid) for vmid in spares(stocked)]
    assert (len(new), {*map(id, new)} & {*map(id, old)}) == (2, set())
    stocked.set("spares", 50)
    with pytest.raises(PreflightError, match="memory"):
        stocked.apply()
    stocked.set("spares", 1)
    stocked.apply()
    assert len(spares(stocked)) == 1
    stocked.fleet().destroy()
    assert (stocked.vms(), stocked.fleet().state().spares) == ({}, {})


def test_the_host_name_script_renames_a_running_vm(machine):
    hosts = "127.0.1.1 {0}.lan {0}\n127.0.0.1 localhost\n"
    machine.put({"etc/hosts": hosts.format("spare-20004"), "proc/sys/kernel/hostname": ""})
    Guest(machine).set_host_name("labo-dan")
    assert machine.read("etc/hosts") == hosts.format("labo-dan")
    assert machine.read("etc/hostname") == machine.read("proc/sys/kernel/hostname") == "labo-dan\n"


def test_the_retry_of_a_sign_up_that_took_a_spare_starts_the_refill(stocked):
    stocked.kill_after(3)
    with suppress(KbfleetError, RuntimeError):
        stocked.fleet().add_agent("labo", "dan")
    assert stocked.revive()
    stocked.refills.clear()  # a process that is killed starts nothing
    stocked.fleet().add_agent("labo", "dan", exist_ok=True)
    assert stocked.refills == [stocked.path]
