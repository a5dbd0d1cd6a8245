"""The guests' firewall files in /etc/pve/firewall, which the API writes and root on the node may edit."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from kblab.api.model.cluster import Cluster
from kblab.api.model.files import MOUNT, File
from kblab.api.model.firewall import Entry, FirewallConfig
from kblab.api.model.vm import Vm

_RULE_FLAGS = {
    "iface": "-i",
    "source": "-source",
    "dest": "-dest",
    "proto": "-p",
    "dport": "-dport",
    "sport": "-sport",
    "log": "-log",
}


def file_text(config: FirewallConfig) -> str:
    sections = {
        "OPTIONS": [f"{name}: {value}" for name, value in config.options.items()],
        **{f"IPSET {name}": list(map(_member_line, members)) for name, members in config.ipsets.items()},
        "RULES": list(map(_rule_line, config.rules)),
    }
    return "".join(
        f"[{title}]\n\n" + "".join(f"{line}\n" for line in lines) + "\n"
        for title, lines in sections.items()
        if lines or title.startswith("IPSET")
    )


def take_edits(config: FirewallConfig, text: str) -> None:
    """Adopt a file that was edited by hand. Any option may be set; of the rest, lines may only go."""
    sections: dict[str, list[str]] = {}
    for title, body in re.findall(r"^\[(.+)\].*\n((?:[^\[\n].*\n?|\n)*)", text, re.MULTILINE):
        sections.setdefault(title.upper(), []).extend(line.strip() for line in body.splitlines())
    options = (re.fullmatch(r"(\w+):\s*(\S+)", line) for line in sections.get("OPTIONS", ()))
    config.options = {
        option[1].lower(): int(option[2]) if option[2].isdigit() else option[2]
        for option in options
        if option
    }
    config.rules = [rule for rule in config.rules if _rule_line(rule) in sections.get("RULES", ())]
    config.ipsets = {
        name: [member for member in members if _member_line(member) in sections[title]]
        for name, members in config.ipsets.items()
        if (title := f"IPSET {name.upper()}") in sections
    }


@contextmanager
def opened(cluster: Cluster, vm: Vm, *, writing: bool) -> Iterator[None]:
    """Read the VM's file before the block and, if `writing`, write it afterwards."""
    load(cluster, vm)
    yield
    if writing:
        save(cluster, vm)


def load(cluster: Cluster, vm: Vm) -> None:
    file = cluster.files.get(_path(vm))
    text = file.data.decode(errors="replace") if file and file.data else ""
    if text != vm.firewall_file:
        vm.firewall_file = text
        take_edits(vm.firewall, text)


def save(cluster: Cluster, vm: Vm) -> None:
    """Write the VM's file, whatever is there now."""
    vm.firewall_file = file_text(vm.firewall)
    cluster.files[_path(vm)] = File(vm.firewall_file.encode(), writer=vm.node)


def remove(cluster: Cluster, vm: Vm) -> None:
    cluster.files.pop(_path(vm), None)


def _path(vm: Vm) -> str:
    return f"{MOUNT}/firewall/{vm.vmid}.fw"


def _member_line(member: Entry) -> str:
    return f"{'!' if member.get('nomatch') else ''}{member['cidr']}{_comment(member)}"


def _rule_line(rule: Entry) -> str:
    flags = "".join(f" {flag} {rule[field]}" for field, flag in _RULE_FLAGS.items() if field in rule)
    return f"{'' if rule['enable'] else '|'}{rule['type'].upper()} {rule['action']}{flags}{_comment(rule)}"


def _comment(entry: Entry) -> str:
    return f" # {entry['comment']}".rstrip() if entry.get("comment") else ""
