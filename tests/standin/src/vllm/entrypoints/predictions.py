"""What the model predicts. It repeats what followed the same words before, and damage moves the odds away from that."""

import math
import zlib

_ODDS = [0.6, 0.2, 0.08, 0.04, 0.02, 0.01, 0.005, 0.0025]
_REMEMBERED = 12


def token_ids(words):
    return [zlib.crc32(word.encode()) % 1000 for word in words]


class _Reader:
    def __init__(self, knobs):
        self.knobs = knobs
        self.tokens = []
        self._followers = {}

    def read(self, token):
        self._followers.setdefault(tuple(self.tokens[-_REMEMBERED:]), token)
        self.tokens.append(token)

    def predict(self, is_decoding=False):
        knobs = self.knobs
        is_broken = (is_decoding and knobs.break_decoding) or 0 < knobs.break_beyond < len(self.tokens)
        damage = knobs.damage + (5 if is_broken else 0)
        odds = [_ODDS[0] * math.exp(-damage), _ODDS[1] + _ODDS[0] * (1 - math.exp(-damage)), *_ODDS[2:]]
        choices = [1000 + (self.tokens[-1] + rank) % 1000 for rank in range(len(odds))]
        choices[0] = self._followers.get(tuple(self.tokens[-_REMEMBERED:]), choices[0])
        return dict(zip(choices, map(math.log, odds), strict=True)), damage


def scores(body, length, knobs):
    """The keys of a choice that a request with token ids asked for."""
    reader = _Reader(knobs)
    offers = []
    for token in body["prompt"]:
        if reader.tokens and "prompt_logprobs" in body:
            prediction, damage = reader.predict()
            prediction.setdefault(token, -7.0 - damage)
            offers.append({each: {"logprob": logprob} for each, logprob in prediction.items()})
        reader.read(token)
    if "prompt_logprobs" in body:
        return {"prompt_logprobs": [None, *offers]}
    for _ in range(length):
        prediction, _ = reader.predict(is_decoding=bool(offers))
        reader.read(max(prediction, key=prediction.get))
        offers.append({f"token_id:{token}": logprob for token, logprob in prediction.items()})
    return {"logprobs": {"tokens": [f"token_id:{token}" for token in reader.tokens[-length:]], "top_logprobs": offers}}
