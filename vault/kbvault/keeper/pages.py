"""The text of the notes in `_workspace/`. Pure functions."""

import re
import time
from collections.abc import Iterable, Mapping

from kbvault.keeper.config import Workspace
from kbvault.keeper.usage import Session

_FRENCH = {
    "Workspace": "Espace de travail",
    "Written by the platform; read-only.": "Écrit par la plateforme, en lecture seule.",
    "Fleet": "Flotte",
    "Language": "Langue",
    "Vault size": "Taille du coffre",
    "People": "Personnes",
    "Status": "État",
    "Sessions": "Sessions",
    "Since": "Depuis",
    "active": "actif",
    "idle": "inactif",
    "Task history": "Historique des tâches",
    "Earlier entries": "Entrées précédentes",
    "Task": "Tâche",
    "Outcome": "Résultat",
    "started": "démarrée",
}
# What could start code, HTML, a comment, a link, a tag, a heading, a rule or a table cell.
_MARKUP = re.compile(r"[\\`~<>\[\]&#$%|]|^[-=*_+]")
# Obsidian's plugins look at the rendered text, where escapes are gone, so these get a space instead.
_OPENS_CODE = re.compile(
    r"<(?=%)|\$(?==)|``(?=`)|~~(?=~)|&(?=#|[lg]t|\w+;)|language(?=-(?:data|js|meta))", re.IGNORECASE
)
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def word(english: str, language: str) -> str:
    return _FRENCH.get(english, english) if language == "fr" else english


def inline(text: str) -> str:
    """Someone's text on one line, as text and never as markup."""
    plain = " ".join(_CONTROL.sub(" ", text).split())
    return _MARKUP.sub(r"\\\g<0>", _OPENS_CODE.sub(r"\g<0> ", plain))


def quoted(text: str) -> str:
    return "".join(f"> {inline(line)}".rstrip() + "\n" for line in text.strip().splitlines())


def moment(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(epoch))


def heading(title: str, language: str) -> str:
    return f"# {title}\n\n*{word('Written by the platform; read-only.', language)}*\n\n"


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
        heading(f"{word('Workspace', language)} {workspace.name}", language)
        + (quoted(workspace.description) + "\n" if workspace.description.strip() else "")
        + "".join(f"- {word(name, language)}: {inline(value)}\n" for name, value in facts.items() if value)
    )


def agents_page(workspace: Workspace, active: Iterable[Session], last_seen: Mapping[str, int]) -> str:
    language = workspace.settings.language
    by_agent: dict[str, list[Session]] = {agent.name: [] for agent in workspace.agents}
    for session in active:
        by_agent.get(session.agent, []).append(session)
    rows = [[word(title, language) for title in ("Agent", "Status", "Since", "Sessions")], ["---"] * 4]
    for name, sessions in sorted(by_agent.items(), key=lambda item: (not item[1], item[0])):
        since = min(session.started for session in sessions) if sessions else last_seen.get(name)
        clients = ", ".join(sorted({inline(session.client[:40]) for session in sessions} - {""})[:5])
        count = f"{len(sessions)} ({clients})" if clients else str(len(sessions))
        state = word("active" if sessions else "idle", language)
        rows.append([inline(name), state, moment(since) if since else "", count])
    return heading("Agents", language) + "".join(f"| {' | '.join(row)} |\n" for row in rows)
