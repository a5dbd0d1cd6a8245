"""Tasks, the gateway and the proxy on lab VMs. The program is `bash`, so a prompt is a script.

The upstream is the lab's scripted model. atelier keeps its gateway for the later tests.
"""

import json
import shlex
import subprocess
import sys

import pytest

from kbfleet.demo import lab
from kbfleet.errors import UsageError
from kblab.model.server import key_label
from kblab.vms import addresses
from tests.support.fleet_text import ROOT
from tests.support.live import declare, eventually

KEYS = [lab.new_model_key() for _ in range(3)]
DOMAINS = ["deb.lab.test", "www.lab.test", "nas.lab.test", "pve.lab.test", "*.cloud.lab.test"]
HOLD_TUNNELS = """
import select, socket, sys
tunnels = {socket.create_connection((sys.argv[1], 7781)): name for name in sys.argv[2:]}
for tunnel, name in tunnels.items():
    tunnel.sendall(f"CONNECT {name}:443 HTTP/1.1\\r\\n\\r\\n".encode())
    assert b" 200 " in tunnel.recv(1000)
input("open\\n")
print("closed:", *map(tunnels.get, select.select(tunnels, [], [], 5)[0]))
"""


def kbfleet(*arguments, input=""):
    command = [sys.executable, "-m", "kbfleet", *arguments]
    return subprocess.run(command, input=input, capture_output=True, text=True)


def ask_model(text="hello", service="anthropic"):
    """A shell command that prints the answer's headers and body."""
    body = shlex.quote(json.dumps({"messages": [{"role": "user", "content": text}]}))
    return f'curl -sSiN -H "x-api-key: mine" -d {body} "${{ANTHROPIC_BASE_URL%/*}}/{service}/v1/messages"'


def usage_of(fleet, machine):
    return [day for day in fleet.usage() if day.agent == machine.key]


@pytest.fixture(scope="module", autouse=True)
def declared(fleet):
    info = lab.status().info
    model = {"api": "anthropic", "url": info.model_url, "ca_file": info.model_ca_file}
    untrusted = {**model, "ca_file": info.ca_file}
    declare(
        fleet,
        {
            "services": {"anthropic": model, "private": model, "untrusted": untrusted},
            "workspaces.atelier.services": ["anthropic", "untrusted"],
            "workspaces.labo.services": ["private"],
            "workspaces.labo.egress": DOMAINS,
            "workspaces.labo.defaults": {"sudo": True},
        },
    )
    for service in ("anthropic", "private", "untrusted"):
        assert kbfleet("secret", "set", service, input=KEYS[0] + "\n").returncode == 0
    fleet.apply()
    assert fleet.plan().steps == ()
    yield
    declare(fleet, {"workspaces.labo.services": [], "workspaces.labo.egress": "internet"})
    declare(fleet, {"workspaces.labo.defaults": {"sudo": False}})
    fleet.apply()


def as_login(machine, script, **options):
    return machine.out(f"runuser --login agent --command {shlex.quote(script)}", **options)


def test_a_tasks_whole_life(fleet, alice, bob, word):
    alice.call("write_note", path=f"memories/{word}.md", content="Déjà vu.")
    before = sum(day.tokens for day in usage_of(fleet, bob))
    prompt = (
        f"# Résumer {word}\nkb read {word} >&2; echo Solution | kb write fixes/{word}.md >&2\n"
        f'{ask_model()} >&2; echo x >> {word}; echo "$(id -un) [[{word}]] fini"'
    )
    assert (
        kbfleet("task", "run", "atelier", "bob", "-", "--id", word, "--detach", input=prompt).stdout
        == f"{word}\n"
    )
    done = kbfleet("task", "wait", "atelier", word, "--json")
    task = json.loads(done.stdout)
    assert (done.returncode, task["outcome"], task["answer"]) == (0, "done", f"agent [[{word}]] fini\n")
    assert (task["read"], task["written"]) == ([f"memories/{word}.md"], [f"fixes/{word}.md"])
    assert task["tokens"] == sum(day.tokens for day in usage_of(fleet, bob)) - before > 42
    assert sum(kinds.output for day in usage_of(fleet, bob) for kinds in day.models.values()) >= 42
    assert "Cache write" in kbfleet("usage", "atelier").stdout
    assert "Déjà vu." in "".join(fleet.tasks.logs("atelier", word))
    history = alice.out("cat /home/agent/kb/_workspace/task-history.md")
    assert (f"[[fixes/{word}]]" in history, f"[[{word}]]" in history) == (True, False)
    assert fleet.tasks.run("atelier", "bob", prompt, task_id=word).outcome == "done"
    with pytest.raises(UsageError, match="exists, with another"):
        fleet.tasks.run("atelier", "bob", f"echo x >> {word}", task_id=word)
    assert bob.out(f"cat /home/agent/work/{word}") == "x"


def test_a_task_is_shown_while_it_runs_and_can_be_cancelled(fleet, alice, bob, word):
    running = fleet.tasks.run("atelier", "alice", f"# Patienter {word}\necho ready; sleep 999", detach=True)
    failed = kbfleet("task", "run", "atelier", "bob", "echo 'no luck'; exit 3")
    assert (failed.returncode, failed.stdout, ": failed, 0 tokens" in failed.stderr) == (1, "no luck\n", True)
    assert next(fleet.tasks.logs("atelier", running.id, follow=True)) == "ready\n"
    eventually(lambda: f"Patienter {word}" in bob.out("cat /home/agent/kb/_workspace/agents.md"))
    assert fleet.tasks.cancel("atelier", running.id).outcome == "cancelled"
    eventually(lambda: not alice.succeeds("pgrep -x sleep"))


def test_a_key_rotates_without_cutting_a_stream(fleet, alice):
    stream = alice.shell.start(["runuser", "--login", "agent", "--command", ask_model(">> slow 30")])
    eventually(lambda: stream.read_line(120).strip() == f"request-id: {key_label(KEYS[0])}", every=0)
    fleet.set_secret("anthropic", KEYS[1])
    assert key_label(KEYS[1]) in as_login(alice, ask_model())
    eventually(lambda: "message_stop" in stream.read_line(120), every=0)
    fleet.set_secret("anthropic", KEYS[2], workspace="atelier")
    assert key_label(KEYS[2]) in as_login(alice, ask_model())
    assert "gateway_certificate" in as_login(alice, ask_model(service="untrusted"))
    assert "gateway_service" in as_login(alice, ask_model(service="private"))


def test_a_spent_budget_outlasts_a_restart_and_spares_other_agents(fleet, node, alice, bob):
    spent = eventually(lambda: usage_of(fleet, alice))[0].tokens
    assert spent > usage_of(fleet, bob)[0].tokens
    declare(fleet, {"workspaces.atelier.budget": {"tokens_per_day": spent}})
    fleet.apply("atelier")
    node.run("systemctl restart kb-gateway@lab")
    refusal = as_login(alice, ask_model())
    assert (refusal.split()[1], "has spent its budget" in refusal) == ("402", True)
    assert as_login(bob, ask_model()).split()[1] == "200"
    eventually(lambda: usage_of(fleet, alice)[0].refusals.get("budget") == 1)
    declare(fleet, {"workspaces.atelier.budget": {"tokens_per_day": 1_000_000}})


def test_only_the_listed_domains_are_open_and_never_a_private_address(fleet, node, carol):
    def statuses(*urls):
        each = "curl -sk -m 60 -o /dev/null -w '%{http_code}/%{http_connect} ' "
        return as_login(carol, "; ".join(each + url for url in urls) + "; true").split()

    assert statuses("http://www.lab.test/", "https://www.lab.test/") == ["200/000", "501/200"]
    refused = ("cloud.lab.test", "nas.lab.test", "pve.lab.test", addresses.WEB, "www.lab.test:8080")
    assert statuses(*(f"http://{host}/" for host in refused)) == ["403/000"] * len(refused)
    assert statuses("https://model.lab.test/", "https://www.lab.test:22/") == ["000/403"] * 2
    assert not carol.guest.reaches(addresses.WEB, 80)
    assert not carol.succeeds("timeout 20 getent hosts www.lab.test")
    assert as_login(carol, "sudo apt-get install -qq jq >/dev/null 2>&1; jq -n 6*7", timeout=300) == "42"
    assert usage_of(fleet, carol)[0].refused_domains.keys() >= {"cloud.lab.test", "model.lab.test"}
    assert node.out("systemctl is-enabled squid; ss -Hltn 'sport = :3128'", check=False) == "masked"


def test_git_uses_the_proxy_unaided(carol):
    as_login(carol, "sudo apt-get install -qq git", timeout=400)
    ask = "git -c http.sslVerify=false ls-remote https://{}/x.git 2>&1 || true"
    assert "returned error: 501" in as_login(carol, ask.format("www.lab.test"))  # the host's own answer
    assert "CONNECT tunnel failed, response 403" in as_login(carol, ask.format("git.lab.test"))


def test_taking_a_domain_off_closes_its_tunnel_and_no_other(fleet, node, carol):
    holder = carol.shell.start(["python3", "-uc", HOLD_TUNNELS, node.address, "www.lab.test", "deb.lab.test"])
    assert holder.read_line(60) == "open"
    declare(fleet, {"workspaces.labo.egress": [name for name in DOMAINS if name != "deb.lab.test"]})
    fleet.apply("labo")
    holder.send_line("look")
    assert holder.read_line(60) == "closed: deb.lab.test"


def test_an_operators_own_squid_is_left_alone_and_is_closed_to_vms(node, carol):
    node.run("systemctl unmask squid && systemctl start squid")
    look = "systemctl show -p MainPID -p LoadState squid; cat /etc/squid/squid.conf /etc/squid/conf.d/*"
    before = node.out(look)
    try:
        playbook = ["ansible-playbook", "-i", "inventory", "ansible/site.yml", "--limit", "vault_hosts"]
        done = subprocess.run(playbook, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert (done.returncode, "Install the unit of the private instances" in done.stdout) == (0, True)
        assert node.out(look) == before
        assert node.succeeds(f"curl -s -x {node.address}:3128 http://www.lab.test/")
        assert not carol.guest.reaches(node.address, 3128)
        as_login(carol, "curl -sSf http://www.lab.test/")
    finally:
        node.run("systemctl kill --signal KILL squid; systemctl mask --now squid")


def test_root_on_a_vm_finds_no_key_and_verify_would_notice_one(fleet, node, alice, bob):
    search = (
        "grep -rlsF -f - /etc /home /root /run /tmp /var/lib/kbvault /var/lib/cloud /var/log --exclude-dir=kb"
    )
    assert alice.shell.run(search.split(), input="\n".join(KEYS).encode(), check=False).stdout == b""
    places = "/etc /run /tmp /var/lib/kbfleet/fleets /var/lib/kb-gateway /var/log"
    holders = node.shell.run(
        ["grep", "-rlsF", "-f", "-", *places.split()], input=KEYS[2].encode(), check=False
    )
    assert holders.stdout.split() == [b"/etc/kbfleet/services/lab/keys/anthropic@atelier"]
    assert node.out(f"stat -c '%U %G %a' {holders.stdout.decode()}") == "root kb-gateway 640"
    bob.shell.run(["tee", "/home/agent/.env"], input=f"KEY='{KEYS[1]}'\n".encode())
    broken = {verdict.name: verdict.breaches for verdict in fleet.verify() if not verdict.held}
    bob.run("rm /home/agent/.env")
    assert broken == {"no-service-keys": (f"{bob.key}: /home/agent/.env holds one",)}
