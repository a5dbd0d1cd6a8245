"""Users, tokens, roles, pools, and what they add up to on a path."""

import hmac
import uuid
from dataclasses import dataclass, field

from kblab.api.errors import ApiError
from kblab.api.model.privileges import builtin_roles

ROOT = "root@pam"

Grants = dict[str, int]  # role or privilege -> its propagate flag


@dataclass(frozen=True)
class Token:
    user: str
    name: str
    secret: str = field(default_factory=lambda: str(uuid.uuid4()), repr=False)
    privsep: bool = True

    @property
    def id(self) -> str:
        return f"{self.user}!{self.name}"


@dataclass
class Pool:
    comment: str = ""
    storages: set[str] = field(default_factory=set)


class Access:
    def __init__(self, version: str) -> None:
        self.roles = builtin_roles(version)
        self.privileges = frozenset(self.roles["Administrator"])
        self.users = {ROOT}
        self.tokens: dict[str, Token] = {}
        self.acl: dict[str, dict[str, Grants]] = {}  # path -> user or token -> roles
        self.pools: dict[str, Pool] = {}
        self.pool_of: dict[int, str] = {}
        self.withheld: set[str] = set()  # privileges that no token has, whatever its roles

    def log_in(self, authorization: str | None) -> str:
        """Return the id of the token in an Authorization header."""
        scheme, _, credentials = (authorization or "").partition("=")
        if scheme != "PVEAPIToken":
            raise ApiError(401, "No ticket")
        token_id, _, secret = credentials.rpartition("=")
        token = self.tokens.get(token_id)
        if token is None or not hmac.compare_digest(token.secret.encode(), secret.encode()):
            raise ApiError(401, "Authentication failed!")
        return token_id

    def permissions(self, who: str, path: str) -> Grants:
        token = self.tokens.get(who)
        if token is None:
            return self._own_permissions(who, path)
        held = self._own_permissions(token.user, path)
        if token.privsep:
            own = self._own_permissions(who, path)
            held = {privilege: flag & own[privilege] for privilege, flag in held.items() if privilege in own}
        return {privilege: flag for privilege, flag in held.items() if privilege not in self.withheld}

    def forget_vm(self, vmid: int) -> None:
        self.pool_of.pop(vmid, None)
        self.acl.pop(f"/vms/{vmid}", None)

    def _own_permissions(self, who: str, path: str) -> Grants:
        if who == ROOT:
            return dict.fromkeys(self.privileges, 1)
        roles = self._roles(who, path)
        for pool in self._pools_holding(path):
            roles = dict.fromkeys(self._roles(who, f"/pool/{pool}"), 0) | roles
        held: Grants = {}
        if "NoAccess" not in roles:
            for role in sorted(roles, key=roles.__getitem__):  # a propagating role has the last word
                held.update(dict.fromkeys(self.roles[role], roles[role]))
        return held

    def _roles(self, who: str, path: str) -> Grants:
        """Roles on a deeper path replace the inherited ones."""
        roles = self.acl.get(path, {}).get(who, {})
        while not roles and path != "/":
            path = path.rpartition("/")[0] or "/"
            roles = {role: 1 for role, propagate in self.acl.get(path, {}).get(who, {}).items() if propagate}
        return roles

    def _pools_holding(self, path: str) -> list[str]:
        kind, _, member = path.rpartition("/")
        if kind == "/vms" and member.isdecimal() and int(member[:20]) in self.pool_of:
            return [self.pool_of[int(member)]]
        if kind == "/storage":
            return [name for name, pool in self.pools.items() if member in pool.storages]
        return []
