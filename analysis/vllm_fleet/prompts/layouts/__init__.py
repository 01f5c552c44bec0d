"""The layouts of logs and of other providers' APIs. To add one, write its file and list it here."""

from vllm_fleet.prompts.layouts.anthropic import Anthropic
from vllm_fleet.prompts.layouts.base import Layout
from vllm_fleet.prompts.layouts.bedrock import Bedrock
from vllm_fleet.prompts.layouts.langfuse import Langfuse
from vllm_fleet.prompts.layouts.length_traces import LengthTrace
from vllm_fleet.prompts.layouts.litellm import LiteLlm
from vllm_fleet.prompts.layouts.openai_chat import OpenAiChat
from vllm_fleet.prompts.layouts.openai_responses import OpenAiResponses
from vllm_fleet.prompts.layouts.opentelemetry import OpenTelemetry
from vllm_fleet.prompts.layouts.vercel_ai import VercelAi

LAYOUTS: tuple[Layout, ...] = (
    Langfuse(),
    OpenTelemetry(),
    LiteLlm(),
    Bedrock(),
    Anthropic(),
    OpenAiChat(),
    OpenAiResponses(),
    VercelAi(),
    LengthTrace(),
)
