"""The task service's calls to the two services beside it: a workspace's keeper, and the gateway."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import aiohttp

from kbnode import relay
from kbvault.errors import OperationFailed
from kbwire.codec import decode_reply, encode_request
from kbwire.keeper.messages import KeeperRequest
from kbwire.records import VersionedRecord
from kbwire.requests import Reply

Record = TypeVar("Record", bound=VersionedRecord)
KEEPER_SECONDS = 25
_GATEWAY_SECONDS = 5
_LONGEST_REPLY = 1 << 20


async def ask_keeper(workspace: str, request: KeeperRequest[Reply]) -> Reply:
    try:
        async with asyncio.timeout(KEEPER_SECONDS):
            reader, writer = await asyncio.open_unix_connection(
                relay.keeper_socket(workspace), limit=_LONGEST_REPLY
            )
            with closing(writer):
                writer.write(relay.header(request.operation) + encode_request(request))
                return decode_reply(request, await reader.readline())
    except (OSError, ValueError):
        raise relay.keeper_not_running(workspace) from None


async def ask_gateway(socket: Path, path: str, kind: type[Record]) -> Record:
    timeout = aiohttp.ClientTimeout(_GATEWAY_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(socket)), timeout=timeout) as session,
            session.get(f"http://gateway/{path}", raise_for_status=True) as reply,
        ):
            return kind.from_dict(await reply.json())
    except (OSError, aiohttp.ClientError, ValueError):
        raise OperationFailed("The gateway does not answer.") from None
