"""Roles, users, tokens and ACLs."""

import re
from typing import Any

from kblab.api.errors import bad_parameter, failure
from kblab.api.formats import matching, split_list
from kblab.api.model.access import Token
from kblab.api.model.privileges import builtin_roles
from kblab.api.params import FLAG, TEXT, Rule, required
from kblab.api.routing import Call, Needs, route

_ROLE = Rule(required=True, format=matching(r"[A-Za-z0-9._-]+", "role name '{}' contains invalid characters"))
_USER = Rule(
    required=True,
    max_length=64,
    format=matching(r"[^\s:/!]+@[A-Za-z][\w.-]+", "value '{}' does not look like a valid user name"),
)
_TOKEN = {"userid": _USER, "tokenid": Rule(required=True, pattern=r"[A-Za-z][A-Za-z0-9._-]+")}
_TOKEN_PATH = "/access/users/{userid}/token/{tokenid}"
_ACL_PATHS = re.compile(
    r"/|/access(/(groups|realm)(/[\w.-]+)?)?|/(nodes|storage)(/[\w.-]+)?|/pool(/[\w.-]+){0,3}"
    r"|/sdn(/zones(/[\w.-]+){0,3})?|/vms(/[1-9][0-9]{2,8})?"
)
_ALWAYS_REPORTED = ("/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms")
_EDITS_ROLES = Needs("/access", "Sys.Modify")
_EDITS_USERS = Needs("/access/groups", "User.Modify")


def _normal_path(path: str) -> str:
    return "/" + "/".join(filter(None, path.split("/")))


@route("GET", "/access/permissions", None, {"path": TEXT})
def permissions(call: Call) -> Any:
    access = call.cluster.access
    if "path" in call.params:
        path = _normal_path(call.params["path"])
        return {path: access.permissions(call.user, path)}
    paths = [*_ALWAYS_REPORTED, *access.acl, *(f"/vms/{vmid}" for vmid in access.pool_of)]
    paths += [f"/storage/{name}" for pool in access.pools.values() for name in pool.storages]
    return {path: held for path in paths if (held := access.permissions(call.user, path))}


def _privileges(call: Call) -> set[str]:
    privileges = split_list(call.params.get("privs", ""))
    for privilege in privileges:
        if privilege not in call.cluster.access.privileges:
            raise bad_parameter("privs", f"invalid format - invalid privilege '{privilege}'\n")
    return set(privileges)


@route("POST", "/access/roles", _EDITS_ROLES, {"roleid": _ROLE, "privs": TEXT})
def create_role(call: Call) -> None:
    role, privileges = call.params["roleid"], _privileges(call)
    if role.upper().startswith("PVE"):
        raise bad_parameter(
            "roleid", "cannot use role ID starting with the (case-insensitive) 'PVE' namespace"
        )
    if role in call.cluster.access.roles:
        raise failure(f"create role failed: role '{role}' already exists")
    call.cluster.access.roles[role] = privileges


@route(
    "PUT",
    "/access/roles/{roleid}",
    _EDITS_ROLES,
    {"roleid": _ROLE, "privs": TEXT, "append": Rule("boolean", requires="privs")},
)
def update_role(call: Call) -> None:
    role, roles = call.params["roleid"], call.cluster.access.roles
    if role in builtin_roles(call.cluster.version):
        raise failure(f"auto-generated role '{role}' cannot be modified")
    if role not in roles:
        raise failure(f"update role failed: role '{role}' does not exist")
    roles[role] = _privileges(call) | (roles[role] if call.params.get("append") else set())


@route("POST", "/access/users", _EDITS_USERS, {"userid": _USER, "comment": Rule(max_length=2048)})
def create_user(call: Call) -> None:
    user = call.params["userid"]
    realm = user.rpartition("@")[2]
    if realm not in ("pam", "pve"):
        raise failure(f"create user failed: domain '{realm}' does not exist")
    if user in call.cluster.access.users:
        raise failure(f"create user failed: user '{user}' already exists")
    call.cluster.access.users.add(user)


@route("POST", _TOKEN_PATH, _EDITS_USERS, _TOKEN | {"privsep": FLAG, "comment": TEXT})
def create_token(call: Call) -> Any:
    access = call.cluster.access
    token = Token(call.params["userid"], call.params["tokenid"], privsep=bool(call.params.get("privsep", 1)))
    if token.user not in access.users:
        raise failure(f"no such user ('{token.user}')")
    if token.id in access.tokens:
        raise bad_parameter("tokenid", "Token already exists.")
    access.tokens[token.id] = token
    return {"value": token.secret, "full-tokenid": token.id, "info": {"privsep": int(token.privsep)}}


@route("DELETE", _TOKEN_PATH, _EDITS_USERS, _TOKEN)
def delete_token(call: Call) -> None:
    user, name = call.params["userid"], call.params["tokenid"]
    if not call.cluster.access.tokens.pop(f"{user}!{name}", None):
        raise failure(f"no such token '{name}' for user '{user}'")
    for entries in call.cluster.access.acl.values():
        entries.pop(f"{user}!{name}", None)


@route(
    "PUT",
    "/access/acl",
    Needs("{path}", "Permissions.Modify"),
    {"path": required(TEXT), "roles": required(TEXT), "users": TEXT, "tokens": TEXT}
    | {"propagate": FLAG, "delete": FLAG},
)
def update_acl(call: Call) -> None:
    access = call.cluster.access
    path = _normal_path(call.params["path"])
    roles, users, tokens = (split_list(call.params.get(name, "")) for name in ("roles", "users", "tokens"))
    if not users and not tokens:
        raise bad_parameter("users", "either 'users', 'groups' or 'tokens' is required.")
    if not _ACL_PATHS.fullmatch(path):
        raise bad_parameter("path", f"invalid ACL path '{call.params['path']}'")
    named = (("role", roles, access.roles), ("user", users, access.users), ("token", tokens, access.tokens))
    for kind, names, known in named:
        if unknown := [name for name in names if name not in known]:
            raise failure(f"ACL update failed: {kind} '{unknown[0]}' does not exist")
    for who in users + tokens:
        held = access.acl.setdefault(path, {}).setdefault(who, {})
        for role in roles:
            if call.params.get("delete"):
                held.pop(role, None)
            else:
                held[role] = call.params.get("propagate", 1)
