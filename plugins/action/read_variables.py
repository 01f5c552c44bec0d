"""Hands a host's checked variables to a command, with no login."""

from ansible_collections.vllm_fleet.cpu.plugins.plugin_utils.action import FleetAction
from vllm_fleet.control.check_variables import hand_over_study


class ActionModule(FleetAction):
    function = hand_over_study
    argument_spec = {"folder": {"type": "path", "required": True}}  # A private one on the controller.
