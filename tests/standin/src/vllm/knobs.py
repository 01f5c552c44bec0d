"""Speed and faults, from STANDIN_* variables. A count of 0 turns its fault off."""

import os
from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Knobs:
    token_ms: float = 2.0  # one step, with one request running
    capacity: int = 8  # requests that run at once; the others wait
    instant: int = 0  # a step takes no time, and the client reports the times that a quiet machine would give
    start_seconds: float = 0.0  # a large value is a hang at start
    crash: str = ""  # log this at start and exit 1
    hang_after: int = 0  # stop generating after this many requests; /health still answers
    fail_every: int = 0  # answer every Nth request with HTTP 500
    truncate_every: int = 0  # end every Nth reply at half its length
    preempt_every: int = 0
    ignore_salt: int = 0
    ignore_binding: int = 0
    ignore_middleware: int = 0
    break_calls: int = 0  # leave tool calls in the text
    break_schemas: int = 0  # answer {} to any schema
    damage: float = 0.0  # taken off the log-probability of each right token; noise in an embedding
    break_decoding: int = 0  # predict otherwise while decoding than while reading a prompt
    break_beyond: int = 0  # predict otherwise beyond this position
    change_every: int = 0  # give another reply to one in so many questions
    unlucky_every: int = 0  # give another reply to one in so many seeds, unless the temperature is 0
    cut_at: int = 0  # read only this many tokens of a text to embed or rerank
    template_tokens: int = 0  # added to what /tokenize counts
    lacks: str = ""  # a flag that it does not accept
    refuse: str = ""  # raise this as it reads the model's config
    lacks_triton: int = 0  # as an x86 build from 0.34 without it
    compile_error: str = ""
    compile_at: int = 0  # compile a kernel at the first batch of this many requests
    read_gb_s: float = 0.0  # what torch seems to read on each core; without it there is no ceiling
    matrix_gflop_s: float = 100.0
    show: str = ""  # log this variable and the last unknown argument

    @classmethod
    def from_environment(cls, environment=os.environ):
        types = {f"STANDIN_{field.name.upper()}": field for field in fields(cls)}
        given = {name: value for name, value in environment.items() if name.startswith("STANDIN_")}
        if unknown := given.keys() - types.keys():
            raise SystemExit(f"unknown stand-in variables: {sorted(unknown)}")
        return cls(**{types[name].name: types[name].type(value) for name, value in given.items()})
