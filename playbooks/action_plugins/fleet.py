"""Runs one step of vllm_fleet.control for a host."""

from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

try:
    from vllm_fleet.common.errors import FleetError
    from vllm_fleet.control.remote import Refusal, Remote, SkippedInCheckMode, plain
    from vllm_fleet.control.step_table import STEPS
except ModuleNotFoundError as missing:
    raise AnsibleError(
        f"This Ansible's Python has no {missing.name}. Run `make install`, then use .venv/bin/ansible-playbook."
    ) from None


class ActionModule(ActionBase):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        arguments = plain(self._task.args)
        remote = Remote(self, task_vars or {})
        step = arguments.pop("step")
        try:
            result = STEPS[step](remote, **arguments)
        except SkippedInCheckMode as skipped:
            result = {"skipped": True, "msg": str(skipped)}
        except FleetError as error:
            result = {"failed": True, "msg": str(error), "refused": isinstance(error, Refusal)}
        except OSError as error:
            result = {"failed": True, "msg": f"On the controller: {error}. Check fleet_results_dir and its disk."}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        return {
            "changed": False,
            "step": step,
            **result,
            **({"ansible_facts": remote.discovered} if remote.discovered else {}),
        }
