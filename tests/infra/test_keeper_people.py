"""People's keys and backups, on a scratch workspace that stands for a bare host."""

import hashlib
import subprocess
import tarfile
from types import SimpleNamespace

import pytest

from kbfleet.machines.ssh.targets import node_target
from kbfleet.vaults.sync import Address, LocalFolder, Remote, sync
from kbwire.keeper.workspace import people_account
from tests.support.keeper_lab import bash, scratch_workspace, staged

pytestmark = pytest.mark.disruptive


@pytest.fixture(scope="module")
def stage(fleet):
    with staged(fleet) as stage:
        yield stage


@pytest.fixture(scope="module")
def bare(fleet, stage, tmp_path_factory):
    """The scratch workspace, loaded from a backup of the real one."""
    folder = tmp_path_factory.mktemp("laptop")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    people = [{"name": "alice", "key": (folder / "key.pub").read_text()}]
    stage.on(stage.a, r"printf '\xef\xbb\xbfété\r\n' > 'leçon.md'")
    backup = stage.vaults.backup(stage.name, folder / "backup.tar")
    restic = stage.on_host(
        """
        command -v restic >/dev/null || apt-get install -qy --no-install-recommends restic >/dev/null
        folder=$(mktemp -d -p /root)
        head -c 16 /dev/urandom | base64 > "$folder/password"; printf %s "$folder"
        """
    )
    schedule = {"repository": f"{restic}/repository", "password_file": f"{restic}/password"}
    try:
        with scratch_workspace(stage.host, people=people, backup=schedule) as name:
            stage.vaults.restore_backup(name, backup.file)
            node = node_target(fleet.config, fleet.state().node_of(stage.name))
            address = Address(name, node.address, node.port, str(folder / "key"), node.host_keys[0])
            yield SimpleNamespace(name=name, folder=folder, backup=backup, address=address, restic=restic)
    finally:
        stage.on_host('rm -rf "$1"', restic)


def test_a_backup_comes_back_byte_for_byte(stage, bare):
    with tarfile.open(bare.backup.file) as tar:
        notes = {m.name[6:]: tar.extractfile(m).read() for m in tar if m.name.startswith("notes/")}
    assert notes[f"{stage.folder}/leçon.md"] == "\ufeffété\r\n".encode()
    listing = bash(
        stage.host,
        """cd "/data/vaults/$1"; find * -name _workspace -prune -o -type f -exec sha256sum -z {} +""",
        bare.name,
    )
    restored = {line[66:]: line[:64] for line in listing.split("\0")[:-1]}
    assert restored == {path: hashlib.sha256(content).hexdigest() for path, content in notes.items()}
    assert stage.vaults.log(bare.name, limit=1)[0].id == bare.backup.head


def test_a_person_syncs_both_ways(stage, bare):
    notes = bare.folder / "notes"
    with LocalFolder(notes) as local:
        (notes / "mine.md").write_text("from a person")
        assert sync(local, Remote(bare.address, local.state)).sent == ["mine.md"]
    assert (notes / stage.folder / "leçon.md").read_bytes() == "\ufeffété\r\n".encode()
    assert bash(stage.host, 'cat "/data/vaults/$1/mine.md"', bare.name) == "from a person"


def test_a_persons_key_reaches_that_vault_and_nothing_else(stage, bare):
    address = bare.address
    (bare.folder / "known_hosts").write_text(f"node {address.host_key}\n")
    options = [
        "BatchMode=yes",
        "IdentitiesOnly=yes",
        "HostKeyAlias=node",
        f"UserKnownHostsFile={bare.folder}/known_hosts",
    ]
    ssh = [
        "ssh",
        "-F",
        "none",
        "-i",
        address.identity,
        "-p",
        str(address.port),
        *(f"-o{option}" for option in options),
    ]
    own = f"{people_account(bare.name)}@{address.host}"

    def attempt(*arguments):
        done = subprocess.run([*ssh, *arguments], input="", capture_output=True, text=True, timeout=120)
        return done.stdout + done.stderr

    assert "only syncs" in attempt(own, "id")
    sftp_greeting = b"\0\0\0\5\1\0\0\0\3"
    sftp = subprocess.run([*ssh, "-s", own, "sftp"], input=sftp_greeting, capture_output=True, timeout=120)
    assert (sftp.returncode, sftp.stdout) == (2, b"")
    assert "administratively prohibited" in attempt("-W", "localhost:22", own)
    for account in ("root", people_account(stage.name)):
        assert "Permission denied" in attempt(f"{account}@{address.host}", "heads")
    # Whichever repository is named, the key's own answers.
    offered = attempt(own, f"git-upload-pack '/var/lib/kbfleet/keeper/{stage.name}/history.git'")
    assert f"{stage.vaults.log(bare.name, limit=1)[0].id} refs/heads/main" in offered


def test_the_scheduled_backup_reaches_restic(stage, bare):
    members = bash(
        stage.host,
        """
        systemctl is-active --quiet "kb-backup@$1.timer"
        systemctl start "kb-backup@$1.service"
        export RESTIC_REPOSITORY=$2/repository RESTIC_PASSWORD_FILE=$2/password
        restic --no-cache dump --tag "kbfleet/scratch/$1" latest "/$1.tar" | tar -t
        """,
        bare.name,
        bare.restic,
    )
    assert {"history.bundle", "manifest.json"} < set(members.splitlines())
