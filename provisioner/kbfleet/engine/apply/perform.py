"""From each kind of action to the code that carries it out."""

from dataclasses import replace
from typing import assert_never

from kbfleet.domain.firewall import OLD_NFS_DROP, node_rule
from kbfleet.domain.network import gateway, sdn_name
from kbfleet.domain.node_services import NFS, OPTIONAL_SERVICES, optional_services
from kbfleet.engine.apply import agents, nodes, relocation, spares, workspaces
from kbfleet.engine.apply.context import ApplyContext
from kbfleet.engine.apply.scheduler import Tracker
from kbfleet.engine.apply.template import build_template
from kbfleet.engine.plan import actions
from kbfleet.proxmox import quarantine, sdn
from kbfleet.proxmox.firewall import add_missing_rules, remove_rule


def perform(context: ApplyContext, action: actions.Action, track: Tracker) -> None:
    config, subnet = context.config, str(context.config.network.subnet)
    match action:
        case actions.EnableFirewall():
            context.api.retry(
                lambda: context.api.put("/cluster/firewall/options", enable=1, policy_in="ACCEPT")
            )
            context.firewall.note_write()
        case actions.SetUpFilter(node):
            context.machines.node(node).set_up_filter()
        case actions.AllowNfs(node):
            rules = [node_rule(subnet, NFS)]
            context.api.retry(lambda: add_missing_rules(context.api, f"/nodes/{node}", rules))
            context.api.retry(lambda: remove_rule(context.api, f"/nodes/{node}", OLD_NFS_DROP))
            context.firewall.note_write()
        case actions.AllowServices(node, services):
            rules = [node_rule(subnet, service) for service in services]
            context.api.retry(lambda: add_missing_rules(context.api, f"/nodes/{node}", rules))
            context.firewall.note_write()
        case actions.MakeNetwork():
            sdn.make_network(context.api, sdn_name(config), subnet, gateway(config), config.nodes)
            sdn.await_network(context.api, context.clock, sdn_name(config), context.observed.nodes)
        case actions.SetUpRouting(node, uplink):
            context.machines.node(node).pin_bridge_mac(sdn_name(config))
            if uplink:
                context.machines.node(node).enable_forwarding(uplink)
        case actions.RemoveNetwork():
            # The nodes first, since this step is planned only while the zone is there.
            for node in context.observed.nodes:
                _close_ports(context, node)
                context.machines.node(node).unpin_bridge_mac(sdn_name(config))
                context.machines.node(node).drop_repeated_nat(subnet)
            sdn.remove_network(context.api, sdn_name(config))
        case actions.AllowImages():
            context.api.retry(lambda: _allow_images(context))
        case actions.SetUpNode(node, disable_nfsv3):
            context.machines.play_node(config, node, disable_nfsv3=disable_nfsv3)
            with context.store.change() as state:
                record = state.nodes[node]
                record.software, record.roles = context.digests.node, context.digests.node_roles[node]
                record.services = [one.name for one in optional_services(config, config.workspaces)]
        case actions.BuildTemplate(node):
            build_template(context, node, track)
        case actions.RemoveVm(vm, taken_to):
            if taken_to:
                context.machines.node(taken_to).take_vm(vm.vmid, vm.node, taken_to)
            context.vms.destroy(replace(vm, node=taken_to or vm.node))
        case actions.RenameVault(workspace):
            workspaces.rename_vault(context, workspace)
        case actions.MountVault(workspace, size, state_size):
            workspaces.mount_vault(context, workspace, size, state_size)
        case actions.SetUpKeeper(workspace, description):
            workspaces.set_up_keeper(context, workspace, description)
        case actions.SetUpServices(workspace, files):
            context.machine_of(workspace).set_up_services(files)
        case actions.WriteExport(workspace):
            context.exports.write(workspace)
        case actions.WithdrawExport(node, workspace):
            context.machines.node(node).export(workspace, "", ())
        case actions.RetireVault(workspace, delete):
            workspaces.retire_vault(context, workspace, delete=delete)
        case actions.GiveUpVault(workspace):
            workspaces.record_as_archive(context, workspace, loses_keys=True)
        case actions.PutAwayArchive(archive):
            workspaces.put_away(context, archive)
        case actions.DeleteArchive(archive):
            workspaces.delete_archive(context, archive)
        case actions.ProvideVm():
            agents.provide_vm(context, action, track)
        case actions.StopVm():
            agents.stop_vm(context, action, track)
        case actions.ConnectAgent():
            agents.connect_agent(context, action, track)
        case actions.HoldQuarantine(vm):
            quarantine.cut_off(context.api, context.vms, vm)
        case actions.RemoveAgent():
            agents.remove_agent(context, action)
        case actions.ShowCondition(agent, condition):
            context.show_condition(agent, condition)
        case actions.Uninstall(node):
            _close_ports(context, node)
            if not context.observed.nodes[node].facts.other_fleets:
                remove_rule(context.api, f"/nodes/{node}", OLD_NFS_DROP)
            context.machines.node(node).uninstall()
        case actions.ReadySpare(spare):
            spares.ready_spare(context, spare, track)
        case actions.RemoveSpare():
            spares.remove_spare(context, action)
        case actions.MoveWorkspace():
            relocation.move_workspace(context, action, track)
        case actions.MoveTemplates(vms, node):
            relocation.move_vms(context, vms, node)
        case actions.ConvertVault():
            relocation.convert_vault(context, action, track)
        case actions.DeleteLeftover(workspace):
            relocation.delete_leftover(context, workspace)
        case actions.DrainNode(node):
            nodes.drain_node(context, node)
        case actions.FenceNode():
            nodes.fence_node(context, action)
        case actions.RejoinNode():
            nodes.rejoin_node(context, action)
        case _:
            assert_never(action)


def _close_ports(context: ApplyContext, node: str) -> None:
    for service in (NFS, *OPTIONAL_SERVICES):
        remove_rule(context.api, f"/nodes/{node}", node_rule(str(context.config.network.subnet), service))


def _allow_images(context: ApplyContext) -> None:
    """The list is replaced whole, so it is sent back with one more entry."""
    name = context.config.storage.images
    storage = next(entry for entry in context.api.get("/storage") if entry["storage"] == name)
    content = {*storage["content"].split(","), "import"}
    context.api.put(f"/storage/{name}", content=",".join(sorted(content)), digest=storage.get("digest"))
