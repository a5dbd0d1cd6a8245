"""The scripts behind services and programs, run for real below a temporary root."""

import json
import stat

from kbfleet.domain.guest_settings import GuestSettings
from kbfleet.domain.paths import services_path
from kbfleet.machines.guest import Guest
from kbfleet.machines.node import NodeMachine
from kbfleet.machines.scripts import python_script
from kbfleet.util.clock import Clock
from kbwire.programs import ProgramSettings

KEY = "user:not-a-real-key-0123=="


def answer(machine, script, *arguments):
    return json.loads(machine.run(python_script(script, *arguments)).stdout)


def test_a_vms_settings_come_and_go_and_leave_other_variables_alone(machine):
    machine.put({"etc/environment": "EDITOR=vi\n"})
    guest, program = (
        Guest(machine),
        ProgramSettings(command="echo '$(x)' \"é\" \\n", instructions="'é\n" * 30_000),
    )
    for _ in range(2):
        guest.write_settings(GuestSettings({"A": "1", "http_proxy": "http://n:1"}, program, sudo=True))
    lines = machine.read("etc/environment").splitlines()
    assert [line for line in lines if "=" in line] == ["EDITOR=vi", "A=1", "http_proxy=http://n:1"]
    assert (
        machine.run(["sh", "-c", ". etc/profile.d/kbfleet.sh; printenv A http_proxy"]).stdout
        == b"1\nhttp://n:1\n"
    )
    assert ProgramSettings.from_dict(json.loads(machine.read("etc/kbvault/program.json"))) == program
    assert machine.read("etc/sudoers.d/kbfleet-agent") == "agent ALL=(ALL:ALL) NOPASSWD: ALL\n"
    guest.write_settings(GuestSettings({}, None, sudo=False))
    assert [path.name for path in (machine.root / "etc").rglob("*") if path.is_file()] == ["environment"]
    assert machine.read("etc/environment") == "EDITOR=vi\n"


def test_a_key_is_private_and_is_found_on_a_vm_by_its_digest(machine):
    NodeMachine(machine, "studio", Clock()).set_key("forge", KEY)
    file = machine.root / "etc/kbfleet/services/studio/keys/forge"
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (KEY, 0o640)
    ((digest, length),) = answer(machine, "key_digests", services_path("studio")).items()
    file.unlink()
    asked = json.dumps(
        {"vault": "/home/agent/kb", "lengths": [length], "prefixes": [digest[:3]], "services": []}
    )
    assert answer(machine, "service_probes", asked)["possible_keys"] == {}
    machine.put({"proc/7/environ": f"A=1\0URL=https://{KEY}@host\0"})
    assert answer(machine, "service_probes", asked)["possible_keys"] == {
        digest: f"{machine.root}/proc/7/environ"
    }


def test_usage_joins_the_gateways_counts_and_the_proxys_refusals(machine):
    use = {"agent": "a/bob", "tokens": 5, "requests": 1, "refusals": {"budget": 2}}
    priced = use | {"models": {"m": {"input": 4, "output": 1}}}  # 0.1.0 kept only the total
    ledger = json.dumps({"version": 1, "agents": {"70001": use, "70002": priced, "70003": priced}})
    journal = ["TCP_DENIED a/bob x.org"] * 2 + [
        "TCP_MISS a/bob y.org",
        "TCP_DENIED - z.org",
        "Starting Squid",
    ]
    lines = "".join(f"echo '1798243200.5 pve squid[1]: {line}'\n" for line in journal)
    days = {f"var/lib/kb-gateway/studio/kb-a-1/2026-12-{day}.json": ledger for day in (24, 26)}
    machine.put({"answers/journalctl": lines, **days})
    assert answer(machine, "service_usage", "studio", "2026-12-25") == [
        use
        | {"day": "2026-12-26", "tokens": 15, "requests": 3, "models": {"m": {"input": 8, "output": 2}}}
        | {"refusals": {"budget": 6}, "refused_domains": {"x.org": 2}}
    ]
