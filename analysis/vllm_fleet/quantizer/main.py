"""The quantizer's entry point. It prints a line for each stage that it begins."""

import json
import sys
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import write_json
from vllm_fleet.common.hostpaths import calibration_file
from vllm_fleet.contract.checkpoints import STAGE_PREFIX, QuantizerJob
from vllm_fleet.quantizer.calibrate import calibrate
from vllm_fleet.quantizer.write_checkpoint import write_checkpoint


def quantize_from_standard_input() -> None:
    job: QuantizerJob = json.load(sys.stdin)
    order = job["order"]
    try:
        Path(order["path"]).mkdir(exist_ok=True)
        if job["calibration"]:
            write_checkpoint(order, job["calibration"], _say)
        else:
            write_json(calibration_file(order["path"]), calibrate(order, job["conversations"], _say))
    except (FleetError, OSError) as error:
        sys.exit(" ".join(str(error).splitlines()))


def _say(stage: str) -> None:
    print(STAGE_PREFIX + stage, flush=True)
