"""One module for each kind of run. Other code asks a kind what it needs to know, and never tests its name."""

from vllm_fleet.kinds.base import CheckKind, ClientKind, Kind, WorkloadKind
from vllm_fleet.kinds.latency import LATENCY
from vllm_fleet.kinds.online import ONLINE
from vllm_fleet.kinds.pooling import EMBED, RERANK
from vllm_fleet.kinds.quality.generation import QUALITY
from vllm_fleet.kinds.quality.retrieval import EMBEDDING_CHECK, RERANKING_CHECK
from vllm_fleet.kinds.throughput import THROUGHPUT

# In the order of their tables.
KINDS: dict[str, Kind] = {
    kind.name: kind for kind in (ONLINE, THROUGHPUT, EMBED, RERANK, LATENCY, QUALITY, EMBEDDING_CHECK, RERANKING_CHECK)
}
WORKLOAD_KINDS = {name: kind for name, kind in KINDS.items() if isinstance(kind, WorkloadKind)}
CLIENT_KINDS = {name: kind for name, kind in KINDS.items() if isinstance(kind, ClientKind)}
CHECKS = {kind.task: kind for kind in KINDS.values() if isinstance(kind, CheckKind)}
DEFAULT_KIND = ONLINE
