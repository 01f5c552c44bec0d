"""The quality check of a text generator."""

from __future__ import annotations

from collections.abc import Mapping

from vllm_fleet.contract.metrics import PERPLEXITY
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.quality_check import CheckText, OwnTexts
from vllm_fleet.kinds.base import CheckedServer, CheckKind, ResultJson
from vllm_fleet.kinds.online import ONLINE
from vllm_fleet.kinds.quality.predictions import continue_long_prompts, score_passages
from vllm_fleet.kinds.quality.prompts import CheckPrompts
from vllm_fleet.kinds.quality.replies import answer_questions, answer_rows


class Quality(CheckKind):
    name = "quality"
    task = ModelTask.GENERATE
    listed = (PERPLEXITY,)
    text_file = "quality_check_texts.yml"
    served_as = ONLINE

    def ask(self, server: CheckedServer, text: CheckText, own: Mapping[str, OwnTexts]) -> ResultJson:
        prompts = CheckPrompts(server, text, list(own.values()))
        passages = score_passages(server, prompts.passages())
        continuations = continue_long_prompts(server, prompts.long_prompts())
        replies = answer_questions(server, text["questions"])
        for workload, names in text.get("workloads", {}).items():
            replies += answer_rows(server, names, own[workload]["rows"])
        return {"passages": passages, "continuations": continuations, "replies": replies}


QUALITY = Quality()
