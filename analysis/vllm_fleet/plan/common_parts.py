"""What a study's plan and a serving plan have in common: builds, models, files, and how each server is described."""

from dataclasses import dataclass

from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract.facts import HostFacts, Installed
from vllm_fleet.contract.plan import NamedServer, OwnServer, Provisioning, ServerAtUrl
from vllm_fleet.contract.run_record import HostRecord
from vllm_fleet.kinds.base import ClientKind
from vllm_fleet.plan.checkpoints import checkpoint_order
from vllm_fleet.plan.distro import os_packages, package_manager
from vllm_fleet.plan.installs import plan_build
from vllm_fleet.plan.log_needs import LogNeeds
from vllm_fleet.plan.models import found_model, plan_model
from vllm_fleet.plan.server_command import ServerCommand
from vllm_fleet.plan.sized_servers import FittedServer, SizedServers, UrlServer
from vllm_fleet.plan.transfers import Staging
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import Server
from vllm_fleet.upstream.flags import TRUST_REMOTE_CODE, is_switched_on, paths_in


@dataclass
class Software:
    """The builds and models that sized servers need on a host. Raises FleetError if a file or a wheel cannot be had."""

    study: Study
    facts: HostFacts
    installed: Installed
    sized: SizedServers
    paths: HostPaths

    def __post_init__(self) -> None:
        study, facts = self.study, self.facts
        self.staging = Staging(self.paths)
        builds = dict.fromkeys([study.client, *(server.build for server in self.sized.servers)])
        self.builds = {name: plan_build(name, study, facts, self.staging) for name in builds}
        self.client = self.builds[study.client]
        models = dict.fromkeys(server.model for server in self.sized.servers)
        self.models = {name: plan_model(name, study, facts, self.installed, self.staging) for name in models}
        orders = [checkpoint_order(name, study, found_model(name, study, facts), self.staging) for name in models]
        self.checkpoint_orders = list(filter(None, orders))

    def provisioning(self, host: HostRecord) -> Provisioning:
        """Return what the roles need of any plan. Call it once every file has been staged."""
        study = self.study
        systemd = study.supervisor == "systemd"
        return {
            "host": host,
            "paths": self.paths.names(),
            "systemd": systemd,
            "user": study.user if systemd else None,
            "package_manager": package_manager(self.facts),
            "os_packages": os_packages(study, self.facts),
            "client_build": study.client,
            "models": self.models,
            "weight_hashes": self.facts["weight_hashes"],
            "uploads": list(self.staging.uploads.values()),
            "downloads": self.staging.downloads,
            "timeouts": {"start": study.start_timeout, "run": study.run_timeout, "stall": study.stall_timeout},
        }

    def command(self, fitted: FittedServer) -> ServerCommand:
        build = self.builds[fitted.server.build]
        model = self.models[fitted.server.model]
        return ServerCommand(fitted.settings, build, model, fitted.layout.rank_nodes, fitted.needs.other_names)

    def own_server(self, fitted: FittedServer, port: int) -> OwnServer:
        """Return a sized server's part of a plan, listening on loopback."""
        command = self.command(fitted)
        named = paths_in(fitted.settings.extra_args)
        return {
            **_named_server(fitted.server, f"http://127.0.0.1:{port}"),
            "other_names": list(fitted.needs.other_names),
            "examples": self._staged_examples(fitted.needs),
            "build": fitted.server.build,
            "settings": fitted.settings.in_effect().as_recorded(),
            "reasons": fitted.reasons,
            "warnings": fitted.layout.warnings,
            "client_cpus": fitted.layout.client_cpus,
            "preload_is_set": fitted.server.settings.preload != "auto",
            "argv": command.serve_argv(port),
            "env": command.env(self.paths),
            "file_hashes": {path: sha256 for path, sha256 in self.facts["file_hashes"].items() if path in named},
        }

    def server_at(self, at_url: UrlServer, url: str) -> ServerAtUrl:
        named = _named_server(at_url.server, base_url(url))
        named["examples"] = self._staged_examples(at_url.needs)
        return {**named, "build": None, "settings": None, "client_cpus": None, "argv": None, "env": None}

    def _staged_examples(self, needs: LogNeeds) -> list[str]:
        return list(dict.fromkeys(map(self.staging.stage_private, needs.examples)))


def base_url(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


def _named_server(server: Server, url: str) -> NamedServer:
    workloads = server.workloads.values()
    return {
        "name": server.name,
        "model": server.model,
        "variant": server.variant,
        "url": url,
        "workloads": list(server.workloads),
        "needs_chat": any(
            isinstance(each.rules, ClientKind) and each.rules.needs_chat(each.dataset) for each in workloads
        ),
        "trust_remote_code": is_switched_on(server.settings.extra_args, TRUST_REMOTE_CODE),
        "reasons": {},
        "warnings": [],
        "file_hashes": {},
    }
