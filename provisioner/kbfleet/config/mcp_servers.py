"""An agent's `mcp_servers`."""

import json
import re
import shlex
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Tag, model_validator

from kbfleet.config.base import OTHER_BRANCH, WORD_BRANCH, ConfigModel, branch_of
from kbfleet.config.problems import quoted
from kbfleet.config.service_values import ServiceName
from kbfleet.config.values import Name, read_with

MAX_SERVERS = 20
MAX_THROUGH_GATEWAY = 8  # each holds a stream open, out of the 16 calls that an agent may have under way
_MAX_COMMAND_BYTES = 4000
_VAULT_SERVER = "kb"
_FORMS = "{service: NAME, path: /mcp}, {command: [PROGRAM, ARGUMENT]}, or none"


def _check_name(name: str) -> str:
    if name == _VAULT_SERVER:
        raise ValueError(f"{name} is the vault's own server, which every program has. Choose another name.")
    return name


def _check_path(text: str) -> str:
    if not re.fullmatch(r"/[\w.~:@+=,/-]{0,500}", text, re.ASCII) or re.search(r"//|/\.\.?(/|$)", text):
        raise ValueError(f"{quoted(text)} is not the path of a server. Write one plain path, such as /mcp.")
    return text


def _as_command(value: object) -> object:
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("A quote is left open. Write a list, such as [PROGRAM, ARGUMENT].") from None


def _check_command(words: tuple[str, ...]) -> tuple[str, ...]:
    if not words or not re.fullmatch(r"/.+|\w[^/\s=]*", words[0]):
        raise ValueError(
            "Start with a program's name or its full path on the VM, and give each argument as an item."
        )
    if re.search("[\0\ud800-\udfff]", "".join(words)):
        raise ValueError("This holds a character that no command can take. Remove it.")
    if len(json.dumps(words, ensure_ascii=False).encode()) > _MAX_COMMAND_BYTES:
        raise ValueError(f"This is over the limit of {_MAX_COMMAND_BYTES:,} bytes. Put it in a script.")
    return words


class McpServerConfig(ConfigModel):
    service: ServiceName | None = None
    """One of the workspace's `services`. The server is called through the gateway, which adds its key."""
    path: Annotated[str, read_with(_check_path)] = "/mcp"
    """Where that service answers MCP, over streamable HTTP. Its `paths` must open this."""
    command: Annotated[tuple[str, ...], BeforeValidator(_as_command), AfterValidator(_check_command)] = ()
    """In place of a service, a program on the VM and its arguments. No shell reads them."""

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if bool(self.service) == bool(self.command) or (self.command and "path" in self.model_fields_set):
            raise ValueError(f"A server has either a service or a command. Write {_FORMS}.")
        return self


def _as_server(value: object) -> object:
    if isinstance(value, str) and value.strip().lower() == "none":
        return "none"
    if not isinstance(value, dict | McpServerConfig):
        raise ValueError(f"Write {_FORMS}.")
    return value


McpServers = dict[
    Annotated[Name, AfterValidator(_check_name)],
    Annotated[
        Annotated[Literal["none"], Tag(WORD_BRANCH)] | Annotated[McpServerConfig, Tag(OTHER_BRANCH)],
        Discriminator(branch_of),
        BeforeValidator(_as_server),
    ],
]
