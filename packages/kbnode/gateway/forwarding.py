"""One call on its way to an upstream, and its answer on the way back."""

import asyncio
import functools
import ssl
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web
from yarl import URL

from kbnode.gateway.headers import guest_headers, upstream_headers
from kbnode.gateway.key_mask import KeyMask
from kbnode.gateway.meter import Meter
from kbnode.gateway.refusal import Refusal
from kbwire.services import Upstream

SILENCE_SECONDS = 65 * 60  # of an upstream: Anthropic works on an unstreamed call for up to an hour
GUEST_SECONDS = 120  # for a guest to send or take one chunk
PIECE_BYTES = 16 << 10  # what is read or written at a time, and so what a waiting call holds
_DECODED = ("", "identity", "gzip", "deflate")
_NOT_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_GAVE_UP_WAITING = (504, 524)  # said by a proxy, while the model behind it may have gone on


def upstream_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=SILENCE_SECONDS),
        skip_auto_headers=("Content-Type",),
        read_bufsize=PIECE_BYTES // 4,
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


class UpstreamCall:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        request: web.BaseRequest,
        name: str,
        service: Upstream,
        url: str,
        key: str,
    ) -> None:
        self._session, self.name, self._key = session, name, key
        self.request, self.service, self.url = request, service, url
        self.headers = upstream_headers(service, request.headers, key)
        self.may_have_cost = True  # until it is known that the upstream did not get it, or refused it

    async def forward(
        self, body: AsyncIterator[bytes] | None, meter: Meter | None = None
    ) -> web.StreamResponse:
        try:
            answer = await self._session.request(
                self.request.method,
                URL(self.url, encoded=True),
                headers=self.headers,
                data=body,
                ssl=_trust(self.service.ca),
                allow_redirects=False,
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            self.may_have_cost = not isinstance(error, _NOT_SENT)
            raise self.failure(error) from None
        async with answer:
            is_success = answer.status < 300
            self.may_have_cost = is_success or answer.status in _GAVE_UP_WAITING
            self._check(answer)
            return await self._relay(answer, meter if is_success else None)

    def failure(self, error: BaseException) -> Refusal:
        if isinstance(error.__cause__, Refusal):  # raised while the body was being sent
            return error.__cause__
        host = URL(self.service.url).host
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return Refusal(502, "certificate", f"The certificate of {host} is not trusted: see `ca_file`.")
        # Not the error's own text, which may quote the request's headers.
        return Refusal(502, "upstream", f"{host} did not answer the gateway ({type(error).__name__}).")

    def _check(self, answer: aiohttp.ClientResponse) -> None:
        if answer.status == 401 and self._key:  # its text may quote a part of the key
            raise Refusal(401, "key", "The service refused the gateway's key. The operator must replace it.")
        if answer.status == 401:
            raise Refusal.for_missing_key(self.name)
        content, transfer = (
            ",".join(answer.headers.getall(f"{name}-Encoding", ())) for name in ("Content", "Transfer")
        )
        if content not in _DECODED or transfer.lower() not in ("", "chunked", "identity"):
            reason = "The service compressed its answer unasked, in a way that the gateway cannot read."
            raise Refusal(502, "upstream", reason)

    async def _relay(self, answer: aiohttp.ClientResponse, meter: Meter | None) -> web.StreamResponse:
        mask, own_url = KeyMask(self._key), f"http://{self.request.host}/{self.name}"
        headers = guest_headers(self.service, answer.headers, mask, self.url, own_url)
        response = web.StreamResponse(status=answer.status, headers=headers)
        guest = _GuestWriter(self.request, response)
        if meter:
            meter.is_stream = answer.content_type == "text/event-stream"
        await guest.write(b"")
        try:
            # A guest that hangs up must not hide the final count, so a metered answer is read to its end.
            while (meter or guest.is_listening) and (chunk := await answer.content.read(PIECE_BYTES)):
                await guest.write(mask.feed(meter.feed(chunk) if meter else chunk))
        except (aiohttp.ClientError, TimeoutError):
            guest.cut()
        else:
            await guest.write(mask.feed(meter.end() if meter else b"") + mask.rest())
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
                    await self._request.writer.drain()
            except (ConnectionError, TimeoutError):
                self.cut()

    def cut(self) -> None:
        """Close with no last chunk, so that the guest cannot take a broken answer for a whole one."""
        self.is_listening = False
        if self._request.transport:
            self._request.transport.abort()


@functools.lru_cache(maxsize=64)
def _trust(certificates: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=certificates or None)
    if certificates:  # a CA from a plain `openssl req -x509` has no keyUsage, which Python 3.13 demands
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
