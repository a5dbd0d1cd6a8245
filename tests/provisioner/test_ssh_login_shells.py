"""Commands work whatever the account's shell is, and whatever its start-up files print."""

import io
import json
import shlex
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbfleet.ansible.inventory import build_inventory
from kbfleet.ansible.playbook import ansible_environment
from kbfleet.errors import CommandError, SshError
from kbfleet.machines.node import NodeMachine
from kbfleet.machines.scripts import python_script, script
from kbfleet.machines.ssh.connection import SshConnection
from kbfleet.machines.ssh.login_shell import OutputFilter, command_line
from kbfleet.machines.ssh.targets import node_target
from kbfleet.util.clock import Clock
from kbfleet.vaults.sync import remote
from tests.support.fleet_text import fleet_text, load
from tests.support.sshd import USER

START_UP = {"bash": ".bashrc", "tcsh": ".tcshrc", "zsh": ".zshenv", "fish": ".config/fish/config.fish"}
NOISE = "echo '[Welcome]'; echo '{ to pve }'; /usr/bin/printf 'no line end \\377'\n"
AWKWARD = ["", "a\nb\n", "it's !! \\n \\\\ \\' \\c", '"$HOME" `id` $(id) %s {a,b} ~ *', "é\t日本\r", "\\0101"]


def fleet():
    return load(fleet_text(nodes="{pve: {ssh_host: pve}}"))


def use_shell(site, shell, start_up):
    site.node.shell = shell
    (file := site.node.folder / START_UP.get(shell, ".profile")).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(start_up)
    # With this folder there, fish starts no indexing of the manual pages.
    (site.node.folder / ".local/share/fish/generated_completions").mkdir(parents=True)


def connect(site):
    return site.enter_context(closing(SshConnection(node_target(fleet(), "pve"), patience=4)))


@pytest.mark.parametrize("shell", START_UP)
def test_commands_streams_and_dialogues_get_only_their_own_output(site, shell):
    use_shell(site, shell, NOISE + ("trap 'echo Bye' EXIT\n" if shell == "bash" else ""))
    node, data, sink = connect(site), bytes(range(256)) * 1000, io.BytesIO()
    assert b"Welcome" in subprocess.check_output(["ssh", "-F", site.home / ".ssh/config", "pve", "true"])
    assert node.run(["printf", "%s|", *AWKWARD]).stdout.decode() == "|".join(AWKWARD) + "|"
    assert node.run(script("read", site.key)).stdout == site.key.read_bytes()
    assert node.run(["sh", "-c", "exit 7"], check=False).status == 7
    node.stream(["cat"], io.BytesIO(data), sink)
    assert sink.getvalue() == data
    with closing(node.start(python_script("locks", str(site.home / "lock"), "me"))) as locks:
        locks.send_line('["state"]')
        assert locks.read_line(60) == "held"
    with pytest.raises(CommandError, match="status 127"):
        node.run(["no-such-program"])


@pytest.mark.parametrize("start_up", ["echo Log in as admin; exit 0", "echo Log in as admin; exec sh"])
def test_a_shell_that_runs_nothing_does_not_pass_for_a_node_with_no_state(site, start_up):
    use_shell(site, "bash", start_up)
    with pytest.raises(SshError, match=r"login shell .* does not run commands.*Log in as admin"):
        NodeMachine(connect(site), "test", Clock()).state_files.look()


@pytest.mark.parametrize(("shell", "strategy"), [("bash", "linear"), ("tcsh", None), ("tcsh", "linear")])
@pytest.mark.slow
def test_ansible_runs_modules_and_copies_files(site, shell, strategy):
    use_shell(site, shell, NOISE)
    inventory = build_inventory(fleet(), ["pve"], {}).for_file()
    (hosts := site.home / "hosts.json").write_text(json.dumps(inventory, default=str))
    copy = json.dumps({"src": str(site.key), "dest": str(site.home / "copy")})
    environment = ansible_environment(4) | {
        "ANSIBLE_SSH_ARGS": "-o ControlMaster=auto -o ControlPersist=2",
        "ANSIBLE_SSH_CONTROL_PATH_DIR": str(site.home),
        "ANSIBLE_REMOTE_TMP": str(site.node.folder / "tmp"),
        **({"ANSIBLE_STRATEGY": strategy} if strategy else {}),
    }
    command = [sys.executable, "-m", "ansible", "adhoc", "all", "-i", hosts, "-m", "copy", "-a", copy]
    options = {"env": environment, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run([*command, "-e", '{"ansible_become": false}'], **options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (site.home / "copy").read_bytes() == site.key.read_bytes()


@pytest.mark.parametrize("shell", [["sh"], ["tcsh", "-f"], ["zsh", "-f"], ["fish", "--no-config"]], ids=min)
@given(st.lists(st.text(st.sampled_from("'\"\\!\n%$0c ") | st.characters(codec="utf-8", min_codepoint=1))))
def test_any_text_arrives_as_it_was(shell, words):
    output = subprocess.check_output([*shell, "-c", command_line(["printf", r"%s\0", "first", *words])])
    assert OutputFilter()(output).decode().split("\0") == ["first", *words, ""]


@given(st.binary(max_size=3000), st.integers(1, 40))
def test_the_output_is_found_however_it_is_cut(noise, size):
    own = subprocess.check_output(["sh", "-c", command_line(["sh", "-c", command_line(["echo", "in"])])])
    sent, passed = noise + own, OutputFilter()
    pieces = [passed(sent[start : start + size]) for start in range(0, len(sent), size)]
    assert b"".join(pieces) == own.partition(b"\n")[2]


def test_a_sync_ignores_what_is_set_up_for_terminal_sessions(site, monkeypatch):
    """The node's side is a stand-in for the relay, which answers with what it was asked."""
    site.configure("RemoteCommand tmux\nRequestTTY force\nPermitLocalCommand yes\nLocalCommand echo Hello")
    site.node.shell = "echo"
    monkeypatch.setattr(remote, "people_account", lambda workspace: USER)
    ssh = remote.Remote(remote.Address("lab", "pve"), site.home).git.environment["GIT_SSH_COMMAND"]
    command = [*shlex.split(ssh), "-F", site.home / ".ssh/config", "pve", "heads"]
    assert subprocess.check_output(command, stdin=subprocess.DEVNULL) == b"-c heads\n"
