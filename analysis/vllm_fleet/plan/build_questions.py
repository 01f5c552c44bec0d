"""Plans the checks of whether each build accepts its servers' arguments, and applies their answers to the plan."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hashing import digest
from vllm_fleet.common.secrets import MASK, without_concealed
from vllm_fleet.contract.build_questions import BuildQuestion, Topic
from vllm_fleet.contract.facts import FoundModel
from vllm_fleet.contract.plan import BuildPlan, PlannedPoint
from vllm_fleet.contract.starts import is_later_slice
from vllm_fleet.plan.common_parts import Software
from vllm_fleet.plan.server_command import base_env
from vllm_fleet.plan.sized_servers import FittedServer, compiles
from vllm_fleet.upstream import flags
from vllm_fleet.upstream.bench_arguments import WARMUPS
from vllm_fleet.upstream.known_failures import remedy_for

_ANY_PORT = 8000
_VARYING = re.compile(r"[0-9.]+|/.*|https?://.*")  # A number or a place, which no build refuses in a client.
_QUANTIZATION_FILE = re.compile(r"quant\w*_config\.json")
_REMEDIES: dict[Topic, str] = {
    "engine": "Correct the server's settings, or use another model or fleet_vllm_version.",
    "client": "Name a newer build as fleet_client_build, or leave out the workload's key that needs this.",
    "compiler": "Install g++ and the headers of the build's Python, or name a compiler as CXX in fleet_extra_env.",
}


@dataclass
class BuildQuestions:
    """Gathers the questions that have no answer yet, and applies those that have."""

    software: Software
    unanswered: dict[str, BuildQuestion] = field(default_factory=dict)

    def skip_refused(self, points: Sequence[PlannedPoint] | None = None) -> bool:
        """Skip the servers that their builds refuse, and return whether there were any. Serving has no `points`."""
        sized = self.software.sized
        refused = []
        for fitted in sized.fitted:
            name = fitted.server.name
            own: Sequence[PlannedPoint | None] = [None]
            if points is not None:
                own = [point for point in points if point["server"] == name and not is_later_slice(point)]
            by_point = [list(self._refusals(self._about(fitted, point))) for point in own]
            reasons = list(dict.fromkeys(reason for each in by_point for reason in each))
            if all(by_point):
                sized.skip(fitted.server, fitted.server.build, reasons)
                refused.append(fitted)
            elif reasons:
                sized.warn(f"Some runs of {name} will fail. {' '.join(reasons)}")
        sized.fitted = [fitted for fitted in sized.fitted if fitted not in refused]
        return bool(refused)

    def choose_parsers(self) -> bool:
        """Give each server parsers that its build has, or skip it. Return whether any was skipped."""
        sized = self.software.sized
        kept = []
        for fitted in sized.fitted:
            try:
                tool = self._parsers_at_hand(fitted, "tool_parser", fitted.needs.tool_parsers)
                reasoning = self._parsers_at_hand(fitted, "reasoning_parser", fitted.needs.reasoning_parsers)
            except FleetError as error:
                sized.skip(fitted.server, fitted.server.build, [str(error)])
            else:
                kept.append(
                    replace(fitted, needs=replace(fitted.needs, tool_parsers=tool, reasoning_parsers=reasoning))
                )
        any_skipped = len(kept) < len(sized.fitted)
        sized.fitted = kept
        return any_skipped

    def _parsers_at_hand(self, fitted: FittedServer, setting: str, wanted: tuple[str, ...]) -> tuple[str, ...]:
        if not wanted or any("parser-plugin" in flag.name for flag in flags.parse_flags(fitted.settings.extra_args)):
            return wanted
        build = self.software.builds[fitted.server.build]
        question = self._question("parsers", build, self._env(fitted), [])
        answer = self.software.installed["answers"].get(question["key"])
        if answer is None:
            self.unanswered.setdefault(question["key"], question)
        if not (answer and "parsers" in answer):
            return wanted
        listed = answer["parsers"][setting]
        if at_hand := tuple(name for name in wanted if name in listed):
            return at_hand
        raise FleetError(
            f"vLLM {build['version']} has no {setting.replace('_', ' ')} {wanted[0]}. "
            f"Take a newer fleet_vllm_version, or set fleet_{setting} to one of {', '.join(listed)}."
        )

    def as_accepted(self, point: PlannedPoint) -> PlannedPoint:
        """Return the point, without its warm-ups if it is an offline batch whose build has none."""
        sized = self.software.sized
        fitted = sized.fitted_named(point["server"])
        if not fitted or not _has_own_engine(point):
            return point
        assert point["argv"]
        answer = self.software.installed["answers"].get(self._of_engine(fitted, point["argv"])["key"])
        if not answer or WARMUPS not in answer["lacks"]:
            return point
        version = self.software.builds[fitted.server.build]["version"]
        sized.warn(f"vLLM {version} has no warm-ups for an offline batch, so its first requests are measured cold.")
        workload = point["workload"].copy()
        workload["warmups"] = 0
        return {**point, "argv": flags.without_flag(point["argv"], WARMUPS), "workload": workload}

    def _refusals(self, questions: Iterator[BuildQuestion]) -> Iterator[str]:
        sized = self.software.sized
        for question in questions:
            answer = self.software.installed["answers"].get(question["key"])
            build = f"vLLM {self.software.builds[question['build']]['version']}"
            if answer is None:
                self.unanswered.setdefault(question["key"], question)
            elif answer["verdict"] == "unknown":
                sized.warn(f"{build} could not be asked in advance, so a server may yet fail ({answer['words']}).")
            elif answer["verdict"] == "refused":
                what = "cannot compile" if question["topic"] == "compiler" else "refuses it"
                known = None if question["topic"] == "client" else remedy_for(answer["words"])
                remedy = known or _REMEDIES[question["topic"]]
                yield f'{build} {what}: "{answer["words"]}" {remedy}'

    def _about(self, fitted: FittedServer, point: PlannedPoint | None) -> Iterator[BuildQuestion]:
        if point and point["argv"] and _has_own_engine(point):
            yield self._of_engine(fitted, point["argv"])
        else:
            yield self._of_engine(fitted, self.software.command(fitted).serve_argv(_ANY_PORT))
        if point and point["argv"] and not _has_own_engine(point):
            yield self._of_client(point["argv"])
        if compiles(fitted.server):
            yield self._question("compiler", self.software.builds[fitted.server.build], self._env(fitted), [])

    def _of_engine(self, fitted: FittedServer, argv: list[str]) -> BuildQuestion:
        build = self.software.builds[fitted.server.build]
        model = self.software.models[fitted.server.model]
        found = fitted.found
        arguments = argv[1:]
        for flag in flags.parse_flags(arguments):  # The build is told no secret, and the mask may be no valid value.
            if MASK in "".join(flag.words):
                arguments = flags.without_flag(arguments, flag.spelling)
        question = self._question("engine", build, self._env(fitted), [arguments, model["revision"]])
        question["arguments"] = arguments
        question["optional"] = [WARMUPS]
        settings = fitted.settings
        given = [*settings.extra_args, *settings.extra_env.values(), settings.speculative_config or ""]
        question["depends_on_host"] = any("/" in text for text in given)
        question["model"] = model["path"]
        if not model["local"]:
            question["configs"] = {"config.json": found["config"], **found["side_configs"]}
            question["lacks_files"] = _needs_more_files(found, flags.is_switched_on(arguments, flags.TRUST_REMOTE_CODE))
        return question

    def _of_client(self, argv: list[str]) -> BuildQuestion:
        build = self.software.client
        shape = [word for word in flags.without_flag(argv[1:], flags.MODEL) if not _VARYING.fullmatch(word)]
        question = self._question("client", build, self._build_env(build), shape)
        question["arguments"] = argv[1:]
        return question

    def _env(self, fitted: FittedServer) -> dict[str, str]:
        """Return a server's variables without those that sizing chose, so that one process can ask about many."""
        build = self.software.builds[fitted.server.build]
        return self._build_env(build) | without_concealed(fitted.settings.extra_env)

    def _build_env(self, build: BuildPlan) -> dict[str, str]:
        compiler = {"CXX": build["compiler"]} if build["compiler"] else {}
        return compiler | without_concealed(base_env(build, self.software.paths))

    def _question(self, topic: Topic, build: BuildPlan, env: dict[str, str], subject: object) -> BuildQuestion:
        # What is in a user's own venv, or behind an image's name, may change while the build's folder stays.
        facts = self.software.facts
        contents = [facts["venvs"].get(build["venv"] or ""), facts["images"].get(build["image"] or "")]
        return {
            "key": digest([topic, build["folder"], contents, env, subject]),
            "build": build["name"],
            "topic": topic,
            "env": env,
            "arguments": [],
            "optional": [],
            "model": None,
            "configs": {},
            "lacks_files": False,
            "depends_on_host": topic == "compiler",
        }


def _needs_more_files(found: FoundModel, runs_its_code: bool) -> bool:
    others = [name for name in found["files"] if name not in found["side_configs"]]
    return any(_QUANTIZATION_FILE.fullmatch(name) or (runs_its_code and name.endswith(".py")) for name in others)


def _has_own_engine(point: PlannedPoint) -> bool:
    return point["unit"] != point["server"]
