"""Sends a server real requests from its log, and accepts it only if it copes with them."""
