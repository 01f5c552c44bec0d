"""A stand-in for vLLM in tests. It has vLLM's commands, endpoints and files, and runs no model."""

from vllm._version import __version__

__all__ = ["__version__"]
