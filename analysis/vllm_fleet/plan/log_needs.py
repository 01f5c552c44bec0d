"""What a server must be and do for the requests in its workloads' logs: its names, its parsers and its context."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import jinja2

from vllm_fleet.contract.facts import FoundModel
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.plan.request_lengths import LongestRequest
from vllm_fleet.plan.request_logs import StoredLog
from vllm_fleet.request_log.summary import SHARE_THAT_MUST_FIT
from vllm_fleet.study.schema import Model
from vllm_fleet.study.servers import Server
from vllm_fleet.upstream import flags, parsers


@dataclass(frozen=True)
class LogNeeds:
    """What one server's request logs need of it. It is empty for a server without a log."""

    other_names: tuple[str, ...] = ()  # Beside the model's served name.
    # The names under which a build may have each parser, the best first.
    tool_parsers: tuple[str, ...] = ()
    reasoning_parsers: tuple[str, ...] = ()
    # The context for 99% of the requests: the least that it can be, and what it likely is until a host has counted.
    least_context: int = 0
    likely_context: int = 0
    long_cap: int = 0  # The part of that which is max_tokens.
    whole_context: int = 0  # For all of them, as estimated.
    examples: tuple[Path, ...] = ()
    problems: tuple[str, ...] = ()  # Why the model cannot take the requests.
    warnings: tuple[str, ...] = ()

    @property
    def parser_settings(self) -> dict[str, str]:
        chosen = {"tool_parser": self.tool_parsers, "reasoning_parser": self.reasoning_parsers}
        return {setting: names[0] for setting, names in chosen.items() if names}


def needs_of(
    server: Server, model: Model, found: FoundModel, logs: Mapping[str, StoredLog], own: Mapping[str, LongestRequest]
) -> LogNeeds:
    served_name = model.served_name or model.id
    names = sorted({name for log in logs.values() for name in log.summary.profile["names"]} - {served_name})
    warnings = []
    if names and model.served_name:
        warnings.append(
            f"{server.name} answers only to {served_name}, and the log's clients ask for {', '.join(names)}. "
            "Change the clients, or remove the model's served_name."
        )
    least = likely = whole = cap = 0
    for name, log in logs.items():
        workload = server.workloads[name]
        cap = max(cap, log.summary.long_cap)
        if "prompt_tokens" in workload.model_fields_set:  # The user has said which prompts count.
            least = max(least, workload.token_range[0] + cap if cap else 0)
        elif _generates(server, name):  # An encoder's long texts are only left out.
            least = max(least, own[name].context_needed or log.summary.least_context)
            likely = max(likely, own[name].context_needed or log.summary.likely_context)
            whole = max(whole, least, log.summary.longest_context)
    tool_parsers, problems = _tool_parsers(server, model, found, logs)
    return LogNeeds(
        other_names=() if model.served_name else tuple(names),
        tool_parsers=tool_parsers,
        reasoning_parsers=_reasoning_parsers(server, found, logs),
        least_context=least,
        likely_context=max(likely, least),
        long_cap=cap,
        whole_context=whole,
        examples=tuple(log.examples for log in logs.values() if log.examples),
        problems=problems,
        warnings=tuple(warnings),
    )


def context_problem(needs: LogNeeds, context: int, models_limit: int | None) -> str | None:
    if context >= needs.least_context:
        return None
    remedy = "Raise fleet_max_model_len, or take a host with more memory."
    if models_limit and models_limit < needs.least_context:
        remedy = "Take a model with a longer one."
    if needs.long_cap:
        remedy += f" Or have the clients ask for fewer max_tokens than {needs.long_cap}, and change that in the log."
    if needs.long_cap < context:
        remedy += " To measure only the shorter prompts, set the workload's prompt_tokens."
    return (
        f"It would refuse over {1 - SHARE_THAT_MUST_FIT:.0%} of the log's requests, which need a context of "
        f"{needs.least_context} tokens or more, and it has {context}. {remedy}"
    )


def shows_tools(template: str) -> bool:
    """Whether a chat template reads the variable in which it is given a request's tools. It is not run."""
    before = ""
    try:
        for _, kind, word in jinja2.Environment().lex(template):
            if kind == "name" and word == "tools" and before != ".":
                return True
            before = word
    except jinja2.TemplateSyntaxError:
        return True  # The server will be asked.
    return False


def _tool_parsers(
    server: Server, model: Model, found: FoundModel, logs: Mapping[str, StoredLog]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the parsers that would do, and why the model cannot use the log's tools if it cannot."""
    settings = server.settings
    chosen = () if settings.tool_parser == "auto" else (settings.tool_parser,)
    with_tools = sum(log.summary.profile["with_tools"] for log in logs.values())
    if not with_tools:
        return chosen, ()
    model_type = str(found["config"].get("model_type"))
    template = found.get("chat_template", "")
    share = f"{with_tools:,} of the log's {sum(log.summary.profile['requests'] for log in logs.values()):,} requests"
    is_ours_to_judge = not (
        parsers.has_own_renderer(model_type) or flags.find_flag(settings.extra_args, flags.CHAT_TEMPLATE)
    )
    if template and is_ours_to_judge and not shows_tools(template):
        return (), (
            f"{model.id} cannot use the tools that {share} have, because its chat template does not show them to it. "
            "Take a model that can, or give it a template that does with --chat-template in fleet_extra_args.",
        )
    if chosen or flags.find_flag(settings.extra_args, flags.TOOL_PARSER):
        return chosen, ()
    if known := parsers.tool_parsers(model_type, template):
        return known, ()
    return (), (
        f"{share} have tools, and we do not know in which form {model.id} calls them. "
        "Set fleet_tool_parser to the --tool-call-parser that its model card gives, or take another model.",
    )


def _reasoning_parsers(server: Server, found: FoundModel, logs: Mapping[str, StoredLog]) -> tuple[str, ...]:
    settings = server.settings
    if settings.reasoning_parser != "auto":
        return (settings.reasoning_parser,) if settings.reasoning_parser else ()
    if flags.find_flag(settings.extra_args, flags.REASONING_PARSER):
        return ()
    chats = [log.summary for name, log in logs.items() if log.examples and _generates(server, name)]
    # Clients that get the thoughts in the reply today would lose them.
    if not chats or any(summary.thinks_in_replies for summary in chats):
        return ()
    return parsers.reasoning_parsers(found.get("chat_template", ""))


def _generates(server: Server, workload: str) -> bool:
    return server.workloads[workload].rules.task is ModelTask.GENERATE
