"""Plumbing for the controller and the agent alike. It needs only the standard library."""
