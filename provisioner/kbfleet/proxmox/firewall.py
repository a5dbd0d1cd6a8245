"""Reading a firewall, and bringing it to what is wanted without ever opening it wider on the way."""

from urllib.parse import quote

from kbfleet.errors import ProxmoxError
from kbfleet.model.firewall import IP_FILTER, GuestFirewall, Rule
from kbfleet.proxmox.client import Api

COMMENT = "kbfleet"


def read_rules(api: Api, owner: str) -> tuple[Rule, ...]:
    return tuple(Rule.read(listed) for listed in api.get(f"{owner}/firewall/rules"))


def read_firewall(api: Api, vm_path: str) -> GuestFirewall:
    options = {key: str(value) for key, value in api.get(f"{vm_path}/firewall/options").items()}
    try:
        entries = api.get(f"{vm_path}/firewall/ipset/{IP_FILTER}")
        sources = frozenset(("!" if entry.get("nomatch") else "") + entry["cidr"] for entry in entries)
    except ProxmoxError as error:
        if "no such IPSet" not in error.message:
            raise
        sources = None
    return GuestFirewall(options, read_rules(api, vm_path), sources)


def write_firewall(api: Api, vm_path: str, now: GuestFirewall, address: str, rules: tuple[Rule, ...]) -> None:
    ipset = f"{vm_path}/firewall/ipset"
    if now.sources is None:
        api.post(ipset, name=IP_FILTER)
    for stranger in sorted((now.sources or frozenset()) - {address}):
        api.delete(f"{ipset}/{IP_FILTER}/{quote(stranger.lstrip('!'), safe='')}")
    if address not in (now.sources or ()):
        api.post(f"{ipset}/{IP_FILTER}", cidr=address)  # bare: with a prefix, it would admit the subnet
    if now.rules != rules:
        _replace_rules(api, vm_path, len(now.rules), rules)
    if wrong := now.wrong_options():
        api.put(f"{vm_path}/firewall/options", **wrong)


def add_rule(api: Api, owner: str, rule: Rule, *, enabled: bool = True) -> None:
    """Proxmox puts it at the top."""
    api.post(f"{owner}/firewall/rules", enable=enabled, comment=COMMENT, **dict(rule.fields))


def remove_rule(api: Api, owner: str, rule: Rule) -> None:
    """Only one that we added. Positions shift, so the list's digest goes with the deletion."""
    for listed in api.get(f"{owner}/firewall/rules"):
        if Rule.read(listed) == rule and listed.get("comment") == COMMENT:
            api.delete(f"{owner}/firewall/rules/{listed['pos']}", digest=listed["digest"])
            return


def _replace_rules(api: Api, vm_path: str, old: int, rules: tuple[Rule, ...]) -> None:
    """The new rules go above the old. One that accepts is enabled only once all above it are there."""
    for rule in reversed(rules):
        add_rule(api, vm_path, rule, enabled=not (old and rule.accepts))
    for position, rule in enumerate(rules):
        if old and rule.accepts:
            api.put(f"{vm_path}/firewall/rules/{position}", enable=True)
    for position in reversed(range(len(rules), len(rules) + old)):
        api.delete(f"{vm_path}/firewall/rules/{position}")
