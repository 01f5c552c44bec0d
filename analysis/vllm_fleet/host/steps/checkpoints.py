"""Makes the checkpoint of each model with `quantize`, from the calibration that all hosts share."""

from vllm_fleet.contract.checkpoints import CheckpointOrder
from vllm_fleet.host.inspect.installed import made_checkpoints
from vllm_fleet.host.provision.run_quantizer import can_quantize, run_quantizer
from vllm_fleet.host.provision.step_context import Setup

IS_LONG = True
BLOCKS_LAUNCH = False  # A checkpoint that could not be made costs only its own runs.


def check(setup: Setup) -> list[str]:
    return [order["path"] for order in _orders(setup)]


def apply(setup: Setup) -> None:
    for order in _orders(setup):
        # Without either, an earlier step has said why.
        if (calibration := setup.calibrations.get(order["path"])) and can_quantize(setup, order):
            with setup.may_fail(f"fleet_models.{order['name']}"):
                run_quantizer(setup, order, calibration)


def _orders(setup: Setup) -> list[CheckpointOrder]:
    made = made_checkpoints(setup.paths)
    return [order for order in setup.checkpoint_orders if order["path"] not in made]
