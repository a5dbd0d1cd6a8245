"""`kb keeper setup` and `teardown`: what root does on the node for one workspace."""

import grp
import json
import os
import pwd
import shlex
import shutil
import subprocess
from pathlib import Path

from kbnode.keeper.filesystem.prepare import prepare_vault
from kbnode.keeper.root import backup_sets
from kbnode.keeper.root.storages import file_storages, fit_for_backups
from kbnode.keeper.workspace import Workspace
from kbvault.errors import OperationFailed
from kbvault.store import state_files
from kbvault.store.files import VaultDir
from kbwire.errors import Refused
from kbwire.keeper.workspace import WORKSPACES, people_account

UNITS = Path("/etc/systemd/system")
TIMER_STAMPS = Path("/var/lib/systemd/timers")  # when each timer last ran, in a file named after it
# For each workspace: the sandbox's empty root, and the home that holds people's keys.
HOST_FOLDERS = Path("/var/lib/kb-keeper")
KB = "/usr/local/bin/kb"


def authorized_keys(workspace: Workspace) -> str:
    lines = []
    for person in workspace.people:
        command = shlex.join([KB, "keeper", "gate", workspace.name, person.name]).replace('"', '\\"')
        lines.append(f'restrict,command="{command}" {person.key}\n')
    return "".join(lines)


def setup(name: str) -> None:
    workspace = Workspace.load(WORKSPACES / f"{name}.json")
    if not workspace.vault.is_mount():
        raise OperationFailed(
            f"Nothing is mounted at {workspace.vault}.", "`kbfleet apply` mounts the vault."
        )
    os.umask(0o022)
    group, user = _group(workspace), _keeper_account(workspace)
    with VaultDir(workspace.vault) as vault:
        prepare_vault(workspace, vault, pin=True)
    _prepare_state(workspace)
    _prepare_sandbox_root(HOST_FOLDERS / name / "root")
    _open_to_people(workspace)

    service, timer = _units(name)
    changed = _set_file(UNITS / f"{service}.d/identity.conf", f"[Service]\nUser={user}\nGroup={group}\n")
    schedule = workspace.backup_calendar and f"[Timer]\nOnCalendar={_checked_schedule(workspace)}\n"
    if not schedule and (UNITS / f"{timer}.d").exists():
        _run("systemctl", "disable", "--now", "--no-reload", timer)
        shutil.rmtree(UNITS / f"{timer}.d")
    rescheduled = bool(schedule) and _set_file(UNITS / f"{timer}.d/schedule.conf", schedule)
    units = [service, timer] if schedule else [service]
    if changed or rescheduled or not (UNITS / "multi-user.target.wants" / service).is_symlink():
        _run("systemctl", "enable", "--quiet", *units)  # which also reloads systemd
    applied = HOST_FOLDERS / name / "applied.json"
    wanted = (WORKSPACES / f"{name}.json").read_text(encoding="utf-8")
    before = applied.read_text(encoding="utf-8") if applied.exists() else "{}"
    applied.unlink(missing_ok=True)  # after a failure below, no description counts as applied
    _run("systemctl", "start" if before == wanted and not changed else "restart", *units)
    backup_sets.RECORDS.mkdir(mode=0o700, exist_ok=True)  # from now on, an erasure looks for backups
    if json.loads(before).get("storage_backup") != json.loads(wanted).get("storage_backup"):
        _begin_backups(workspace)
    _set_file(applied, wanted, mode=0o600)


def _begin_backups(workspace: Workspace) -> None:
    """Make the first at once, so that `kbfleet status` need not wait a day to tell whether they work."""
    if schedule := workspace.storage_backup:
        _run("systemctl", "restart", "--no-block", _backup_service(workspace.name))
        if schedule.storage:
            fit_for_backups(file_storages(), schedule.storage)


def teardown(name: str) -> None:
    _close_to_people(name)
    installed = [unit for unit in _units(name) if (UNITS / f"{unit}.d").exists()]
    if installed:
        _run("systemctl", "disable", "--quiet", "--now", "--no-reload", *installed)
        # A backup under way must not outlive the vault, nor its failure the name.
        _run("systemctl", "stop", _backup_service(name))
        _run("systemctl", "reset-failed", _backup_service(name), check=False)
        for unit in installed:
            shutil.rmtree(UNITS / f"{unit}.d")
        _run("systemctl", "daemon-reload")
    (TIMER_STAMPS / f"stamp-{_units(name)[1]}").unlink(missing_ok=True)
    for account in pwd.getpwall():
        if account.pw_gecos == _keeper_comment(name):
            _run("userdel", "--force", account.pw_name)
            _run("groupdel", f"kb-vault-{account.pw_gid}", check=False)
    shutil.rmtree(HOST_FOLDERS / name, ignore_errors=True)


def _units(name: str) -> tuple[str, str]:
    return f"kb-keeper@{name}.service", f"kb-backup@{name}.timer"


def _backup_service(name: str) -> str:
    return f"kb-backup@{name}.service"


def _keeper_comment(name: str) -> str:
    return f"Keeper of the {name} vault"


def _group(workspace: Workspace) -> str:
    name = f"kb-vault-{workspace.gid}"
    try:
        found = grp.getgrgid(workspace.gid).gr_name
    except KeyError:
        _run("groupadd", "--gid", str(workspace.gid), name)
        return name
    if found != name:
        raise OperationFailed(
            f"The vault's group id {workspace.gid} belongs to {found}.", "Renumber that group."
        )
    return name


def _keeper_account(workspace: Workspace) -> str:
    name = f"kb-keeper-{workspace.uid}"
    try:
        found = pwd.getpwuid(workspace.uid).pw_name
    except KeyError:
        details = ["--uid", str(workspace.uid), "--home-dir", "/nonexistent", "--shell", "/usr/sbin/nologin"]
        _add_account(name, workspace.gid, _keeper_comment(workspace.name), details)
        return name
    if found != name:
        raise OperationFailed(
            f"The keeper's user id {workspace.uid} belongs to {found}.", "Renumber that user."
        )
    return name


def _add_account(name: str, gid: int, comment: str, details: list[str]) -> None:
    # "*" matches no password, and unlike "!" it does not make sshd refuse keys too.
    common = ["--system", "--no-create-home", "--no-log-init", "--password", "*", "--gid", str(gid)]
    _run("useradd", *common, "--comment", comment, *details, name)


def _prepare_state(workspace: Workspace) -> None:
    workspace.state.mkdir(parents=True, exist_ok=True)
    workspace.state.chmod(0o700)
    if workspace.state.stat().st_uid != workspace.uid:
        _run(
            "chown",
            "--recursive",
            "--no-dereference",
            f"{workspace.uid}:{workspace.gid}",
            str(workspace.state),
        )


def _prepare_sandbox_root(root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        if Path("/usr", name).exists() and not (root / name).is_symlink():
            (root / name).symlink_to(f"usr/{name}")


def _open_to_people(workspace: Workspace) -> None:
    if not workspace.people:
        _close_to_people(workspace.name)
        return
    name, home = people_account(workspace.name), HOST_FOLDERS / workspace.name / "home"
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        details = ["--home-dir", str(home), "--shell", "/bin/sh"]
        _add_account(name, workspace.gid, f"People of the {workspace.name} vault", details)
    else:
        if account.pw_dir != str(home):
            raise OperationFailed(
                f"The account {name} exists and is not ours.", "Rename it, or the workspace."
            )
    # Root owns the home, so neither the keeper nor a person can add a key.
    _set_file(home / ".ssh/authorized_keys", authorized_keys(workspace))


def _close_to_people(workspace: str) -> None:
    home = HOST_FOLDERS / workspace / "home"
    shutil.rmtree(home, ignore_errors=True)
    for account in pwd.getpwall():
        if account.pw_dir == str(home):
            _run("userdel", "--force", account.pw_name)


def _checked_schedule(workspace: Workspace) -> str:
    schedule = workspace.backup_calendar
    if not schedule.isprintable() or _run("systemd-analyze", "calendar", "--", schedule, check=False):
        raise Refused(
            f"The backup schedule {schedule!r} is not a systemd calendar.", "Try `daily` or `03:00`."
        )
    if workspace.backup and shutil.which("restic") is None:
        raise OperationFailed(
            "Scheduled backups need restic.", "Run the kb_keeper role with kb_keeper_restic."
        )
    return schedule


def _set_file(path: Path, text: str, mode: int = 0o644) -> bool:
    """True if it changed."""
    if path.exists() and path.read_bytes() == text.encode():
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    state_files.replace(path, text.encode(), durable=True, mode=mode)
    return True


def _run(*command: str, check: bool = True) -> int:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if check and done.returncode:
        raise OperationFailed(f"`{shlex.join(command)}` failed: {done.stderr.strip()}")
    return done.returncode
