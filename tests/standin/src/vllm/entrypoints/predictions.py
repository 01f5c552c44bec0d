"""What the model predicts. It goes by the last token alone, and damage moves the odds to its second choice."""

import math
import zlib

_ODDS = [0.6, 0.2, 0.08, 0.04, 0.02, 0.01, 0.005, 0.0025]


def token_ids(words):
    return [zlib.crc32(word.encode()) % 1000 for word in words]


def _prediction(tokens, position, knobs, is_decoding=False):
    damage = knobs.damage + (5 if (is_decoding and knobs.break_decoding) or 0 < knobs.break_beyond < position else 0)
    odds = [_ODDS[0] * math.exp(-damage), _ODDS[1] + _ODDS[0] * (1 - math.exp(-damage)), *_ODDS[2:]]
    return {1000 + (tokens[position - 1] + rank) % 1000: math.log(each) for rank, each in enumerate(odds)}, damage


def scores(body, length, knobs):
    """The keys of a choice that a request with token ids asked for."""
    tokens = list(body["prompt"])
    if "prompt_logprobs" in body:
        offers = []
        for position in range(1, len(tokens)):
            prediction, damage = _prediction(tokens, position, knobs)
            prediction.setdefault(tokens[position], -7.0 - damage)
            offers.append({token: {"logprob": logprob} for token, logprob in prediction.items()})
        return {"prompt_logprobs": [None, *offers]}
    offers = []
    for _ in range(length):
        prediction, _ = _prediction(tokens, len(tokens), knobs, is_decoding=bool(offers))
        tokens.append(max(prediction, key=prediction.get))
        offers.append({f"token_id:{token}": logprob for token, logprob in prediction.items()})
    return {"logprobs": {"tokens": [f"token_id:{token}" for token in tokens[-length:]], "top_logprobs": offers}}
