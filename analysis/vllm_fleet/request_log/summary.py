"""What a workload asks of its log, and what planning is told of it."""

import math
from dataclasses import dataclass

from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.prompt_subsets import RowCounts
from vllm_fleet.contract.request_log import LogProfile, ReplySource

SHARE_THAT_MUST_FIT = 0.99  # Of a log's requests, in a server's context.
RESERVOIR = 4096
ESTIMATE_MARGIN = 1.3  # For a tokenizer that makes more tokens than we estimate.


@dataclass(frozen=True)
class Wanted:
    """What a workload wants of its log."""

    task: ModelTask
    requests: int
    most_requests: int  # If the log has them, so that each repeat gets other rows.
    token_range: tuple[int, int] | None
    every_reply: ReplySource | None  # Set if no reply has the length that its row gives.
    seed: int

    @property
    def sample_size(self) -> int:
        """With spares for the rows that only a host can find to be unusable, as it has the tokenizer."""
        if self.token_range:
            return max(RESERVOIR, 16 * self.requests, self.most_requests)
        if self.task is not ModelTask.GENERATE:  # An encoder's context is short.
            return max(4 * self.requests + 16, self.most_requests)
        return max(math.ceil(1.25 * self.requests) + 16, self.most_requests)


@dataclass(frozen=True)
class LogSummary:
    """What planning needs of a log. Its lengths are estimates, unless the log is a trace."""

    profile: LogProfile
    rows: RowCounts
    thinks_in_replies: bool
    subset_size: int  # The most requests that a host is to keep.
    longest_sampled: int  # Prompt plus reply.
    longest_context: int  # Of all requests, with their max_tokens.
    # What 99% of the requests need: on any tokenizer, and on one that makes a little more than we estimate.
    least_context: int
    likely_context: int
    long_cap: int  # The part of that which is max_tokens.
    has_expected: bool
    has_scored_rows: bool  # By `expected`, a schema or a logged call.
    checked_rows: int  # Those whose replies the quality check keeps.
