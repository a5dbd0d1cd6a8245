"""The identity of an agent."""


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
    def vm_name(self) -> str:
        return self.replace("/", "-")


NO_AGENT = AgentKey()  # in the mark of a template
