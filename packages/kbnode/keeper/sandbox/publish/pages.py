"""The text of the notes in `_workspace/`. Pure functions."""

import time
from collections.abc import Iterable, Mapping

from kbnode.keeper.sandbox.publish.usage import OpenSession
from kbnode.keeper.workspace import Workspace
from kbvault.markdown.escaping import inline
from kbvault.text.i18n import page_heading, phrase
from kbwire.services import url_variable


def quoted(text: str) -> str:
    return "".join(f"> {inline(line)}".rstrip() + "\n" for line in text.strip().splitlines())


def moment(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(epoch))


def workspace_page(workspace: Workspace) -> str:
    language = workspace.settings.language
    facts = {
        "Fleet": workspace.fleet,
        "Language": language,
        "Vault size": f"{workspace.vault_size / 2**30:.3g} GiB",
        "Agents": ", ".join(agent.name for agent in workspace.agents),
        "People": ", ".join(dict.fromkeys(person.name for person in workspace.people)),
    }
    return (
        page_heading(f"{phrase('Workspace', language)} {workspace.name}", language)
        + (quoted(workspace.description) + "\n" if workspace.description.strip() else "")
        + "".join(f"- {phrase(name, language)}: {inline(value)}\n" for name, value in facts.items() if value)
        + _network_section(workspace)
    )


def _network_section(workspace: Workspace) -> str:
    """So that an agent does not take a closed network for a passing fault, and try again and again."""
    if workspace.egress is None:
        return ""
    language = workspace.settings.language
    lines = [f"## {phrase('Network', language)}", "", phrase("Agents can reach:", language), ""]
    reached = [phrase("this vault, at `~/kb`", language)]
    reached += [
        phrase("the service {}, at `${}`", language).format(inline(name), url_variable(name))
        for name in workspace.services
    ]
    reached += [
        phrase("the internet, but no private address", language) if entry == "internet" else f"`{entry}`"
        for entry in workspace.egress
    ]
    lines += [f"- {entry}" for entry in reached]
    closed = "Everything else is blocked. An operator can open more with `egress` in the fleet file."
    return "\n" + "\n".join([*lines, "", phrase(closed, language), ""])


def agents_page(
    workspace: Workspace,
    active: Iterable[OpenSession],
    last_seen: Mapping[str, int],
    tasks: Mapping[str, str],
    conditions: Mapping[str, str],
) -> str:
    language = workspace.settings.language
    by_agent: dict[str, list[OpenSession]] = {agent.name: [] for agent in workspace.agents}
    for session in active:
        by_agent.get(session.agent, []).append(session)
    rows = [
        [phrase(title, language) for title in ("Agent", "Status", "Since", "Sessions", "Task")],
        ["---"] * 5,
    ]
    for name, sessions in sorted(
        by_agent.items(), key=lambda item: (not (item[1] or item[0] in tasks), item[0])
    ):
        since = min(session.started for session in sessions) if sessions else last_seen.get(name)
        clients = ", ".join(sorted({inline(session.client[:40]) for session in sessions} - {""})[:5])
        count = f"{len(sessions)} ({clients})" if clients else str(len(sessions))
        state = phrase(conditions.get(name) or ("active" if sessions or name in tasks else "idle"), language)
        rows.append([inline(name), state, moment(since) if since else "", count, inline(tasks.get(name, ""))])
    return page_heading("Agents", language) + "".join(f"| {' | '.join(row)} |\n" for row in rows)
