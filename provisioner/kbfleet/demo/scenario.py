"""The product in one scene: an agent writes a lesson, its colleague finds it, and a stranger cannot."""

import time
from dataclasses import dataclass

from kbfleet.fleet import Fleet
from kbfleet.util.clock import Clock

NOTE = "lessons-learned/nfs-timeout-pendant-deploy.md"
LESSON = """---
tags: [nfs, deploy]
---
# Timeout NFS pendant un deploy

Le déploiement se fige quand le serveur NFS redémarre : attendre la fin de la période de grâce,
puis relancer le deploy. Inutile de remonter le volume.
"""
QUERY = "deploy"


@dataclass(frozen=True)
class Story:
    written: str
    found: str
    seconds_to_find: float
    stranger_found: str
    stranger_mount_error: str  # empty if it could mount the vault


def play_story(fleet: Fleet, writer: str, colleague: str, stranger: str) -> Story:
    with (
        fleet.guest(writer) as first,
        fleet.guest(colleague) as second,
        first.mcp() as writing,
        second.mcp() as reading,
    ):
        written = writing.call("write_note", path=NOTE, content=LESSON).text
        began = time.monotonic()

        def search() -> str:
            answer = reading.call("search_notes", query=QUERY).text
            return answer if NOTE in answer else ""

        clock = Clock(fleet.config.limits.patience)
        found = clock.wait_for(f"{colleague} to find the note", search, seconds=10, every=0.1, hint=written)
        seconds = time.monotonic() - began
    with fleet.guest(stranger) as third, third.mcp() as outside:
        stranger_found = outside.call("search_notes", query=QUERY).text
        source = fleet.state().mount_source(fleet.agent_key(writer))
        mount = third.shell.run(
            ["unshare", "--mount", "mount", "-t", "nfs4", "-o", "retry=0", source, "/mnt"], check=False
        )
    error = (mount.stderr.strip() or f"status {mount.status}") if mount.status else ""
    return Story(written, found, seconds, stranger_found, error)
