"""Which of vLLM's parsers read a model's tool calls and its reasoning.

A chat template shows the form in which its model writes them, and a fine-tune keeps it under any name.
Each form has the names that vLLM's releases have given its parser, the best first.
"""

from __future__ import annotations

# vLLM builds these models' prompts with code of its own, whatever their template.
_TOOL_PARSERS_BY_TYPE = {
    "gpt_oss": ("openai",),
    "deepseek_v32": ("deepseek_v32",),
    "deepseek_v4": ("deepseek_v4",),
}
# The first row whose marks are all in the template decides, so the more particular come first.
_TOOL_PARSERS_BY_MARKS: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = (
    (("<minimax:tool_call>",), ("minimax_m2",)),
    (("<|tool_calls_section_begin|>",), ("kimi_k2",)),
    (("<seed:tool_call>",), ("seed_oss",)),
    (("<|tool_call>",), ("gemma4",)),
    (("<start_function_call>",), ("functiongemma",)),
    (("<|tool_list_start|>",), ("lfm2",)),
    (("<|tool_call_start|>",), ("lfm2",)),
    (("<longcat_tool_call>",), ("longcat",)),
    (("tool▁calls▁begin", "```json"), ("deepseek_v3",)),
    (("tool▁calls▁begin",), ("deepseek_v31",)),
    (("<tool_call>", "<arg_key>"), ("glm47", "glm45")),
    (("<tool_call>", "<function="), ("qwen3_coder", "qwen3_xml")),
    (("<|start_of_role|>", "<|tool_call|>"), ("granite",)),
    (("<|start_of_role|>", "<tool_call>"), ("granite4", "hermes")),
    (("<tool_call>",), ("hermes",)),
    (("[TOOL_CALLS]",), ("mistral",)),
    (("<function_calls>",), ("olmo3",)),
    (("<|header_start|>",), ("llama4_pythonic",)),
    (("<|start_header_id|>", "ipython"), ("llama3_json",)),
)
_REASONING_PARSERS_BY_MARKS: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = (
    (("<seed:think>",), ("seed_oss",)),
    (("<|channel>",), ("gemma4",)),
    (("<think>", "<minimax:tool_call>"), ("minimax_m2",)),
    (("<think>", "<arg_key>"), ("glm45",)),
)


def has_own_renderer(model_type: str) -> bool:
    return model_type in _TOOL_PARSERS_BY_TYPE


def tool_parsers(model_type: str, template: str) -> tuple[str, ...]:
    """Returns none if the form of the model's calls is not one that we know."""
    return _TOOL_PARSERS_BY_TYPE.get(model_type) or _first_match(_TOOL_PARSERS_BY_MARKS, template)


def reasoning_parsers(template: str) -> tuple[str, ...]:
    """Returns none for a model that does not reason, of which such a parser would take the whole reply for thought."""
    if names := _first_match(_REASONING_PARSERS_BY_MARKS, template):
        return names
    # A template may mention thoughts only to drop them from earlier turns, so how it opens the reply decides.
    opening = template.rpartition("add_generation_prompt")[2]
    if "<think>" not in opening:
        return ()
    if "enable_thinking" in template:
        return ("qwen3",)
    return ("deepseek_v3",) if "thinking" in opening else ("deepseek_r1",)


def _first_match(table: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...], template: str) -> tuple[str, ...]:
    for marks, names in table:
        if all(mark in template for mark in marks):
            return names
    return ()
