"""The privileges and built-in roles of each version."""

_GROUPS = {
    "Datastore": "Allocate AllocateSpace AllocateTemplate Audit",
    "Group": "Allocate",
    "Mapping": "Audit Modify Use",
    "Permissions": "Modify",
    "Pool": "Allocate Audit",
    "Realm": "Allocate AllocateUser",
    "SDN": "Allocate Audit Use",
    "Sys": "AccessNetwork Audit Console Incoming Modify PowerMgmt Syslog",
    "User": "Modify",
    "VM": "Allocate Audit Backup Clone Console Migrate PowerMgmt Snapshot Snapshot.Rollback",
    "VM.Config": "CDROM CPU Cloudinit Disk HWType Memory Network Options",
}
_ONLY_ON = {
    "8": {"VM.Monitor"},
    "9": {"VM.Replicate"}
    | {
        f"VM.GuestAgent.{name}"
        for name in ("Audit", "FileRead", "FileSystemMgmt", "FileWrite", "Unrestricted")
    },
}

CONFIG_PRIVILEGES = tuple(
    f"VM.Config.{name}"
    for name in ("Disk", "CDROM", "CPU", "Memory", "Network", "HWType", "Options", "Cloudinit")
)


def builtin_roles(version: str) -> dict[str, set[str]]:
    everything = {f"{group}.{name}" for group, names in _GROUPS.items() for name in names.split()}
    everything |= _ONLY_ON[version]

    def starting(prefix: str) -> set[str]:
        return {privilege for privilege in everything if privilege.startswith(prefix)}

    return {
        "Administrator": everything,
        "NoAccess": set(),
        "PVEAuditor": {privilege for privilege in everything if privilege.endswith(".Audit")},
        "PVEDatastoreAdmin": starting("Datastore."),
        "PVEDatastoreUser": {"Datastore.AllocateSpace", "Datastore.Audit"},
        "PVEPoolAdmin": starting("Pool."),
        "PVEPoolUser": {"Pool.Audit"},
        "PVESDNAdmin": starting("SDN."),
        "PVESDNUser": {"SDN.Audit", "SDN.Use"},
        "PVESysAdmin": {"Sys.Audit", "Sys.Console", "Sys.Syslog"},
        "PVETemplateUser": {"VM.Audit", "VM.Clone"},
        "PVEVMAdmin": starting("VM."),
    }
