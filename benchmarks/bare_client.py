"""Our figures for conversations, shared prefixes, embeddings and reranking, beside those of a bare `vllm bench serve`.

The sides take turns, each on fresh servers. The bare side gets the study's server command and nothing else of ours:
its client's flags, and the rendering of its conversations, are written out here. It fails if the two differ beyond
the noise.
"""

import argparse
import json
import math
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from demo_host import EMBEDDER, MODEL, RERANKER, DemoHost
from real_server import Server, send_burst, started, wait_until_ready
from scipy.stats import ttest_ind

CHATS = 24
REQUESTS = 96
BATCH = 4
MODELS = {"chat": MODEL, "embedder": EMBEDDER, "reranker": RERANKER}
RENDER = """
import json, sys
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
for row in map(json.loads, sys.stdin):
    prompt = tokenizer.apply_chat_template(row["messages"], tokenize=False, add_generation_prompt=True)
    print(json.dumps({"prompt": prompt, "output_tokens": row["output_tokens"]}))
"""


def write_conversations(path: Path) -> None:
    rules = " ".join(f"Rule {n}: answer a question on topic {n * 7} in two polite sentences." for n in range(24))
    with path.open("w") as file:
        for n in range(CHATS):
            turns = [
                ("system", rules),
                ("user", f"Where is order {n}?"),
                ("assistant", "On its way."),
                ("user", "When?"),
            ]
            messages = [{"role": role, "content": text} for role, text in turns]
            print(json.dumps({"messages": messages, "output_tokens": 8 + n % 16}), file=file)


def workloads(log: Path) -> dict[str, dict[str, Any]]:
    chat = {"servers": "chat", "prompts": CHATS, "concurrency": 2, "warmups": 2}
    texts = {"input_tokens": 128, "batch_size": BATCH, "prompts": REQUESTS, "concurrency": 2, "warmups": 2}
    return {
        "conversations": {**chat, "dataset": "prompts", "source": str(log)},
        "prefix": {**chat, "shared_prefix_tokens": 384, "input_tokens": 64, "output_tokens": 16},
        "embed": {**texts, "servers": "embedder", "kind": "embed"},
        "rerank": {**texts, "servers": "reranker", "kind": "rerank"},
    }


def bare_flags(workload: str, rendered: Path) -> list[str]:
    chat = f"--backend openai --endpoint /v1/completions --num-prompts {CHATS} --ignore-eos --temperature 0"
    texts = f"--random-input-len 128 --random-batch-size {BATCH} --num-prompts {REQUESTS * BATCH} --num-warmups 2"
    flags = {
        "conversations": f"{chat} --dataset-name custom --dataset-path {rendered} --skip-chat-template "
        '--custom-output-len -1 --disable-shuffle --extra-body {"add_special_tokens":false}',
        "prefix": f"{chat} --dataset-name random --random-prefix-len 384 --random-input-len 64 --random-output-len 16",
        "embed": f"--backend openai-embeddings --endpoint /v1/embeddings --dataset-name random {texts}",
        "rerank": f"--backend vllm-rerank --endpoint /v1/rerank --dataset-name random-rerank {texts}",
    }
    return flags[workload].split()


def measure_bare(records: list[Any], log: Path, scratch: Path) -> dict[str, Any]:
    """One start of these runs' server, and a result for each of their workloads."""
    described = records[0]["server"]
    vllm, _, folder = described["argv"][:3]
    server = Server(described["argv"], described["env"], urlsplit(described["url"]).port)
    rendered = scratch / "rendered.jsonl"
    result = scratch / "bare.json"
    client = [vllm, "bench", "serve", "--base-url", described["url"], "--max-concurrency", "2", "--disable-tqdm"]
    client += ["--model", records[0]["model"]["id"], "--tokenizer", folder]
    client += ["--save-result", "--result-filename", str(result)]
    client_env = {name: server.env[name] for name in ("PATH", "HOME", "HF_HUB_OFFLINE")}
    results = {}
    with started(server, scratch / "server.log") as process:
        wait_until_ready(server, process, scratch / "server.log")
        for workload in (record["workload"]["name"] for record in records):
            if workload == "conversations":
                render = [str(Path(vllm).with_name("python")), "-c", RENDER, folder]
                send_burst(server, 2, 448, 16)  # vLLM's own warm-up would put the shared prompt in the cache.
                rendered.write_bytes(subprocess.check_output(render, input=log.read_bytes()))
            subprocess.run([*client, *bare_flags(workload, rendered)], env=client_env, check=True, capture_output=True)
            results[workload] = json.loads(result.read_text())
    return results


def agrees(workload: str, ours: list[Any], bare: list[Any]) -> bool:
    totals = ("completed", "total_input_tokens", "total_output_tokens")
    work = {tuple(run.get(key) for key in totals) for run in ours + bare}
    speed = "output_throughput" if "output_throughput" in bare[0] else "input_throughput"
    our_logs = [math.log(run[speed]) for run in ours]
    bare_logs = [math.log(run.get(speed) or run["total_token_throughput"]) for run in bare]
    low, high = map(math.exp, ttest_ind(our_logs, bare_logs, equal_var=False).confidence_interval())
    our_mean, bare_mean = (math.exp(sum(logs) / len(logs)) for logs in (our_logs, bare_logs))
    print(
        f"{workload}: {speed} {our_mean:.1f} against {bare_mean:.1f}, {our_mean / bare_mean:.2f}x "
        f"(95% interval {low:.2f} to {high:.2f}); requests and tokens: {sorted(work)}"
    )
    for side, logs in (("ours", our_logs), ("bare", bare_logs)):
        print(f"  {side}: {', '.join(f'{math.exp(each):.1f}' for each in logs)}")
    return len(work) == 1 and low <= 1 <= high


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    host = DemoHost(parser)
    log = host.scratch / "log.jsonl"
    write_conversations(log)
    models = {name: MODELS[name] for name in host.arguments.models}
    chosen = {name: workload for name, workload in workloads(log).items() if workload["servers"] in models}
    bare = defaultdict(list)
    for repeat in range(1, host.arguments.repeats + 1):
        report = host.study(models=models, workloads=chosen, enforce_eager=True, restart="repeat", repeats=repeat)
        records = [json.loads(path.read_text()) for path in sorted(host.scratch.glob("*/*/runs/*/record.json"))]
        for model in models:
            latest = [each for each in records if (each["model"]["name"], each["repeat"]) == (model, repeat)]
            for workload, result in measure_bare(latest, log, host.scratch).items():
                bare[workload].append(result)
    print(f"Our runs: {', '.join(sorted(run['status'] for run in report['runs']))}")
    verdicts = [agrees(name, [run for run in report["runs"] if run["workload"] == name], bare[name]) for name in bare]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
