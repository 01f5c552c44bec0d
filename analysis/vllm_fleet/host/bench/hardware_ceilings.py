"""Measures the memory bandwidth and FLOP/s of each layout's cores, once, while no server runs."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable

from vllm_fleet.common.hashing import digest
from vllm_fleet.contract.plan import StudyPlan
from vllm_fleet.contract.run_record import HostRecord, Record
from vllm_fleet.contract.speed_estimates import Ceiling, Rates, RatesAsked
from vllm_fleet.host.in_build.ask import NoAnswer, ask_in_build
from vllm_fleet.host.system.os_interface import Machine

_TIMEOUT_SECONDS = 180


class Ceilings:
    def __init__(self, machine: Machine, plan: StudyPlan, records: Iterable[Record]) -> None:
        self._plan = plan
        self._machine = machine
        self._measured: dict[str, Rates | str] = {}  # A text says why there are none.
        for record in records:
            # Rates that made a run suspect may have been wrong, and measuring it again must be able to mend that.
            rates = record["ceiling"]["rates"] if "ceiling" in record and record["status"] == "valid" else None
            if rates and not rates["disturbed"]:
                self._measured[_layout_key(record["host"], rates)] = rates

    def of(self, server: str, stop_servers: Callable[[], None]) -> Ceiling | None:
        """The ceiling of this server, or None if it is not ours."""
        if (shape := self._plan["shapes"].get(server)) is None:
            return None
        key = _layout_key(self._plan["host"], shape["asked"])
        if key not in self._measured:
            stop_servers()
            self._measured[key] = self._probe(shape["asked"])
        found = self._measured[key]
        if isinstance(found, str):
            return {"server": shape, "rates": None, "why_unknown": f"the hardware could not be measured ({found})"}
        return {"server": shape, "rates": found, "why_unknown": shape["why_no_token"]}

    def _probe(self, asked: RatesAsked) -> Rates | str:
        env = self._plan["client_env"] | {"MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        try:
            rates: Rates = json.loads(ask_in_build(self._machine, self._plan, "rates", asked, env, _TIMEOUT_SECONDS))
        except NoAnswer as why:
            return str(why)
        return rates


def _layout_key(host: HostRecord, asked: RatesAsked) -> str:
    """The key of some cores on this hardware. A cloud instance can come back from a stop with another CPU."""
    return digest([host["cpu"], host["logical_cpus"], host["numa_nodes"], asked["cpus"], asked["dtypes"]])
