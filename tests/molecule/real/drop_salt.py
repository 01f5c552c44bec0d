"""Middleware that makes a real vLLM server ignore `cache_salt`, as a version without it would."""


class DropSalt:
    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        async def receive_unsalted():
            message = await receive()
            if "body" in message:
                # Of the same length, so that Content-Length still holds. vLLM ignores unknown keys.
                message["body"] = message["body"].replace(b'"cache_salt"', b'"unused_key"')
            return message

        await self.app(scope, receive_unsalted, send)
