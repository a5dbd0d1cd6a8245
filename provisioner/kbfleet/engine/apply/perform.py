"""From each kind of action to the code that carries it out."""

from typing import assert_never

from kbfleet.domain.firewall import nfs_rule
from kbfleet.domain.network import gateway, sdn_name
from kbfleet.engine.apply import agents, workspaces
from kbfleet.engine.apply.context import Run
from kbfleet.engine.apply.scheduler import Tracker
from kbfleet.engine.apply.template import build_template
from kbfleet.engine.plan import actions
from kbfleet.proxmox import quarantine, sdn
from kbfleet.proxmox.firewall import remove_rule, write_nfs_rules


def perform(run: Run, action: actions.Action, track: Tracker) -> None:
    config, subnet = run.config, str(run.config.network.subnet)
    match action:
        case actions.EnableFirewall():
            run.api.persist(lambda: run.api.put("/cluster/firewall/options", enable=1, policy_in="ACCEPT"))
            run.note_firewall_write()
        case actions.AllowNfs(node, closed):
            run.api.persist(lambda: write_nfs_rules(run.api, node, subnet, closed=closed))
            run.note_firewall_write()
        case actions.MakeNetwork():
            sdn.make_network(run.api, sdn_name(config), subnet, gateway(config), config.nodes)
            sdn.await_network(run.api, run.clock, sdn_name(config), run.world.nodes)
        case actions.SetUpRouting(node, uplink):
            run.machines.host(node).pin_bridge_mac(sdn_name(config))
            if uplink:
                run.machines.host(node).enable_forwarding(uplink)
        case actions.RemoveNetwork():
            for node in run.world.nodes:  # first, since this step is planned only while the zone is there
                remove_rule(run.api, f"/nodes/{node}", nfs_rule(subnet))
                run.machines.host(node).unpin_bridge_mac(sdn_name(config))
            sdn.remove_network(run.api, sdn_name(config))
        case actions.AllowImages():
            run.api.persist(lambda: _allow_images(run))
        case actions.SetUpHost(node, disable_nfsv3):
            run.machines.play_host(node, disable_nfsv3=disable_nfsv3)
            with run.store.change() as state:
                state.nodes[node].software = run.digests.host
        case actions.BuildTemplate(node):
            build_template(run, node, track)
        case actions.RemoveVm(vm):
            run.vms.destroy(vm)
        case actions.RenameVault(workspace):
            workspaces.rename_vault(run, workspace)
        case actions.MountVault(workspace, size):
            workspaces.mount_vault(run, workspace, size)
        case actions.SetUpKeeper(workspace, description):
            workspaces.set_up_keeper(run, workspace, description)
        case actions.WriteExport(workspace):
            run.write_export(workspace)
        case actions.RetireVault(workspace, delete):
            workspaces.retire_vault(run, workspace, delete=delete)
        case actions.DeleteArchive(archive):
            workspaces.delete_archive(run, archive)
        case actions.ProvideVm():
            agents.provide_vm(run, action, track)
        case actions.ConnectAgent():
            agents.connect_agent(run, action, track)
        case actions.HoldQuarantine(vm):
            quarantine.cut_off(run.api, run.vms, vm)
        case actions.RemoveAgent():
            agents.remove_agent(run, action)
        case _:
            assert_never(action)


def _allow_images(run: Run) -> None:
    """The list is replaced whole, so it is sent back with one more entry."""
    name = run.config.storage.images
    storage = next(entry for entry in run.api.get("/storage") if entry["storage"] == name)
    content = {*storage["content"].split(","), "import"}
    run.api.put(f"/storage/{name}", content=",".join(sorted(content)), digest=storage.get("digest"))
