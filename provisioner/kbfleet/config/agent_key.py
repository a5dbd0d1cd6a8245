"""The identity of an agent."""

from kbfleet.util.digests import digest_of

LONGEST_NAME = 30  # two make a host name. Only a workspace that is named by a UUID has a longer one.
SPARES = "_spare"  # stands where a workspace would in the key of a spare VM; no workspace can have this name


class AgentKey(str):
    """An agent's full name, `workspace/name`. It is a string too, which is how scripts give and get it."""

    __slots__ = ()

    @classmethod
    def of(cls, workspace: str, name: str) -> "AgentKey":
        return cls(f"{workspace}/{name}")

    @property
    def workspace(self) -> str:
        return self.partition("/")[0]

    @property
    def name(self) -> str:
        return self.partition("/")[2]

    @property
    def is_spare(self) -> bool:
        return self.workspace == SPARES

    @property
    def vm_name(self) -> str:
        if self.is_spare:
            return f"spare-{self.name}"
        if len(workspace := self.workspace) > LONGEST_NAME:
            # UUIDs of version 7 that are made in the same minute start alike.
            return f"{workspace[:8]}-{digest_of(workspace)}-{self.name}"
        return self.replace("/", "-")


NO_AGENT = AgentKey()  # in the mark of a template
