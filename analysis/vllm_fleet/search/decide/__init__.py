"""`vllm-fleet decide`: from a log, some models and some hosts to one order. See docs/decide.md."""
