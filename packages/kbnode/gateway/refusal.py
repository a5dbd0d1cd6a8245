"""A call that the gateway does not pass on."""


class Refusal(Exception):
    """`reason` is one word, under which `kbfleet usage` counts it. The message is for the agent."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason

    @classmethod
    def for_missing_key(cls, service: str) -> "Refusal":
        return cls(403, "key", f"No key is set for {service}. The operator sets it: `kbfleet secret set`.")

    def as_json(self) -> dict[str, object]:
        """Word it so that the clients of all three model APIs show the message."""
        error = {"type": f"gateway_{self.reason}", "code": self.status, "message": str(self)}
        return {"type": "error", "error": error}
