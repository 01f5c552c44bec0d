"""Reads the answers in the quality checks, and finds the checks that bear on a server."""
