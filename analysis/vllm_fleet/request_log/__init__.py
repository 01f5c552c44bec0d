"""Reads a whole request log on the controller: its profile, a fair sample, and examples of each shape."""
