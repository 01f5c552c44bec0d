"""Sends a log's examples to a server as they were written, streamed and not, and judges the replies."""

from __future__ import annotations

import json
from pathlib import Path

from vllm_fleet.common.files import read_json
from vllm_fleet.common.hashing import digest
from vllm_fleet.common.untrusted_values import dig, json_object
from vllm_fleet.contract.failure import RunFailed
from vllm_fleet.contract.invalid_run_reasons import Code, fails_acceptance
from vllm_fleet.contract.plan import NamedServer, ServingPlan, StudyPlan
from vllm_fleet.contract.request_log import Acceptance, Example
from vllm_fleet.host.acceptance.faults import call_fault, format_fault, is_all_thought
from vllm_fleet.host.acceptance.server_words import without_users_text
from vllm_fleet.host.in_build.ask import NoAnswer, ask_in_build
from vllm_fleet.host.servers.running_server import RunningServer
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.upstream.refusals import remedy_for_refusal
from vllm_fleet.upstream.replies import Reply, read_reply
from vllm_fleet.upstream.requests import Body, as_whole, caps_of, offers_tools

# No reply is awaited beyond this. A stream is closed there, and a whole reply gets it as its cap.
_LONGEST_REPLY = 512
_BYTES_A_STREAMED_TOKEN = 300
_SCHEMA_SECONDS = 60
_OTHER_TOOL_PARSER = "Set fleet_tool_parser to the one that the model's card gives, or take another model or build."
_HIGHER_CAP = "Take another model, or have the clients ask for more max_tokens, and change that in the log."
_OTHER_FORMAT = (
    "Ask for it with response_format. If the request does, check fleet_reasoning_parser, or take another build."
)


class Examiner:
    """Puts its log's requests to one of a plan's servers."""

    def __init__(self, machine: Machine, plan: StudyPlan | ServingPlan, name: str) -> None:
        self._machine = machine
        self._plan = plan
        self._planned: NamedServer = plan["servers"][name]
        self._served_name = plan["models"][self._planned["model"]]["served_name"]
        self._timeout = plan["timeouts"]["stall"]

    @property
    def examples_hash(self) -> str | None:
        """A hash of the server's examples and names, or None without examples. Their folders are named by content."""
        folders = [Path(path).parent.name for path in self._planned.get("examples", [])]
        return digest([folders, self._planned.get("other_names", [])]) if folders else None

    def accept(self, server: RunningServer) -> Acceptance:
        """Raises RunFailed unless the server copes with every example."""
        found: Acceptance = {
            "examples": self.examples_hash or "",
            "requests": 0,
            "calls_expected": 0,
            "calls_parsed": 0,
        }
        for path in self._planned.get("examples", []):
            examples: list[Example] = read_json(Path(path))
            server.has_read_examples = True
            for example in examples:
                for body in _manners(example["path"], self.addressed(example["body"])):
                    reply = self._reply_within_two_tries(server, example, body)
                    found["requests"] += 1
                    found["calls_expected"] += example["expects_a_call"]
                    found["calls_parsed"] += bool(reply.calls)
                if offers_tools(example["body"]):
                    self._require_tools_shown(server, example["body"])
        return found

    def addressed(self, body: Body) -> dict[str, object]:
        """Returns the request under its own name, or under the server's if it has none or the user chose another."""
        if body.get("model") in self._planned.get("other_names", []):
            return dict(body)
        return {**body, "model": self._served_name}

    def refusal(self, shape: str, body: Body, status: int, text: str) -> RunFailed:
        words = without_users_text(text, body)
        asked = f"{shape}, {_manner(body)}"
        reason = Code.EXAMPLE_REFUSED.reason(asked=asked, status=status or "no reply", reply=words)
        return RunFailed(reason, remedy_for_refusal(status, text))

    def _reply_within_two_tries(self, server: RunningServer, example: Example, body: Body) -> Reply:
        """Asks again after a bad reply, because a sampled one can go wrong by chance on a sound server."""
        try:
            return self._sound_reply(server, example, body)
        except RunFailed as error:
            if not fails_acceptance(error.failure):
                raise
        return self._sound_reply(server, example, body)

    def _sound_reply(self, server: RunningServer, example: Example, body: Body) -> Reply:
        """Sends one request, and raises RunFailed for a bad reply. One whose end was not awaited comes back empty."""
        most_bytes = _LONGEST_REPLY * _BYTES_A_STREAMED_TOKEN if body.get("stream") else None
        status, text = server.post(example["path"], body, self._timeout, most_bytes)
        if status != 200:
            raise self.refusal(example["shape"], body, status, text)
        if not example["path"].endswith("completions"):
            return Reply()
        asked = f"{example['shape']}, {_manner(body)}"
        reply = read_reply(text)
        if reply is None:
            raise RunFailed(
                Code.REPLY_UNUSABLE.reason(asked=asked, fault="is not in OpenAI's format"), "Check fleet_url."
            )
        if reply.error:
            raise self.refusal(example["shape"], body, status, server.without_secrets(reply.error))
        if is_all_thought(reply):
            reason = Code.REPLY_UNUSABLE.reason(asked=asked, fault="is all reasoning, and has no content")
            raise RunFailed(reason, "Set fleet_reasoning_parser to the one that the model's card gives, or to none.")
        own_caps = caps_of(example["body"])
        is_at_own_cap = reply.finish_reason == "length" and bool(own_caps) and caps_of(body) == own_caps
        is_whole = is_at_own_cap or not reply.is_cut_short
        if is_at_own_cap:
            asked += ", which ran to the request's max_tokens"
        if is_whole and (fault := call_fault(body, reply)):
            reason = Code.CALL_NOT_PARSED.reason(asked=asked, fault=fault)
            raise RunFailed(reason, _HIGHER_CAP if is_at_own_cap else _OTHER_TOOL_PARSER)
        if fault := format_fault(body, reply, is_whole, self._broken_rule):
            reason = Code.FORMAT_BROKEN.reason(asked=asked, fault=fault)
            raise RunFailed(reason, _HIGHER_CAP if is_at_own_cap else _OTHER_FORMAT)
        return reply if is_whole else Reply()

    def _require_tools_shown(self, server: RunningServer, body: Body) -> None:
        """Raises RunFailed if the prompt has as many tokens without its tools, which vLLM would drop silently."""
        counts = []
        for keys in (("messages", "chat_template_kwargs", "tools"), ("messages", "chat_template_kwargs")):
            asked = {"model": self._served_name, **{key: body[key] for key in keys if key in body}}
            counts.append(dig(json_object(server.post("/tokenize", asked, self._timeout)[1]), "count"))
        if counts[0] and counts[0] == counts[1]:
            remedy = "Take another model, or give it a template that does with --chat-template in fleet_extra_args."
            raise RunFailed(Code.TOOLS_DROPPED.reason(), remedy)

    def _broken_rule(self, schema: object, value: object) -> str | None:
        return self.broken_rules([(schema, value)])[0]

    def broken_rules(self, pairs: list[tuple[object, object]]) -> list[str | None]:
        """For each JSON schema and value, the keyword of a rule that the value breaks."""
        try:
            answer = ask_in_build(self._machine, self._plan, "schema", pairs, {}, _SCHEMA_SECONDS)
        except NoAnswer as why:
            cause = str(why).partition(":")[0]  # The rest may quote the reply.
            reason = Code.AGENT_ERROR.reason(error=f"a reply could not be checked against its schema ({cause}).")
            raise RunFailed(reason, "Check that the client's build has the package jsonschema.") from None
        rules: list[str | None] = json.loads(answer)
        return rules


def _manners(path: str, body: Body) -> list[Body]:
    if not path.endswith("completions"):
        return [body]
    return [{**body, "stream": True}, as_whole(body, _LONGEST_REPLY)]


def _manner(body: Body) -> str:
    return "streamed" if body.get("stream") else "not streamed"
