"""The step that tells the gateway and the proxy about a workspace, and what is worth knowing of them."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from urllib.parse import urlsplit

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.backings import parse_backing
from kbfleet.domain.guest_settings import guest_settings
from kbfleet.domain.node_services import OPTIONAL_SERVICES
from kbfleet.domain.observed import NodeFacts
from kbfleet.domain.service_files import domain_pattern, no_service_files, queue_files, service_files
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.keys import NETWORK, StepKind
from kbfleet.engine.plan.requests import MoveOut, Request
from kbwire.services import PRESETS, key_file_name


def plan_services(builder: PlanBuilder, workspace: str, leaving: Collection[str]) -> None:
    record = builder.state.workspaces[workspace]
    facts, files = builder.facts_of(workspace), no_service_files(workspace)
    if workspace in builder.config.workspaces and not builder.request.destroys_vms:
        files = service_files(builder.config, builder.state, workspace, leaving, builder.digests.certificates)
        builder.notices += _notices(builder, workspace, facts)
        _check_schedules(builder, workspace)
    if workspace in builder.config.workspaces and _keeps_queue(builder.request):
        is_open = not builder.request.bars_people
        files |= queue_files(builder.config, builder.state, workspace, leaving, is_open=is_open)
    if record.moving_from:
        files = no_service_files(record.moving_from) | files
    details = []
    for service in OPTIONAL_SERVICES:
        own = {path: text for path, text in files.items() if path.startswith(service.name)}
        is_used = any(own.values())
        if any(facts.service_files.get(path, "") != text for path, text in own.items()):
            details.append(f"{'set up' if is_used else 'leave'} the {service.title}")
        elif is_used and service.name not in facts.running_services:
            details.append(f"start the {service.title}")
    details += _budget_change(facts, files, workspace)
    if details and AgentKey(builder.request.only).name and _others_lag(builder, workspace):
        builder.notices.append(
            f"The node's services change for all of {workspace}, whose other agents are not yet set up "
            f"for that. Run `kbfleet apply --only {workspace}` next."
        )
    if details:
        needs = [StepKind.NODE.of(record.node), NETWORK] if any(files.values()) else []
        if needs and parse_backing(record.backing).is_shared:
            needs.append(StepKind.VAULT.of(workspace))  # which holds the queue and the counts
        action = actions.SetUpServices(workspace, files)
        builder.add(StepKind.SERVICES.of(workspace), "change", details, action, needs)


def _keeps_queue(request: Request) -> bool:
    """A move's backup is taken once the VMs are gone, and must hold the queue."""
    return not request.destroys_vms or (isinstance(request, MoveOut) and not request.archive)


def _check_schedules(builder: PlanBuilder, workspace: str) -> None:
    declared, programs = builder.config.workspaces[workspace], builder.config.agents_with_programs(workspace)
    for name, schedule in declared.schedules.items():
        where, repository = f"workspaces.{workspace}.schedules.{name}", schedule.task().repository
        if not (schedule.agent in programs if schedule.agent else programs):
            who = (
                f"{schedule.agent} is no agent with a program" if schedule.agent else "no agent has a program"
            )
            builder.refuse(f"Nobody can do `{where}`: {who}.", "Set its `program`, or change the schedule.")
        if repository and repository.service not in declared.services:
            builder.refuse(
                f"`{where}.repo` names {repository.service}.", f"Add it to the `services` of {workspace}."
            )


def _budget_change(facts: NodeFacts, files: Mapping[str, str], workspace: str) -> list[str]:
    path = f"gateway/{workspace}.json"
    try:
        sides = [dict(json.loads(side.get(path, ""))) for side in (facts.service_files, files)]
    except (ValueError, TypeError):
        return []  # the workspace joins or leaves the gateway, or the file is damaged
    changes = []
    for name, key in (("budget", "tokens_per_day"), ("workspace's budget", "workspace_tokens_per_day")):
        old, new = ("unlimited" if side.get(key) is None else side[key] for side in sides)
        changes += [f"{name} {old} → {new} tokens a day"] if old != new else []
    return changes


def _others_lag(builder: PlanBuilder, workspace: str) -> bool:
    config, state = builder.config, builder.state
    keys = (AgentKey.of(workspace, name) for name in state.workspaces[workspace].agents)
    return any(
        state.agent(key).mount
        and state.agent(key).settings
        != guest_settings(config, state, key, builder.digests.instructions).digest
        for key in keys
        if config.declares(key) and not (builder.request.covers(key) or config.is_stopped(key))
    )


def _notices(builder: PlanBuilder, workspace: str, facts: NodeFacts) -> Iterator[str]:
    declared, record = builder.config.workspaces[workspace], builder.state.workspaces[workspace]
    upstreams = {name: builder.config.upstream(name) for name in declared.services}
    for name, upstream in upstreams.items():
        names = (key_file_name(name, own) for own in ("", workspace, record.moving_from))
        if upstream.header and facts.keys.keys().isdisjoint(names):
            keyless = "" if upstream.needs_key else " If it needs none, give it `header: none`."
            advice = f"Run `kbfleet secret set {name}`.{keyless}"
            yield f"{workspace} has no key for {name} on {record.node}. {advice}"
        if upstream.header and upstream.url.startswith("http:"):
            yield f"The key of {name} travels in the clear to {urlsplit(upstream.url).hostname}. Use https."
    providers = [*PRESETS.values(), *(upstream for upstream in upstreams.values() if upstream.api)]
    for host in sorted({urlsplit(upstream.url).hostname or "" for upstream in providers}):
        if any(re.match(domain_pattern(name), host) for name in declared.domains):
            yield (
                f"The `egress` of {workspace} opens {host}, so a VM can send text there with its own key. "
                "Take it off the list: the gateway needs no entry."
            )
