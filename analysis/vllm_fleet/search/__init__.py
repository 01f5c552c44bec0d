"""Searches that run several studies in turn: tuning and capacity."""
