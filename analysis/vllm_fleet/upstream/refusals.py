"""What to do when vLLM refuses a request, by the words of its error."""

_REMEDIES = (
    (("tool-call-parser", "auto-tool-choice"), "Set fleet_tool_parser to the one that the model's card gives."),
    (("does not exist",), "Check the model's served_name."),
    (("context length", "max_model_len"), "Raise fleet_max_model_len, or have the clients ask for fewer max_tokens."),
    (("template", "role"), "Take another model, or give it another template with --chat-template in fleet_extra_args."),
    (("grammar", "schema"), "Simplify the request's schema, or take another build."),
)


def remedy_for_refusal(status: int, text: str) -> str:
    if not status:
        return "If the server is only slow, raise fleet_stall_timeout."
    for signs, remedy in _REMEDIES:
        if any(sign in text.lower() for sign in signs):
            return remedy
    return "Change what the clients send, or take another model or build. If none sends it now, take it out of the log."
