"""A workspace of a running fleet, seen as root on two of its VMs and on its host."""

import json
import secrets
from contextlib import ExitStack, contextmanager

from kbfleet.domain.paths import GUEST_VAULT
from kbfleet.vaults import Vaults
from kbfleet.vaults.keeper_client import KeeperClient
from kbwire.keeper.messages import GetStatus

# `await CONDITION...` polls on the machine itself, which costs far less than polling over SSH.
PRELUDE = r"""
set -eu
await() { for _ in $(seq 600); do "$@" && return; sleep 0.2; done; echo "never: $*" >&2; return 1; }
gone() { for path; do if [ -e "$path" ] || [ -L "$path" ]; then return 1; fi; done; }
"""


def bash(shell, script, *arguments, input=b""):
    command = ["bash", "-c", PRELUDE + script, "keeper-test", *map(str, arguments)]
    return shell.run(command, input=input, timeout=600).stdout.decode(errors="replace")


class Stage:
    """Each script starts in `folder`, which belongs to the tests alone."""

    def __init__(self, fleet, stack):
        workspaces = fleet.config.workspaces
        shared = [name for name, workspace in workspaces.items() if len(workspace.agents) > 1]
        assert shared and len(workspaces) > 1, "these tests need two workspaces, one of them with two agents"
        self.name = shared[0]
        self.other = next(name for name in workspaces if name != self.name)
        self.a, self.b = list(workspaces[self.name].agents)[:2]
        self.guests = {
            agent: stack.enter_context(fleet.guest(f"{self.name}/{agent}")) for agent in (self.a, self.b)
        }
        self.host = fleet.host_of(self.name)
        self.other_host = fleet.host_of(self.other)
        self.vaults = Vaults(lambda _workspace: self.host, lambda: fleet.config.name)
        self.tasks = fleet.tasks
        self.vault = f"/data/vaults/{self.name}"
        self.folder = f"keeper-test-{secrets.token_hex(3)}"

    def on(self, agent, script, *arguments):
        start = f"KB={GUEST_VAULT}; mkdir -p $KB/{self.folder}; cd $KB/{self.folder}\n"
        return bash(self.guests[agent].shell, start + script, *arguments)

    def on_host(self, script, *arguments):
        return bash(
            self.host, f"KB={self.vault}; cd $KB/{self.folder} 2>/dev/null || true\n{script}", *arguments
        )

    def quarantined(self):
        prefix = self.folder + "/"
        items = self.vaults.quarantine(self.name)
        return {item.path.removeprefix(prefix): item for item in items if item.path.startswith(prefix)}

    def status(self):
        return KeeperClient(self.host, self.name).call(GetStatus())

    def keeper_pid(self):
        return int(self.on_host('systemctl show --property MainPID --value "kb-keeper@$1"', self.name))


@contextmanager
def staged(fleet):
    with ExitStack() as stack:
        stage = Stage(fleet, stack)
        stack.callback(stage.on_host, f"rm -rf -- $KB/{stage.folder} $KB/{stage.folder}.md")
        yield stage


@contextmanager
def scratch_workspace(host, **changes):
    """A keeper with an empty vault and no VM, as on a bare host. Yields its name."""
    name, number = f"scratch-{secrets.token_hex(3)}", 900_000 + secrets.randbelow(90_000)
    places = {"vault": f"/data/vaults/{name}", "state": f"/var/lib/kbfleet/keeper/{name}"}
    sizes = dict.fromkeys(("vault_size", "history_size", "quarantine_size"), 2**28)
    data = {"version": 1, "fleet": "scratch", "workspace": name, "uid": number, "gid": number, "agents": []}
    make = """
        cat > "/etc/kbfleet/workspaces/$1.json"
        mkdir "$2"; mount -t tmpfs -o size=256m,noexec scratch "$2"
        kb keeper setup "$1"
    """
    remove = """
        kb keeper teardown "$1"
        umount "$2"; rmdir "$2"; rm -rf "$3" "/etc/kbfleet/workspaces/$1.json"
    """
    try:
        bash(host, make, name, places["vault"], input=json.dumps(data | places | sizes | changes).encode())
        yield name
    finally:
        bash(host, remove, name, *places.values())
