"""Holds a figure's interval against its limit."""

from dataclasses import dataclass

from vllm_fleet.compare.quality.intervals import WithInterval


@dataclass(frozen=True)
class Limit:
    label: str
    bound: float
    is_least: bool
    style: str  # A format for its numbers.

    def is_broken_by(self, found: WithInterval) -> bool:
        return found.high < self.bound if self.is_least else found.low > self.bound

    def is_kept_by(self, found: WithInterval) -> bool:
        return found.low >= self.bound if self.is_least else found.high <= self.bound

    def figure(self, found: WithInterval) -> str:
        return f"{found.value:{self.style}} ({found.low:{self.style}} to {found.high:{self.style}})"

    def against(self, found: WithInterval) -> str:
        return f"{self.label} is {self.figure(found)}, against a limit of {self.bound:{self.style}}"


KL = Limit("the KL divergence", 0.03, is_least=False, style=".3f")
PERPLEXITY = Limit("the change in perplexity", 0.03, is_least=False, style="+.1%")
AGREEMENT = Limit("the top token's agreement", 0.9, is_least=True, style=".1%")
DECODING = Limit("the KL divergence of decoding from reading", 0.1, is_least=False, style=".3f")
LONG_CONTEXT = Limit("the KL divergence at the full context", 0.15, is_least=False, style=".3f")
SCORE = Limit("the change in right replies", -0.02, is_least=True, style="+.1%")
COSINE = Limit("the mean cosine similarity", 0.99, is_least=True, style=".4f")
ORDER = Limit("the share of pairs in the same order", 0.97, is_least=True, style=".1%")
SCORE_SHIFT = Limit("a search's largest change of score, as a share of their range,", 0.01, is_least=False, style=".2%")
LEAST_COSINE = 0.98  # Of any one text.
