"""Runs Molecule and testinfra on a Proxmox of your own, in a scratch pool that is removed afterwards.

The fleet file gives the endpoint, nodes, keys, storage and image; its workspaces are not touched. The token
must be able to create a pool and hold the rights of `kbfleet token` on it, as an Administrator's does.
"""

import argparse
import getpass
import json
import os
import secrets
import sys
import tempfile
from pathlib import Path

from kbfleet import Fleet, KbfleetError
from kbfleet.cli.changing import consents_in
from kbfleet.cli.output import console, live_progress
from kbfleet.engine.connections import Connector
from kbfleet.engine.revisions import FleetFile
from kbfleet.proxmox.token import TOKEN_VARIABLE, read_token
from tests.runners.molecule import ROOT, report_path, run_scenario

REPORT = ROOT / "build" / "proxmox-report.txt"


def scratch_fleet(config, name, subnet):
    """The same Proxmox, with a name, a network and two small workspaces of its own, on one node."""
    kept = config.model_dump(
        mode="json", include={"proxmox", "ssh", "storage", "image", "limits"}, exclude_none=True
    )
    node = next(iter(config.nodes))
    reach = config.nodes[node].model_dump(exclude={"roles", "vars"}, exclude_none=True)
    reach["address"] = config.ssh_address(node)
    kept["proxmox"].pop("pool", None)
    teams = {f"{name}-a": ["alice", "bob"], f"{name}-b": ["carol"]}
    return kept | {
        "name": name,
        "nodes": {node: reach},
        "network": {"subnet": subnet, "nameservers": list(map(str, config.network.nameservers))},
        "defaults": {"cores": 1, "memory": "1G", "disk": "4G", "cpu": config.defaults.cpu},
        "workspaces": {team: {"vault_size": "256M", "agents": agents} for team, agents in teams.items()},
    }


def redact(text, config, token):
    hidden = {token.secret: "SECRET", token.user: "USER", config.proxmox.url.partition("//")[2]: "PROXMOX"}
    hidden |= {config.ssh_address(node): "NODE" for node in config.nodes}
    hidden |= {str(Path.home()): "~", f"{getpass.getuser()}@": "OPERATOR@"}
    for private, stand_in in hidden.items():
        text = text.replace(private, stand_in)
    return text


def try_fleet(file, allow, log):
    with Fleet.open(file) as fleet, live_progress(console, with_plan=True) as fleet.progress:
        try:
            for outcome in fleet.apply(allow=allow).outcomes:
                print(f"{outcome.subject}: {outcome.seconds:.0f} s", file=log, flush=True)
            console.print("Running Molecule and testinfra. This takes some minutes.")
            return run_scenario("default", file, token=os.environ.get(TOKEN_VARIABLE), output=log)
        except KbfleetError as error:
            console.print(str(error))
            print(error, file=log, flush=True)
            return False
        finally:
            fleet.destroy(delete_vaults=fleet.config.workspaces, remove_network="sdn" in allow, allow=allow)


def main():
    parser = argparse.ArgumentParser("scripts/test --proxmox", description=__doc__)
    parser.add_argument("file", type=Path, help="a fleet file for that Proxmox")
    parser.add_argument("--subnet", default="10.78.0.0/24", help="a free private network (%(default)s)")
    parser.add_argument("--allow", action="append", help="as for `kbfleet apply`: sdn, and maybe firewall")
    options = parser.parse_args()
    config, name = FleetFile.read(options.file).config, f"kbtest{secrets.token_hex(2)}"
    token, allow = read_token(config.proxmox.token_file), consents_in(options.allow)
    REPORT.parent.mkdir(exist_ok=True)
    with Connector().connect(config) as session, tempfile.TemporaryFile("a+") as log:
        file = REPORT.with_name(f"{name}.yml")  # stays if the clean-up fails, for `kbfleet destroy`
        file.write_text(json.dumps(scratch_fleet(config, name, options.subnet), indent=1))
        print(f"Proxmox VE {session.api.get('/version')['version']}", file=log, flush=True)
        session.api.post("/pools", poolid=name, comment="kbfleet's test suite")
        try:
            passed = try_fleet(file, allow, log)
        finally:
            log.seek(0)
            REPORT.write_text(redact(log.read(), config, token))
            report_path("default").unlink(missing_ok=True)  # not redacted
        session.api.delete("/pools", poolid=name)
        file.unlink()
    print(f"{'Passed' if passed else 'FAILED'}. The scratch pool is gone, and the report is in {REPORT}.")
    sys.exit(not passed)


if __name__ == "__main__":
    try:
        main()
    except KbfleetError as refusal:
        sys.exit(str(refusal))
