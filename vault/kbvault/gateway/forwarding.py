"""One call on its way to an upstream, and its answer on the way back."""

import asyncio
import functools
import ssl
from collections.abc import AsyncIterator, Callable

import aiohttp
from aiohttp import web
from yarl import URL

from kbvault.api.services import Upstream
from kbvault.gateway import filters
from kbvault.gateway.meter import Meter
from kbvault.gateway.refusal import Refusal

SILENCE_SECONDS = 600  # of an upstream; there is no limit on a whole call
GUEST_SECONDS = 120  # for a guest to send or take one chunk


def upstream_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=SILENCE_SECONDS),
        skip_auto_headers=("Content-Type",),
    )


async def request_chunks(request: web.BaseRequest, limit: int) -> AsyncIterator[bytes]:
    size = 0
    while max(size, request.content_length or 0) <= limit:
        async with asyncio.timeout(GUEST_SECONDS):
            chunk = await request.content.readany()
        if not chunk:
            return
        size += len(chunk)
        yield chunk
    raise Refusal(413, "size", f"The request is over the limit of {limit >> 20} MiB.")


async def forward(
    session: aiohttp.ClientSession,
    request: web.BaseRequest,
    service: Upstream,
    url: str,
    key: str,
    body: bytes | AsyncIterator[bytes] | None,
    start_meter: Callable[[bool], Meter] | None = None,
) -> web.StreamResponse:
    """Stream the answer to the guest. `start_meter` is called for a success, and told if it is a stream."""
    try:
        answer = await session.request(
            request.method,
            URL(url, encoded=True),
            headers=filters.upstream_headers(service, request.headers, key),
            data=body,
            ssl=_trust(service.ca),
            allow_redirects=False,
        )
    except (aiohttp.ClientError, TimeoutError) as error:
        raise _failure(service, error) from None
    async with answer:
        if answer.status == 401:  # its text may quote a part of the key
            raise Refusal(401, "key", "The service refused the gateway's key. The operator must replace it.")
        is_stream = answer.content_type == "text/event-stream"
        meter = start_meter(is_stream) if start_meter and answer.ok else None
        response = web.StreamResponse(
            status=answer.status, headers=filters.guest_headers(answer.headers, key)
        )
        guest, mask = _GuestWriter(request, response), filters.KeyMask(key)
        await guest.write(b"")
        try:
            # A guest that hangs up must not hide the final count, so a metered answer is read to its end.
            while (meter or guest.is_listening) and (chunk := await answer.content.readany()):
                if meter:
                    meter.feed(chunk)
                await guest.write(mask.feed(chunk))
        except (aiohttp.ClientError, TimeoutError):
            guest.cut()
        else:
            if meter:
                meter.end()
            await guest.write(mask.rest())
    return response


class _GuestWriter:
    def __init__(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        self._request, self._response = request, response
        self.is_listening = True

    async def write(self, data: bytes) -> None:
        if self.is_listening:
            try:
                async with asyncio.timeout(GUEST_SECONDS):
                    await self._response.prepare(self._request)
                    await self._response.write(data)
            except (ConnectionError, TimeoutError):
                self.cut()

    def cut(self) -> None:
        """Close with no last chunk, so that the guest cannot take a broken answer for a whole one."""
        self.is_listening = False
        if self._request.transport:
            self._request.transport.abort()


def _failure(service: Upstream, error: BaseException) -> Refusal:
    if isinstance(error.__cause__, Refusal):  # raised while the body was being sent
        return error.__cause__
    host = URL(service.url).host
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Refusal(502, "certificate", f"The certificate of {host} is not trusted: see `ca_file`.")
    # Not the error's own text, which may quote the request's headers.
    return Refusal(502, "upstream", f"{host} did not answer the gateway ({type(error).__name__}).")


@functools.lru_cache(maxsize=64)
def _trust(certificates: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=certificates or None)
