"""Firewall address sets."""

from typing import Any

from kblab.api.endpoints.firewall_scopes import CLUSTER, GUEST, NAME_PATTERN, Scope
from kblab.api.errors import bad_parameter, failure
from kblab.api.formats import DIGEST, ip_network
from kblab.api.model.firewall import Entry, digest_of, require_digest
from kblab.api.params import FLAG, TEXT, Rule
from kblab.api.routing import Call, route

_NAME = {"name": Rule(required=True, min_length=2, max_length=64, pattern=NAME_PATTERN)}
_MEMBER = _NAME | {"cidr": Rule(required=True, format=ip_network)}
_DETAILS = {"comment": TEXT, "nomatch": FLAG}


def _normal(cidr: str) -> str:
    network = ip_network(cidr)
    return str(network.network_address if network.num_addresses == 1 else network)


def _register(scope: Scope) -> None:
    path = f"{scope.path}/ipset"

    def members(call: Call) -> list[Entry]:
        name, ipsets = call.params["name"].lower(), scope.config(call).ipsets
        if name not in ipsets:
            raise failure(f"no such IPSet '{call.params['name']}'")
        return ipsets[name]

    @route("GET", path, scope.reads)
    def list_sets(call: Call) -> Any:
        config = scope.config(call)
        names = sorted(config.ipsets)
        return [
            {"name": name, "comment": config.comments.get(name), "digest": digest_of(names)} for name in names
        ]

    @route("POST", path, scope.writes, _NAME | {"comment": TEXT})
    def create_set(call: Call) -> None:
        config, name = scope.config(call), call.params["name"].lower()
        if name in config.ipsets:
            raise bad_parameter("name", f"IPSet '{name}' already exists")
        config.ipsets[name] = []
        if call.params.get("comment"):
            config.comments[name] = call.params["comment"]

    @route("DELETE", f"{path}/{{name}}", scope.writes, _NAME | {"force": FLAG})
    def delete_set(call: Call) -> None:
        config, name = scope.config(call), call.params["name"].lower()
        if members(call) and not call.params.get("force"):
            raise failure(f"IPSet '{name}' is not empty")
        del config.ipsets[name]
        config.comments.pop(name, None)

    @route("GET", f"{path}/{{name}}", scope.reads, _NAME)
    def list_members(call: Call) -> Any:
        entries = members(call)
        digest = digest_of(entries)
        return [entry | {"digest": digest} for entry in entries]

    @route("POST", f"{path}/{{name}}", scope.writes, _MEMBER | _DETAILS)
    def add_member(call: Call) -> None:
        entries, cidr = members(call), _normal(call.params["cidr"])
        if any(entry["cidr"] == cidr for entry in entries):
            raise bad_parameter("cidr", f"address '{cidr}' already exists")
        if cidr.endswith("/0"):
            raise bad_parameter("cidr", "a zero prefix is not allowed in ipset entries")
        entries.append(
            {"cidr": cidr} | {name: value for name, value in call.given(_DETAILS).items() if value}
        )
        entries.sort(key=lambda entry: entry["cidr"])

    @route("DELETE", f"{path}/{{name}}/{{cidr}}", scope.writes, _MEMBER | {"digest": DIGEST})
    def remove_member(call: Call) -> None:
        entries = members(call)
        require_digest(entries, call.params.get("digest"))
        entries[:] = [entry for entry in entries if entry["cidr"] != call.params["cidr"]]


_register(CLUSTER)
_register(GUEST)
