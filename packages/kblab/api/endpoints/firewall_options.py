"""The firewall's switches and policies."""

import time
from typing import Any

from kblab.api.endpoints.firewall_scopes import CLUSTER, GUEST, NODE, Scope
from kblab.api.errors import bad_parameter
from kblab.api.formats import DIGEST, KEY_LIST, split_list
from kblab.api.model.firewall import digest_of, require_digest
from kblab.api.params import COUNT, FLAG, Rules, one_of
from kblab.api.routing import Call, route

LOG_LEVEL = one_of("emerg", "alert", "crit", "err", "warning", "notice", "info", "debug", "nolog")

_POLICIES = dict.fromkeys(("policy_in", "policy_out"), one_of("ACCEPT", "REJECT", "DROP"))
_LOGGING = dict.fromkeys(("log_level_in", "log_level_out"), LOG_LEVEL)
_TRIAL_SECONDS = 60


def _register(scope: Scope, options: Rules) -> None:
    @route("GET", f"{scope.path}/options", scope.reads)
    def read(call: Call) -> Any:
        current = scope.config(call).options
        return current | {"digest": digest_of(current)}

    @route("PUT", f"{scope.path}/options", scope.writes, {**options, "delete": KEY_LIST, "digest": DIGEST})
    def update(call: Call) -> None:
        current = scope.config(call).options
        require_digest(current, call.params.get("digest"))
        deleted = split_list(call.params.get("delete", ""))
        if unknown := [name for name in deleted if name not in options]:
            raise bad_parameter("delete", f"no such option '{unknown[0]}'")
        for name in deleted:
            current.pop(name, None)
        current.update(call.given(options))
        if scope is CLUSTER and "enable" in call.params:
            _start_or_end_trial(call)


def _start_or_end_trial(call: Call) -> None:
    """`enable=2` is in force at once, and lapses unless it is confirmed."""
    cluster = call.cluster
    cluster.firewall_trial_ends = None
    if call.params["enable"] > 1:
        cluster.firewall.options["enable"] = 1
        call.firewall_daemon.cycle()
        cluster.firewall_trial_ends = time.monotonic() + _TRIAL_SECONDS * cluster.timing.timeout_factor


_register(
    CLUSTER, _POLICIES | {"enable": COUNT, "ebtables": FLAG, "policy_forward": one_of("ACCEPT", "DROP")}
)
_register(NODE, _LOGGING | dict.fromkeys(("enable", "ndp", "nftables", "nosmurfs", "tcpflags"), FLAG))
_register(
    GUEST,
    _POLICIES | _LOGGING | dict.fromkeys(("enable", "dhcp", "ipfilter", "macfilter", "ndp", "radv"), FLAG),
)
