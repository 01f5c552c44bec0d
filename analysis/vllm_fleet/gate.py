"""Middleware that runs inside a served vLLM, whose own key guards only some routes and leaves /invocations open."""

import hmac
import os
from collections.abc import Awaitable, Callable
from typing import Any

_Message = dict[str, Any]
_Send = Callable[[_Message], Awaitable[None]]
_REFUSAL = b'{"error": {"message": "Send the API key as a bearer token.", "type": "Unauthorized", "code": 401}}'


class RequireKey:
    def __init__(self, app: Callable[[_Message, Any, _Send], Awaitable[None]]) -> None:
        self.app = app
        self.key = os.environb.get(b"VLLM_API_KEY", b"")

    async def __call__(self, scope: _Message, receive: Any, send: _Send) -> None:
        if scope["type"] == "lifespan" or self._admits(scope):
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            headers = [(b"content-type", b"application/json"), (b"www-authenticate", b"Bearer")]
            await send({"type": "http.response.start", "status": 401, "headers": headers})
            await send({"type": "http.response.body", "body": _REFUSAL})

    def _admits(self, scope: _Message) -> bool:
        if scope.get("method") == "GET" and scope["path"] == "/health":
            return True
        scheme, _, offered = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        return bool(self.key) and scheme.lower() == b"bearer" and hmac.compare_digest(offered, self.key)
