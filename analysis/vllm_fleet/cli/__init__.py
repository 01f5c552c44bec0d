"""The vllm-fleet command."""
