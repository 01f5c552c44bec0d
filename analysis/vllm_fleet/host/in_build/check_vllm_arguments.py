"""A program for a build's own Python: questions as JSON on standard input, and a line for each answer out.

It goes as far as vLLM's own command line and config go without weights, and starts nothing.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # This file's text is run alone, also in an image.
    from vllm_fleet.contract.build_questions import BuildAnswer, BuildQuestion

ANSWER_PREFIX = "fleet-answer "
MOST_CHARACTERS = 600
# These errors may come of the files that we have left out, and say nothing of the server.
INCONCLUSIVE = re.compile(r"tokenizer|safetensors|processor", re.IGNORECASE)
# vLLM looks at a model's class in a process of its own, which a busy host may kill.
PASSING = re.compile(r"failed to be inspected|MemoryError|can't start new thread")


class Refused(Exception):
    pass


class Parsed(BaseException):
    """Leaves vLLM's main() as soon as it has read its arguments. They are the namespace and the unknown words."""


def parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    from vllm.entrypoints.cli.main import main

    original = argparse.ArgumentParser.parse_known_args

    def parse_and_leave(*given: Any, **named: Any) -> None:
        argparse.ArgumentParser.parse_known_args = original  # type: ignore[method-assign]
        raise Parsed(*original(*given, **named))

    sys.argv = ["vllm", *arguments]
    said = io.StringIO()
    argparse.ArgumentParser.parse_known_args = parse_and_leave  # type: ignore[method-assign,assignment]
    try:
        with contextlib.redirect_stderr(said):
            main()
    except Parsed as parsed:
        return parsed.args[0], parsed.args[1]
    except SystemExit:
        if " error: " in said.getvalue():
            raise Refused(said.getvalue().partition(" error: ")[2]) from None
    finally:
        argparse.ArgumentParser.parse_known_args = original  # type: ignore[method-assign]
    raise RuntimeError("its command line could not be followed")


def check_command(question: BuildQuestion, folder: str, lacks: list[str]) -> None:
    """Adds to `lacks` the optional flags that the build does not have, whatever else comes of it."""
    model = folder if question["configs"] else question["model"]
    for name, config in question["configs"].items():
        Path(folder, name).write_text(json.dumps(config))
    options, unknown = parse([model if model and word == question["model"] else word for word in question["arguments"]])
    lacks += [flag for flag in question["optional"] if flag in unknown]
    for flag in lacks:
        del unknown[unknown.index(flag) : unknown.index(flag) + 2]
    if unknown:
        raise Refused(f"unrecognized arguments: {' '.join(unknown)}")
    if model:
        options.model = model
        check_engine(options, question)


def check_engine(options: argparse.Namespace, question: BuildQuestion) -> None:
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext

    is_server = question["arguments"][0] == "serve"
    options.skip_tokenizer_init = True
    try:
        if is_server:
            importlib.import_module("vllm.entrypoints.cli.serve").validate_parsed_serve_args(options)
        context = UsageContext.OPENAI_API_SERVER if is_server else UsageContext.LLM_CLASS
        AsyncEngineArgs.from_cli_args(options).create_engine_config(context)
    except (ValueError, RuntimeError, DeprecationWarning) as error:
        # pydantic adds the whole input, which names the tokenizer, and a link.
        words = re.sub(r"\[type=.*|For further information.*", "", str(error))
        # vLLM raises a plain RuntimeError for what the build or the host lacks, such as Triton, whatever the model.
        may_need_files = question["lacks_files"] and type(error) is not RuntimeError
        if may_need_files or INCONCLUSIVE.search(words) or PASSING.search(words):
            raise
        raise Refused(words.replace(options.model, "the model")) from None


def check_compiler(folder: str) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder  # So that no earlier compilation answers for it.
    import torch

    try:
        torch.compile(lambda values: values.softmax(-1) + 1)(torch.ones(64))
    except Exception as error:
        if not re.search(r"CppCompileError|InvalidCxxCompiler", f"{type(error)} {error}"):
            raise
        errors = re.findall(r"^.*\berror: .*", str(error), re.MULTILINE)
        raise Refused(" ".join(errors[:2]) or str(error).splitlines()[0]) from None


def list_parsers() -> dict[str, list[str]]:
    from vllm.reasoning import ReasoningParserManager
    from vllm.tool_parsers import ToolParserManager

    return {
        "tool_parser": sorted(ToolParserManager.list_registered()),
        "reasoning_parser": sorted(ReasoningParserManager.list_registered()),
    }


def answer(question: BuildQuestion) -> BuildAnswer:
    lacks: list[str] = []
    try:
        if question["topic"] == "parsers":
            return {"verdict": "accepted", "words": "", "lacks": [], "is_lasting": True, "parsers": list_parsers()}
        with tempfile.TemporaryDirectory() as folder:
            if question["topic"] == "compiler":
                check_compiler(folder)
            else:
                check_command(question, folder, lacks)
    except Refused as refusal:
        is_lasting = not question["depends_on_host"]
        return {"verdict": "refused", "words": one_line(str(refusal)), "lacks": lacks, "is_lasting": is_lasting}
    except Exception as error:
        words = one_line(f"{type(error).__name__}: {error}")
        return {"verdict": "unknown", "words": words, "lacks": lacks, "is_lasting": not PASSING.search(words)}
    return {"verdict": "accepted", "words": "", "lacks": lacks, "is_lasting": True}


def one_line(text: str) -> str:
    return " ".join(text.split())[:MOST_CHARACTERS]


if __name__ == "__main__":
    for asked in json.load(sys.stdin):
        print(f"\n{ANSWER_PREFIX}{json.dumps([asked['key'], answer(asked)])}", flush=True)
