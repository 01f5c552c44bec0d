"""Time and peak memory of profiling and sampling a large request log, beside loading it with pandas.

python benchmarks/log_reading.py [--megabytes 600]
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORDS = [f"word{number}" for number in range(2000)]


def write_chats(path: Path, megabytes: float) -> None:
    """Conversations of up to four turns behind one system prompt, of about 2 kB a request."""
    chance = random.Random(0)
    system = {"role": "system", "content": " ".join(WORDS[:100])}
    conversation = 0
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            conversation += 1
            messages = [system]
            for turn in range(chance.randint(1, 4)):
                messages.append({"role": "user", "content": " ".join(chance.choices(WORDS, k=chance.randint(5, 80)))})
                reply = {"role": "assistant", "content": " ".join(chance.choices(WORDS, k=20))}
                row = {
                    "timestamp": 1_800_000_000 + conversation + turn / 10,
                    "conversation_id": conversation,
                    "request": {"model": "bot", "messages": messages, "max_tokens": 512},
                    "response": {"choices": [{"message": reply}], "usage": {"completion_tokens": 40}},
                }
                file.write(json.dumps(row) + "\n")
                messages.append(reply)


def write_trace(path: Path, megabytes: float) -> None:
    """Many short rows, for which the memory that each row leaves behind counts most."""
    chance = random.Random(0)
    with path.open("w") as file:
        number = 0
        while file.tell() < megabytes * 1e6:
            number += 1
            hashes = [0, *range(16 * number, 16 * number + chance.randint(1, 16))]
            row = {"timestamp": 40 * number, "input_length": 500 * len(hashes), "output_length": chance.randint(1, 900)}
            file.write(json.dumps(row | {"hash_ids": hashes}) + "\n")


def with_pandas(path: Path) -> int:
    import pandas

    frame = pandas.read_json(path, lines=True)
    frame.sample(256)
    return len(frame)


def with_fleet(path: Path) -> int:
    from vllm_fleet.contract.model_tasks import ModelTask
    from vllm_fleet.prompts.row_files import read_rows
    from vllm_fleet.request_log.reader import read_log
    from vllm_fleet.request_log.summary import Wanted

    wanted = Wanted(ModelTask.GENERATE, requests=256, most_requests=1280, token_range=None, every_reply=None, seed=0)
    return read_log(path.name, read_rows(path), wanted).summary.profile["requests"]


METHODS = {"pandas": with_pandas, "vllm-fleet": with_fleet}


def measure(method: str, path: Path) -> tuple[float, float, int]:
    """Seconds, peak MB and requests of a fresh process, imports included."""
    began = time.perf_counter()
    said = subprocess.check_output([sys.executable, __file__, "--method", method, "--file", str(path)])
    peak, requests = json.loads(said)
    return time.perf_counter() - began, peak, requests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=float, default=600)
    parser.add_argument("--method", choices=METHODS, help=argparse.SUPPRESS)
    parser.add_argument("--file", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.method:
        requests = METHODS[options.method](options.file)
        print(json.dumps([resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, requests]))
        return
    for name, write in (("chats", write_chats), ("a trace", write_trace)):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "log.jsonl")
            write(path, options.megabytes)
            their_seconds, their_peak, rows = measure("pandas", path)
            seconds, peak, requests = measure("vllm-fleet", path)
        if requests != rows:
            sys.exit(f"We read {requests} requests of {rows} rows, so the times do not compare.")
        print(f"{options.megabytes:g} MB of {name}, {rows:,} requests")
        print(f"  pandas      {their_seconds:6.1f} s {their_peak:6.0f} MB")
        print(f"  vllm-fleet  {seconds:6.1f} s {peak:6.0f} MB")
        print(f"  {seconds / their_seconds:.1f}x the time, in {peak / their_peak:.1%} of the memory", flush=True)


if __name__ == "__main__":
    main()
