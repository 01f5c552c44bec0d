"""Reads prompt files and picks subsets of them, on a host or for `vllm-fleet subset`."""
