"""Records as JSON, checked by pydantic.

The text is the standard library's, since pydantic's refuses the lone surrogates of a name that is not UTF-8.
"""

import base64
import functools
import json
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, TypeAdapter, ValidationError

VERSION = 1
Binary = Annotated[bytes, BeforeValidator(functools.partial(base64.b64decode, validate=True))]
_adapter = functools.cache(TypeAdapter)


class VersionedRecord:
    """A dataclass that is kept in a file. Keys that a later release adds are passed over."""

    def to_dict(self) -> dict[str, Any]:
        return {"version": VERSION, **vars(self)}

    def to_json(self) -> str:
        return as_json(self.to_dict(), indent=1) + "\n"

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        if isinstance(data, dict) and data.get("version", VERSION) != VERSION:
            raise ValueError(f"it has version {data['version']!r}, and this kb reads {VERSION}")
        record: Self = checked(cls, data, is_exact=False)
        return record


def checked(kind: Any, data: Any, *, is_exact: bool = True) -> Any:
    """Convert parsed JSON to a declared type, or raise ValueError with the first fault."""
    try:
        return _adapter(kind).validate_python(data, extra="forbid" if is_exact else "ignore")
    except TypeError as error:
        raise ValueError(f"it is malformed: {error}") from None
    except ValidationError as error:
        fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))[:100]
    if fault["type"].startswith("missing"):
        raise ValueError(f"it lacks {place!r}")
    if fault["type"] == "unexpected_keyword_argument":
        raise ValueError(f"it has the unknown key {place!r}")
    raise ValueError(f"it is malformed at {place!r}: {fault['msg']}")


def as_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value) if isinstance(value, Path) else vars(value)
