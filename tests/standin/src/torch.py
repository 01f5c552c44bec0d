"""As much of torch as proving an install and measuring a ceiling need."""

import math
import os
import time
from types import SimpleNamespace

__version__ = "2.13.0+cpu"
ops = SimpleNamespace(_C=SimpleNamespace())
backends = SimpleNamespace(mkldnn=SimpleNamespace(is_available=lambda: False))
float32 = float16 = bfloat16 = int8 = None


class CppCompileError(Exception):
    pass


def ones(size, dtype=None):
    return [1] * size if isinstance(size, int) else size


def compile(function):
    if error := os.environ.get("STANDIN_COMPILE_ERROR"):
        raise CppCompileError(f"C++ compile error\n\nOutput:\ncc1plus: error: {error}")
    return len


def set_num_threads(count):
    if not os.environ.get("STANDIN_READ_GB_S"):
        raise RuntimeError("the stand-in has no hardware")


def sum(shape):
    _compute_for(4 * math.prod(shape) / float(os.environ["STANDIN_READ_GB_S"]) / 1e9)


def mv(shape, vector):
    """At half the speed of the memory, as on AMD."""
    sum(shape)
    sum(shape)


def mm(shape, other):
    _compute_for(2 * shape[0] ** 3 / float(os.environ.get("STANDIN_MATRIX_GFLOP_S", "100")) / 1e9)


_int_mm = mm


def _compute_for(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass
