"""Picks the first prompts of a dataset that have a given length, in a layout that `vllm bench serve` uses whole."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import write_atomically
from vllm_fleet.common.shared_prefix import shared_prefix
from vllm_fleet.contract.prompt_subsets import FileLayout, SubsetInfo, SubsetRecipe
from vllm_fleet.prompts.first_turns import NO_PROMPT, Exchange, opening_exchange
from vllm_fleet.prompts.row_files import read_rows
from vllm_fleet.prompts.row_tally import RowTally, describe_counts, unknown_layout
from vllm_fleet.prompts.row_values import LeftOut
from vllm_fleet.prompts.rows import Row
from vllm_fleet.prompts.tokenizer import ModelTokenizer, open_tokenizer

# vLLM's sharegpt sampler drops rows outside these limits and silently repeats others in their place.
SAMPLER_MIN_TOKENS = 4
SAMPLER_MAX_PROMPT_TOKENS = 1024
SAMPLER_MAX_TOTAL_TOKENS = 2048

_OTHER_LENGTH = "have another length"


def build_subset(recipe: SubsetRecipe, out: Path) -> SubsetInfo:
    _check_recipe(recipe)
    source = Path(recipe["source"])
    _check_destination(source, out, recipe["layout"])
    least, most, count = recipe["min_tokens"], recipe["max_tokens"], recipe["count"]
    with open_tokenizer(recipe["tokenizer"]) as encode:
        tally = RowTally()
        chosen = list(islice(_usable(recipe, encode, tally, least, most), count))
        if misread := tally.why_misread():
            raise FleetError(f"{source}: {misread}")
        if len(chosen) < count:
            raise FleetError(
                f"{source}: has {len(chosen)} usable prompts of {least}-{most} tokens, "
                f"and {count} are needed. {_remedy(recipe, encode)}"
            )
    prompts = [ids for _, ids in chosen]
    in_order = sorted(prompts)
    return {
        "sha256": write_subset(out, _render([exchange for exchange, _ in chosen], recipe["layout"])),
        "count": count,
        "prompt_tokens": [len(ids) for ids in prompts],
        "shared_prefix_tokens": list(map(shared_prefix, in_order, in_order[1:])),
    }


def write_subset(out: Path, content: bytes) -> str:
    """Writes the file, and returns its SHA-256."""
    try:
        write_atomically(out, content)
    except OSError as error:
        raise FleetError(f"{out}: cannot be written ({error.strerror}). Check its folder and the free space.") from None
    return hashlib.sha256(content).hexdigest()


def custom_rows(rows: Sequence[Mapping[str, object]]) -> bytes:
    """Returns the file for vLLM's `custom` dataset."""
    if all(isinstance(row["prompt"], str) and _is_number(row["prompt"]) for row in rows):
        raise FleetError("prompts: all are bare numbers, which vLLM would not read as text. Add some words.")
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _check_recipe(recipe: SubsetRecipe) -> None:
    least, most = recipe["min_tokens"], recipe["max_tokens"]
    if not 0 <= least <= most:
        raise FleetError(f"tokens: {least}-{most} is not a range. Put the smaller first, as in 460-580.")
    for name, value in (("count", recipe["count"]), ("output tokens", recipe["output_tokens"])):
        if value is not None and value < 1:
            raise FleetError(f"{name}: {value} is too small. Ask for 1 or more.")


def _check_destination(source: Path, out: Path, layout: FileLayout) -> None:
    with suppress(OSError):
        if out.samefile(source):
            raise FleetError(f"{out}: is the dataset itself. Write the subset to another file.")
        if not out.is_file():
            raise FleetError(f"{out}: is not a regular file. Name the file to write.")
    if layout == "custom" and out.suffix != ".jsonl":
        raise FleetError(f"{out}: vLLM reads the custom layout only from a .jsonl file. End the name with .jsonl.")


def _usable(
    recipe: SubsetRecipe, encode: ModelTokenizer, tally: RowTally, least: int, most: float
) -> Iterator[tuple[Exchange, list[int]]]:
    """Yields each distinct exchange whose prompt has from `least` to `most` tokens, with those."""
    seen: set[int] = set()
    # Most rows are too short, which shows without tokenising: ASCII gives at most a token a character,
    # beside the special tokens and a leading space. Other text can grow when it is normalised.
    min_ascii_length = least - len(encode("")) - 1

    def count(row: Row) -> tuple[Exchange, list[int]]:
        exchange = opening_exchange(row)
        if len(exchange.prompt) < min_ascii_length and exchange.prompt.isascii():
            raise LeftOut(_OTHER_LENGTH)
        ids = encode(exchange.prompt)
        if not least <= len(ids) <= most:
            raise LeftOut(_OTHER_LENGTH)
        fingerprint = hash(tuple(ids))
        if fingerprint in seen:
            raise LeftOut("repeat a prompt")
        if recipe["layout"] == "sharegpt":
            _require_sampled(recipe, encode, exchange, len(ids))
        seen.add(fingerprint)
        return exchange, ids

    return tally.usable(read_rows(Path(recipe["source"])), count)


def _require_sampled(recipe: SubsetRecipe, encode: ModelTokenizer, exchange: Exchange, prompt_tokens: int) -> None:
    if not SAMPLER_MIN_TOKENS <= prompt_tokens <= SAMPLER_MAX_PROMPT_TOKENS:
        raise LeftOut(
            f"are outside the {SAMPLER_MIN_TOKENS}-{SAMPLER_MAX_PROMPT_TOKENS} tokens that vLLM's sharegpt "
            "sampler takes (the custom layout has no limit)"
        )
    output_tokens = recipe["output_tokens"] or len(encode(exchange.reply))
    if recipe["output_tokens"] is None and output_tokens < SAMPLER_MIN_TOKENS:
        raise LeftOut("have no reply that vLLM can take the output length from (set the output tokens)")
    if prompt_tokens + output_tokens > SAMPLER_MAX_TOTAL_TOKENS:
        raise LeftOut(f"exceed {SAMPLER_MAX_TOTAL_TOKENS} tokens with the output (the custom layout has no limit)")


def _remedy(recipe: SubsetRecipe, encode: ModelTokenizer) -> str:
    source, count = Path(recipe["source"]), recipe["count"]
    tally = RowTally()
    lengths = sorted(len(ids) for _, ids in _usable(recipe, encode, tally, 0, float("inf")))
    skipped = f" Rows left out of the whole file: {describe_counts(tally.left_out)}." if tally.left_out else ""
    if not lengths:
        first = next(RowTally().usable(read_rows(source), lambda row: row), Row({}))
        is_unknown = tally.left_out.keys() == {NO_PROMPT} and not first.turns()
        return f"It {unknown_layout(first.key_names)}" if is_unknown else f"No range would work.{skipped}"
    if len(lengths) < count:
        return (
            f"The whole file has only {len(lengths)}: ask for that many, of {lengths[0]}-{lengths[-1]} tokens, "
            f"or use a larger file.{skipped}"
        )
    windows = zip(lengths, lengths[count - 1 :])
    low, high = min(windows, key=lambda ends: abs(ends[0] - recipe["min_tokens"]) + abs(ends[1] - recipe["max_tokens"]))
    return f"The range {low}-{high} would work.{skipped}"


def _render(exchanges: list[Exchange], layout: FileLayout) -> bytes:
    if layout == "custom":
        return custom_rows([{"prompt": exchange.prompt} for exchange in exchanges])
    # Only these keys: the sampler would fetch a row's `image` or `video`.
    rows = [
        {"id": str(n), "conversations": [{"from": "human", "value": e.prompt}, {"from": "gpt", "value": e.reply}]}
        for n, e in enumerate(exchanges)
    ]
    return ("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n").encode()


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
