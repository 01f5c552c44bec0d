"""The kinds of file that we store, and the version of their format. docs/internals/results-format.md describes them."""

FORMAT_VERSION = 2  # Of every kind. Raising it takes a new step in migrations/.

RUN_FORMAT = "vllm-fleet-run"
STUDY_FORMAT = "vllm-fleet-study"
TUNING_FORMAT = "vllm-fleet-tuning"
DECISION_FORMAT = "vllm-fleet-decision"
MANIFEST_FORMAT = "vllm-fleet-manifest"
REPORT_FORMAT = "vllm-fleet-report"
# These files carry only the version.
ACTIVE_STUDY_FORMAT = "active study"
LAUNCHED_PLAN_FORMAT = "launched plan"
SERVED_SERVER_FORMAT = "served server"  # An item of proven.json.
JOURNAL_FORMAT = "search journal"
