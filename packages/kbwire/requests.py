"""A request to one of a node's services, which knows its operation's name and the type of its reply."""

from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, get_args

Reply = TypeVar("Reply")


@dataclass(frozen=True)
class WireRequest(Generic[Reply]):
    server: ClassVar[str]  # who answers it, for messages
    kinds: ClassVar[dict[str, Any]]  # all that server's requests, by operation
    operation: ClassVar[str]
    reply_type: ClassVar[Any]
    any_release: ClassVar[bool] = False  # such a request has no fields, and its reply never changes

    def __init_subclass__(cls, operation: str = "") -> None:
        super().__init_subclass__()
        if operation:
            cls.operation, (cls.reply_type,) = operation, get_args(vars(cls)["__orig_bases__"][0])
            cls.kinds[operation] = cls
