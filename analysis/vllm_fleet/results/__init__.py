"""Stored runs, ours and other tools', read into one shape."""
