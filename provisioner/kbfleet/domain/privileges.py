"""The least that the API token needs, and the `pveum` commands that grant it."""

from collections.abc import Mapping
from dataclasses import dataclass

_VM_PRIVILEGES = (
    "Pool.Audit",
    "VM.Allocate",
    "VM.Audit",
    "VM.Clone",
    "VM.PowerMgmt",
    *(f"VM.Config.{part}" for part in ("CDROM", "CPU", "Cloudinit", "Disk", "HWType")),
    *(f"VM.Config.{part}" for part in ("Memory", "Network", "Options")),
)


@dataclass(frozen=True)
class Grant:
    role: str
    path: str
    privileges: tuple[str, ...]
    propagate: bool = True


# Proxmox 8 does not let `local` take disk images until told to; 9 does.
EDIT_STORAGE = Grant("storage-setup", "/storage", ("Datastore.Allocate",), propagate=False)
# Needed only to turn the datacenter firewall on.
ENABLE_FIREWALL = Grant("firewall", "/", ("Sys.Modify",), propagate=False)


def move_vms(pool: str) -> Grant:
    """Return the grant that is needed only to move a workspace on shared storage."""
    return Grant("moves", f"/pool/{pool}", ("VM.Migrate",))


def standing_grants(version: int, pool: str, storage: str, image_storage: str) -> list[Grant]:
    """List the grants that every apply relies on. `version` is Proxmox's major version."""
    guest_agent = ("VM.Monitor",) if version < 9 else ("VM.GuestAgent.FileRead", "VM.GuestAgent.FileWrite")
    on_storage = ("Datastore.AllocateSpace", "Datastore.AllocateTemplate", "Datastore.Audit")
    return [
        Grant("vms", f"/pool/{pool}", _VM_PRIVILEGES + guest_agent),
        *(Grant("storage", f"/storage/{name}", on_storage) for name in sorted({storage, image_storage})),
        Grant("network", "/sdn", ("SDN.Allocate", "SDN.Audit", "SDN.Use")),
        Grant("nodes", "/nodes", ("Sys.AccessNetwork", "Sys.Audit", "Sys.Modify")),
        Grant("cluster", "/", ("Sys.Audit",), propagate=False),
    ]


def pveum_commands(
    version: int | str, pool: str, storage: str, image_storage: str, *, nodes: int = 1
) -> list[list[str]]:
    """List the commands for root on a node. The last prints the token. `version` is 8, "8.4" or 9."""
    major = _major(version)
    # A user's name has no slash, and at most 64 characters.
    prefix = f"kbfleet-{pool.replace('/', '--')}"[:60]
    user, levels = f"{prefix}@pve", pool.split("/")
    grants = [*standing_grants(major, pool, storage, image_storage), ENABLE_FIREWALL]
    if nodes > 1:
        grants.append(move_vms(pool))
    if major < 9:
        grants.append(EDIT_STORAGE)
    roles = {f"{prefix}-{grant.role}": grant.privileges for grant in grants}
    return [
        *(["pveum", "pool", "add", "/".join(levels[: depth + 1])] for depth in range(len(levels))),
        ["pveum", "user", "add", user],
        *(["pveum", "role", "add", role, "--privs", ",".join(held)] for role, held in roles.items()),
        *(
            ["pveum", "acl", "modify", grant.path, "--users", user]
            + ["--roles", f"{prefix}-{grant.role}"]
            + ([] if grant.propagate else ["--propagate", "0"])
            for grant in grants
        ),
        # The user exists for this token alone, so the token may hold all that the user does.
        ["pveum", "user", "token", "add", user, "apply", "--privsep", "0"],
    ]


def pool_name_problem(version: int | str, pool: str) -> str:
    """Say why this version of Proxmox would refuse to make the pool, if it would."""
    if _major(version) < 9 or not pool[0].isdigit():
        return ""
    return (
        f"Proxmox VE 9 refuses to make the pool {pool}, whose name starts with a digit. "
        "Set `proxmox.pool` to a name that starts with a letter, then run `kbfleet token`."
    )


def _major(version: int | str) -> int:
    return int(str(version).partition(".")[0])


def missing_privileges(permissions: Mapping[str, Mapping[str, int]], grant: Grant) -> list[str]:
    """List what `grant` holds and the answer of /access/permissions does not."""
    path = grant.path
    while path not in permissions and path != "/":
        path = path.rpartition("/")[0] or "/"
    held = {name for name, spreads in permissions.get(path, {}).items() if spreads or path == grant.path}
    return [name for name in grant.privileges if name not in held]
