"""As much of torch as proving an install needs."""

from types import SimpleNamespace

__version__ = "2.13.0+cpu"
ops = SimpleNamespace(_C=SimpleNamespace())
