"""Calibrates each model with `quantize`, unless the controller has brought another host's calibration."""

from vllm_fleet.common.files import read_note
from vllm_fleet.common.hostpaths import calibration_file
from vllm_fleet.contract.checkpoints import CheckpointOrder
from vllm_fleet.host.provision.run_quantizer import can_quantize, run_quantizer
from vllm_fleet.host.provision.step_context import Setup

IS_LONG = True
BLOCKS_LAUNCH = False


def check(setup: Setup) -> list[str]:
    return [f"the calibration of {order['name']}" for order in _orders(setup)]


def apply(setup: Setup) -> None:
    for order in _orders(setup):
        if can_quantize(setup, order):
            with setup.may_fail(f"fleet_models.{order['name']}"):
                run_quantizer(setup, order, calibration=None)


def _orders(setup: Setup) -> list[CheckpointOrder]:
    orders = [order for order in setup.checkpoint_orders if order["path"] not in setup.calibrations]
    return [order for order in orders if not read_note(calibration_file(order["path"]), None)]
