"""The HTTP endpoints."""

import asyncio
import json
import operator
import os
import random
import zlib
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from vllm import __version__
from vllm.engine import Request, is_nth
from vllm.entrypoints.predictions import scores, token_ids
from vllm.entrypoints.shaped_replies import offers_tools, shaped_message

_ROUTES = {
    "LlamaForCausalLM": ("/v1/chat/completions", "/v1/completions"),
    "BertModel": ("/v1/embeddings",),
    "BertForSequenceClassification": ("/v1/rerank",),
}


def _vector(text, damage):
    """Texts that share words are near each other."""
    noise = random.Random(text)
    vector = [noise.gauss(0, 0.01 + damage) for _ in range(64)]
    for word in text.lower().split():
        vector[zlib.crc32(word[:4].encode()) % 64] += len(word) > 4
    return vector


def _shows_tools(model):
    return "tools" in json.loads(Path(model, "tokenizer_config.json").read_text()).get("chat_template", "")


def _has_token_ids(body):
    return isinstance(body.get("prompt"), list) and isinstance(body["prompt"][0], int)


def _prompt_tokens(body, model):
    if "messages" not in body:
        return list(map(str, body["prompt"])) if _has_token_ids(body) else body["prompt"].split()
    tokens = []
    if body.get("tools") and _shows_tools(model):
        tokens = ["<tool_call>", *(tool["function"]["name"] for tool in body["tools"])]
    for message in body["messages"]:
        content = message.get("content") or ""
        text = content if isinstance(content, str) else " ".join(part["text"] for part in content)
        tokens += [f"<{message['role']}>", *text.split(), "</s>"]
    return [*tokens, "<assistant>"]


async def _through(middleware, scope):
    """The status and text with which an ASGI middleware answers by itself, if it does. It may change the scope."""
    sent = []

    async def passed(changed, *_):
        scope.update(changed)

    async def send(message):
        sent.append(message)

    await middleware(passed)(scope, None, send)
    return (sent[0]["status"], sent[1]["body"].decode()) if sent else None


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_request(self, code="-", size="-"):
        # One write, so that lines from different threads stay whole.
        print(f'INFO:     {self.client_address[0]} - "{self.requestline}" {code}\n', end="", flush=True)

    def _begin(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        knobs = self.server.engine.knobs
        if knobs.instant:
            self.send_header("X-Standin-Pace", json.dumps([knobs.token_ms, knobs.capacity]))
        self.end_headers()

    def _reply(self, status, body):
        is_text = isinstance(body, str)
        self._begin(status, "text/plain" if is_text else "application/json")
        self.wfile.write((body if is_text else json.dumps(body)).encode())

    def _refuse(self, status, message):
        self._reply(status, {"error": {"message": message, "code": status}})

    def _early_reply(self):
        """Like vLLM's, the key alone guards only /v1, and is checked after the user's middleware."""
        headers = [(name.lower().encode(), value.encode()) for name, value in self.headers.items()]
        scope = {"type": "http", "method": self.command, "path": self.path, "headers": headers}
        scope["server"] = self.server.server_address
        for middleware in self.server.middleware:
            if reply := asyncio.run(_through(middleware, scope)):
                return reply
        key = os.environ.get("VLLM_API_KEY")
        offered = dict(scope["headers"]).get(b"authorization", b"").decode()
        if key and self.path.startswith("/v1") and offered != f"Bearer {key}":
            return 401, {"error": "Unauthorized"}
        return None

    def do_GET(self):
        if reply := self._early_reply():
            return self._reply(*reply)
        args = self.server.args
        model = {"id": args.served_model_name, "root": args.model, "max_model_len": args.max_model_len}
        pages = {
            "/health": "",
            "/version": {"version": __version__},
            "/v1/models": {"object": "list", "data": [model]},
            "/metrics": self.server.engine.metrics(args.served_model_name),
        }
        return self._reply(200, pages[self.path]) if self.path in pages else self._refuse(404, "Not Found")

    def do_POST(self):
        args, knobs = self.server.args, self.server.engine.knobs
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if reply := self._early_reply():
            return self._reply(*reply)
        if self.path == "/tokenize":
            tokens = token_ids(_prompt_tokens(body, args.model) + ["<extra>"] * knobs.template_tokens)
            return self._reply(200, {"count": len(tokens), "tokens": tokens, "max_model_len": args.max_model_len})
        if self.path not in _ROUTES[args.architecture]:
            return self._refuse(404, "Not Found")
        if body.get("model", args.served_model_name) not in args.names:
            return self._refuse(404, f"The model `{body['model']}` does not exist.")
        if args.architecture.startswith("Bert"):
            return self._pool(body)
        if isinstance(body.get("prompt"), list) and not _has_token_ids(body):
            return self._batch(body)
        if offers_tools(body) and not args.enable_auto_tool_choice:
            return self._refuse(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser')
        prompt = _prompt_tokens(body, args.model)
        limit = body.get("max_completion_tokens") or body.get("max_tokens") or 16
        if len(prompt) + limit > args.max_model_len:
            return self._refuse(400, f"This model's maximum context length is {args.max_model_len} tokens.")
        number = next(self.server.engine.request_numbers)
        if is_nth(number, knobs.fail_every):
            return self._refuse(500, "Internal Server Error")
        natural_length = 8 + zlib.crc32(" ".join(prompt).encode()) % 56
        length = limit if body.get("ignore_eos") else min(limit, natural_length)
        if is_nth(number, knobs.truncate_every):
            length = max(1, length // 2)
        request = Request(prompt, length, "length" if length == limit else "stop", body.get("cache_salt"))
        self.server.engine.waiting.put(request)
        try:
            return self._answer(request, body)
        except ConnectionError:
            request.aborted = True

    def _batch(self, body):
        """It meets none of the faults that count requests."""
        self.server.engine.compile_for(len(body["prompt"]))
        self._reply(200, {"choices": [{"text": "w"} for _ in body["prompt"]]})

    def _pool(self, body):
        engine, limit = self.server.engine, self.server.args.max_model_len
        given = body.get("input") or body["documents"]
        texts = [given] if isinstance(given, str) else given
        prompts = [f"{body.get('query', '')} {text}".split() for text in texts]
        if max(map(len, prompts)) > limit and not body.get("truncate_prompt_tokens"):
            return self._refuse(400, f"This model's maximum context length is {limit} tokens.")
        if is_nth(next(self.server.engine.request_numbers), engine.knobs.fail_every):
            return self._refuse(500, "Internal Server Error")
        requests = [Request(prompt[: engine.knobs.cut_at or limit], 1, "stop", None) for prompt in prompts]
        for request in requests:
            engine.waiting.put(request)
        for request in requests:
            request.tokens.get()
        answer = {"usage": {"prompt_tokens": sum(len(request.prompt) for request in requests)}}
        vectors = [_vector(text, engine.knobs.damage) for text in texts]
        if "query" not in body:
            return self._reply(200, answer | {"data": [{"index": n, "embedding": v} for n, v in enumerate(vectors)]})
        relevance = [sum(map(operator.mul, _vector(body["query"], 0), vector)) for vector in vectors]
        results = [{"index": n, "relevance_score": score} for n, score in enumerate(relevance)]
        return self._reply(200, answer | {"results": sorted(results, key=lambda each: -each["relevance_score"])})

    def _answer(self, request, body):
        shaped = shaped_message(body, self.server.args, self.server.engine.knobs)

        def choice(key, text, finish_reason):
            message = {"content": text}
            if shaped:  # It comes whole, with the last token.
                message = shaped if finish_reason else {}
            content = {key: {"role": "assistant", **message}} if "messages" in body else {"text": text}
            return {"index": 0, **content, "finish_reason": finish_reason}

        def send(event):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

        usage = {"prompt_tokens": len(request.prompt), "completion_tokens": request.length}
        usage["total_tokens"] = sum(usage.values())
        if not body.get("stream"):
            text = "".join(request.tokens.get() for _ in range(request.length))
            knobs = self.server.engine.knobs
            if knobs.change_every and zlib.crc32(request.prompt[-3].encode()) % knobs.change_every == 0:
                text = " something else"
            if knobs.unlucky_every and body.get("temperature") != 0 and body.get("seed", 1) % knobs.unlucky_every == 0:
                text = " bad luck"
            asked = scores(body, request.length, knobs) if _has_token_ids(body) else {}
            self._reply(200, {"choices": [choice("message", text, request.finish_reason) | asked], "usage": usage})
            return
        self._begin(200, "text/event-stream")
        for left in reversed(range(request.length)):
            send({"choices": [choice("delta", request.tokens.get(), None if left else request.finish_reason)]})
        if body.get("stream_options", {}).get("include_usage"):
            send({"choices": [], "usage": usage})
        self.wfile.write(b"data: [DONE]\n\n")
