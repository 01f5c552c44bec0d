"""Provision, benchmark and compare vLLM on CPU servers."""

__all__: list[str] = []
