"""What the server lets through: the REST API, and of Gradio's many routes only those that the page needs.

The others would serve files, fetch addresses, or keep what they are sent.
"""

import asyncio
import contextlib
import json
import re
from pathlib import Path
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keras_capsules.serving import rest
from keras_capsules.serving.rest_json import Refused
from keras_capsules.serving.uploads import MOST_BYTES as MOST_UPLOADED
from keras_capsules.serving.uploads import Uploads

MOST_BYTES = 32 * 2**20  # of a request
DRAINING = 10  # seconds for which the rest of a refused request is read and dropped
_UPLOAD, _EVENT = "/gradio_api/upload", "/gradio_api/queue/join"
_PAGE = re.compile(
    r"/|/config|/theme\.css|/favicon\.ico|/(assets|static|svelte)/.+|/gradio_api/(upload_progress|queue/data|info)"
)
# The browser then refuses whatever another version of Gradio might ask of another host.
_POLICY = (b"content-security-policy", b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:")


class _Body:
    """A request's body, up to a limit."""

    def __init__(self, scope: Scope, receive: Receive, limit: int) -> None:
        self._receive, self._limit, self._size = receive, limit, 0
        self._stated, self._is_whole = int(dict(scope["headers"]).get(b"content-length", 0)), False

    def check(self) -> None:
        if max(self._size, self._stated) > self._limit:
            raise Refused(f"A request may have {self._limit // 2**20} MiB. Send fewer or smaller inputs.", 413)

    async def _next(self) -> Message:
        message = await self._receive()
        self._size, self._is_whole = self._size + len(message.get("body", b"")), not message.get("more_body")
        return message

    async def receive(self) -> Message:
        message = await self._next()
        self.check()
        return message

    async def whole(self) -> bytes:
        parts = []
        while not self._is_whole:
            parts.append((await self.receive()).get("body", b""))
        return b"".join(parts)

    async def drain(self) -> None:
        """A client that is still sending would see a broken connection, and not the reply."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAINING):
                while not self._is_whole:
                    await self._next()


async def _reply(send: Send, status: int, content: bytes, body: _Body) -> None:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(content))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": content, "more_body": True})
    await body.drain()
    await send({"type": "http.response.body"})


class Gate:
    """The server's ASGI application."""

    def __init__(self, api: rest.Api, page: ASGIApp, uploads: Uploads) -> None:
        self._api, self._page, self._uploads = api, page, uploads

    def _checked_event(self, content: bytes, then: Receive) -> Receive:
        """Gradio would fetch any file or address that an event names."""

        def check(value: dict[str, Any]) -> None:
            if "path" in value and not (isinstance(value["path"], str) and self._uploads.holds(Path(value["path"]))):
                raise Refused("The page reads only files that were just uploaded.")

        try:
            json.loads(content, object_hook=check)
        except (ValueError, RecursionError) as error:
            raise Refused(str(error)) from None
        pending: list[Message] = [{"type": "http.request", "body": content}]

        async def receive() -> Message:
            return pending.pop() if pending else await then()

        return receive

    async def _route(self, scope: Scope, body: _Body, send: Send) -> None:
        async def with_policy(message: Message) -> None:
            is_start = message["type"] == "http.response.start"
            await send({**message, "headers": [*message.get("headers", ()), _POLICY]} if is_start else message)

        method, path = scope["method"], scope["path"]
        body.check()
        if path.lower().startswith(rest.PREFIX):
            await _reply(send, 200, await self._api.answer(method, path, await body.whole()), body)
        elif method == "POST" and path == _EVENT:
            await self._page(scope, self._checked_event(await body.whole(), body.receive), with_policy)
        elif path == _UPLOAD and b"content-length" not in dict(scope["headers"]):  # Gradio cannot be stopped halfway
            raise Refused("An upload must state its length.", 411)
        elif method == "POST" and path == _UPLOAD or method in ("GET", "HEAD") and _PAGE.fullmatch(path):
            await self._page(scope, body.receive, with_policy)
        else:
            raise Refused(f"There is nothing at {path}.", 404)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._page(scope, receive, send)
        body = _Body(scope, receive, MOST_UPLOADED if scope["path"] == _UPLOAD else MOST_BYTES)
        try:
            await self._route(scope, body, send)
        except Refused as refusal:
            await _reply(send, refusal.status, json.dumps({"error": str(refusal)}).encode(), body)
