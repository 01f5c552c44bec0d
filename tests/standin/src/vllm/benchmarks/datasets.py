"""Prompts and their output lengths, with the habits of vLLM's samplers that can spoil a run."""

import json
import math
import random
from pathlib import Path


def _random(args, rng):
    """A prompt depends only on the seed and its index, so a longer run repeats a shorter one."""

    def words(count):
        start = rng.randrange(10**9)
        return [f"t{start + index}" for index in range(count)]

    def drawn(middle, side):
        ratio = args.random_range_ratio[side] if isinstance(args.random_range_ratio, dict) else args.random_range_ratio
        return rng.randint(math.floor(middle * (1 - ratio)), math.ceil(middle * (1 + ratio))) if ratio else middle

    prompt_length, length = args.input_len or args.random_input_len, args.output_len or args.random_output_len
    query = words(prompt_length // 2) if args.dataset_name == "random-rerank" else []
    prefix = words(args.random_prefix_len)
    rows = [
        (" ".join(prefix + words(drawn(prompt_length - len(query), "input"))), drawn(length, "output"))
        for _ in range(args.num_prompts)
    ]
    if args.random_batch_size == 1 and not query:
        return rows
    first = [" ".join(query)] if query else []
    starts = range(0, len(rows), args.random_batch_size)
    return [(first + [text for text, _ in rows[start : start + args.random_batch_size]], 0) for start in starts]


def _sharegpt(args):
    for row in json.loads(Path(args.dataset_path).read_text(encoding="utf-8")):
        if len(row.get("conversations", [])) >= 2:
            prompt, reply = (turn["value"] for turn in row["conversations"][:2])
            length = args.output_len or args.sharegpt_output_len or len(reply.split())
            if 4 <= len(prompt.split()) <= min(1024, 2048 - length):
                yield prompt, length


def _custom(args):
    if not args.dataset_path.endswith(".jsonl"):
        raise NotImplementedError("Only JSONL format is supported for CustomDataset.")
    with Path(args.dataset_path).open(encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            length = args.output_len or args.custom_output_len
            yield row["prompt"], row["output_tokens"] if length == -1 else length


def timed_rows(args):
    return [json.loads(line) for line in Path(args.dataset_path).read_text().splitlines()][: args.num_prompts]


def _timed_trace(args):
    """A row with too few hashes is short, as in vLLM."""
    for row in timed_rows(args):
        words = [f"h{name}-{place}" for name in row["hash_ids"] for place in range(args.timed_trace_chunk_hash_size)]
        yield " ".join(words[: row["input_length"]]), row["output_length"]


def sample(args):
    rng = random.Random(args.seed)
    if args.dataset_name == "timed_trace":
        return list(_timed_trace(args))
    if args.dataset_name.startswith("random"):
        return _random(args, rng)
    rows = list(_sharegpt(args) if args.dataset_name == "sharegpt" else _custom(args))
    if not args.disable_shuffle:
        rng.shuffle(rows)
    rows = rows[: args.num_prompts]
    return rows if args.no_oversample else rows + rng.choices(rows, k=args.num_prompts - len(rows))
