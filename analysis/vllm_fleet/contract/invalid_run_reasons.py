"""Why a run is invalid or suspect. A reason is a code with details, and becomes a sentence where it is shown."""

from __future__ import annotations

from enum import Enum

from vllm_fleet.contract.typing_compat import TypedDict


class Reason(TypedDict):
    code: str  # The name of a Code, in lower case.
    details: dict[str, str | float]  # The fields of its sentence.


class Effect(Enum):
    SUSPECT = "The run enters figures, with a mark."
    OUTSIDE = "The run is invalid, for a cause outside its server."
    SERVER = "The run is invalid, and counts against its server."


_SUSPECT = Effect.SUSPECT
_OUTSIDE = Effect.OUTSIDE
_SERVER = Effect.SERVER


class Code(Enum):
    """Each reason's effect and sentence. Records store the names and the fields, so only the words may change."""

    # The run did not finish.
    INTERRUPTED = _OUTSIDE, "The run was interrupted: the host rebooted, or the agent was stopped."
    DISK_FULL = _OUTSIDE, "The disk was full."
    PORT_IN_USE = _OUTSIDE, "Port {port} is in use by another program."
    AGENT_ERROR = _OUTSIDE, "The agent met an error: {error}"
    CLIENT_DIED = _OUTSIDE, "The benchmark client died."
    CLIENT_FAILED = _OUTSIDE, "vllm bench serve ended with code {exit_code}."
    UNIT_NOT_STARTED = _SERVER, "systemd could not start {unit}: {error}"
    CONTAINER_NOT_STARTED = _SERVER, "The container did not start."
    START_TIMEOUT = _SERVER, "The server was not ready after {seconds:g} s."
    RUN_TIMEOUT = _SERVER, "The run took more than {seconds} s."
    BATCH_TIMEOUT = _SERVER, "The batch was not done after {seconds} s."
    SERVER_DIED = _SERVER, "{diagnosis}"  # What upstream/logs.py makes of its log.
    SERVER_HUNG = _SERVER, "The server hung: it processed no token for {seconds} s."
    FIRST_REQUEST_FAILED = _SERVER, "The server's first {request} failed ({status}: {reply})."
    MALFORMED_REPLY = _SERVER, "The reply is not {expected}."
    EMPTY_REPLY = _SERVER, "The server's first chat completion had neither text nor reasoning."
    BAD_EMBEDDING = _SERVER, "An embedding is all zeros, or is not numbers."
    BAD_SCORE = _SERVER, "A document's score is not a number."
    QUALITY_CHECK_FAILED = _SERVER, "The quality check failed ({status}: {reply})."
    NO_LOGPROBS = _SERVER, "The server does not return its tokens' log-probabilities."
    KEY_IGNORED = _SERVER, "The server answers without its API key."
    UNGUARDED_PORT = _SERVER, "vLLM also opened port {port} to the network, and no key guards that."

    # The server does not cope with the requests in its log.
    EXAMPLE_REFUSED = _SERVER, "The server refused a logged request {asked} ({status}: {reply})."
    TOOLS_DROPPED = _SERVER, "The server's chat template does not show the model the tools of a logged request."
    CALL_NOT_PARSED = _SERVER, "The reply to a logged request {asked}, has no parsed tool call: {fault}."
    FORMAT_BROKEN = _SERVER, "The reply to a logged request {asked}, is not the JSON asked for: {fault}."
    REPLY_UNUSABLE = _SERVER, "The reply to a logged request {asked}, {fault}."

    # Its result does not show the work that was expected.
    NO_RESULT = _SERVER, "The client saved no result."
    NOT_A_NUMBER = _SERVER, "{key} is {value}, which is not a measurement."
    NO_MEASUREMENT = _SERVER, "It holds no measurement above zero."
    REQUESTS_LOST = _SERVER, "Only {completed:.0f} of {sent:.0f} requests completed."
    NO_OUTPUT = _SERVER, "Requests completed, but no output was measured."
    NO_INPUT = _SERVER, "Requests completed, but no input was measured."
    REPLIES_CUT = _SERVER, "Replies were cut short: {tokens:.0f} of {due:.0f} tokens."
    REPLIES_TOO_LONG = _SERVER, "{tokens:.0f} tokens came back instead of {due}."
    TEXTS_CUT = _SERVER, "Texts were cut short: the server read {tokens:.0f} of {due} tokens."
    PROMPTS_DIFFER = _SERVER, "The server read {tokens:.0f} prompt tokens, and the conversations have {due}."
    WRONG_BATCH = _SERVER, "The batch had {requests:.0f} requests and {tokens:.0f} tokens, not {prompts} and {due}."

    # Its evidence makes it invalid.
    WARM_CACHE = (
        _OUTSIDE,
        "The prefix cache was warm: {hits} prompt tokens came from it, "
        "and the workload's own shared prefixes explain at most {explained}.",
    )
    OTHER_REQUESTS = _OUTSIDE, "Something else used the server: it finished {finished} requests, not {sent}."
    REQUESTS_UNFINISHED = _SERVER, "Replies were cut short: the server finished only {finished} of {sent} requests."
    WORKERS_RESTARTED = _SERVER, "The server's workers restarted during the run."
    EXTENSION_FAILED = _SERVER, "vLLM's compiled extension failed to load."
    WRONG_BINDING = _SERVER, "The binding is wrong: no worker kept to all of CPUs {cpus}; they computed on {found}."
    CONTEXT_TOO_SHORT = _SERVER, "The server cuts texts short at {limit} tokens, and the workload has some of {tokens}."
    OTHER_TEMPLATE = (
        _SERVER,
        "The server's chat template makes {tokens} tokens of these conversations, and {sent} were sent: "
        "give all of a family's servers the same template.",
    )
    OTHER = _SERVER, "{sentence}"  # A reason that was stored only in words.

    # Its evidence makes it suspect.
    SIMILAR_TEMPLATE = _SUSPECT, OTHER_TEMPLATE[1]
    TEMPLATE_UNKNOWN = (
        _SUSPECT,
        "The server's /tokenize did not answer, so its chat template may make other prompts of these rows.",
    )
    CONTEXT_UNKNOWN = _SUSPECT, "The server does not give its length limit, so it may have cut the longest texts short."
    NO_METRICS = _SUSPECT, "The server's metrics could not be read, so a warm cache cannot be ruled out."
    SHARED_SERVER = (
        _SUSPECT,
        "The server counted {finished} requests, not {sent}: it has other users, or several replicas.",
    )
    PREEMPTED = _SUSPECT, "The KV cache ran out and {requests} requests were preempted: raise fleet_kv_cache_gib."
    FEW_PROMPTS = _SUSPECT, "{prompts} prompts are too few for concurrency {concurrency}: use at least twice that."
    COMPILED = _SUSPECT, "The server compiled {kernels} kernel(s) during the run: raise `warmups`, or measure it again."
    NO_WORKERS = _SUSPECT, "No worker process was found, so the binding could not be checked."
    IDLE_WORKERS = _SUSPECT, "The workers used only {percent:.0f}% of their cores: check the binding and fleet_preload."
    NUMA_DENIED = _SUSPECT, "The kernel refused to place the workers' memory, so it may be on the wrong NUMA node."
    REMOTE_MEMORY = (
        _SUSPECT,
        "The worker on CPUs {cpus} had {gib:.1f} of its {total_gib:.1f} GiB on another NUMA node than its cores.",
    )
    OTHER_LOAD = _SUSPECT, "Other programs used {cores:.1f} of the server's cores during the run."
    OTHER_LOAD_ON_A_CORE = (
        _SUSPECT,
        "Other programs used {percent:.0f}% of one of the server's cores, and the rest wait for that one.",
    )
    STEAL = _SUSPECT, "The hypervisor took {percent:.0f}% of the server's CPU time: a noisy neighbour."
    STEAL_ON_A_CORE = _SUSPECT, "The hypervisor took {percent:.0f}% of one of the server's cores: a noisy neighbour."
    SWAPPED = _SUSPECT, "The host swapped {pages} pages during the run."
    OOM_KILL = _SUSPECT, "The kernel killed a process for lack of memory during the run."
    RANDOM_WEIGHTS = (
        _SUSPECT,
        "The weights were random (--load-format dummy), which changes how experts and replies behave.",
    )
    ABOVE_CEILING = (
        _SUSPECT,
        "It ran {times:.1f} times as fast as its cores allow ({gb_s:.0f} GB/s, {gflop_s:.0f} GFLOP/s), "
        "which no cache or speculation explains: check that the server ran this whole model, on those cores.",
    )

    def __init__(self, effect: Effect, template: str) -> None:
        self.effect = effect
        self.template = template

    def reason(self, **details: str | float) -> Reason:
        return {"code": self.name.lower(), "details": details}


_BY_NAME = {name.lower(): code for name, code in Code.__members__.items()}
_NOT_ACCEPTED = (
    Code.EXAMPLE_REFUSED,
    Code.TOOLS_DROPPED,
    Code.CALL_NOT_PARSED,
    Code.FORMAT_BROKEN,
    Code.REPLY_UNUSABLE,
)


def fails_acceptance(reason: Reason) -> bool:
    """Whether the reason shows that a server cannot take its log's requests, however fast it may be."""
    return _BY_NAME.get(reason["code"]) in _NOT_ACCEPTED


def effect_of(reason: Reason) -> Effect:
    """Return what the reason does to its run. One that this release does not know counts against the server."""
    code = _BY_NAME.get(reason["code"])
    return code.effect if code else Effect.SERVER


def describe(reason: Reason) -> str:
    """Return the reason as a sentence. Any reason may have a `client_error`, which is quoted at its end."""
    details = reason["details"]
    try:
        sentence = _BY_NAME[reason["code"]].template.format_map(details)
    except (KeyError, ValueError, OverflowError):
        return f"This vllm-fleet does not know the reason {reason['code']} {details}."
    if "client_error" in details:
        return f"{sentence.removesuffix('.')} ({details['client_error']})."
    return sentence
