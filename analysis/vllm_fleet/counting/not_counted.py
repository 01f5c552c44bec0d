"""The error for results that lack what a count of hosts needs."""

from vllm_fleet.common.errors import FleetError
from vllm_fleet.compare.ranking.eligibility import Remedy


class NotCounted(FleetError):
    """The message is a clause that says what is lacking."""

    def __init__(self, why: str, remedy: Remedy) -> None:
        super().__init__(why)
        self.remedy = remedy
