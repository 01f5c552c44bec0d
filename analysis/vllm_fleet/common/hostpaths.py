"""Where things live on a host. The service account can write only below `data`."""

from pathlib import Path

AGENT_UNIT = "vllm-fleet-agent.service"
UNIT_PREFIX = "vllm-fleet-"
SERVING_PREFIX = f"{UNIT_PREFIX}serving-"
UNITS = Path("/etc/systemd/system")
MODEL_MARKER = ".fleet-model.json"


class HostPaths:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        self.marker = self.root / ".vllm-fleet"
        self.tools = self.root / "tools"
        self.config = self.root / "config"
        self.agent = self.config / "agent"
        self.agent_archive = self.config / "agent.pyz"
        self.secrets = self.config / "secrets.json"
        self.plan = self.config / "plan.json"
        self.staged = self.config / "serving"
        self.builds = self.root / "builds"
        self.files = self.root / "files"
        self.subsets = self.root / "subsets"
        self.studies = self.root / "studies"
        self.state = self.root / "state"
        self.active = self.state / "active.json"
        self.lock = self.state / "agent.lock"
        self.server_log = self.state / "server.log"
        self.serving = self.state / "serving"
        self.paused = self.state / "serving-paused"
        self.data = self.root / "data"
        self.models = self.data / "models"
        self.home = self.data / "home"
        self.offline_result = self.home / "throughput.json"
        self.scratch = self.data / "scratch"
