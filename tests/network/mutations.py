"""Seeded mutation of file content, for fuzzing the parsers."""

import random
import re

_REPLACEMENT_TOKENS = [
    *(bytes([byte]) for byte in b"(){}[]<>\"';,|=%#&*:\\/\n\0\xff-"),
    *b'nan inf -1 0 1e999 99999999999999999999 /* // () [] {} "" *yesno &amp; \xc3\xa9'.split(),
]


def mutate_content(content, seed):
    """Return `content` with a few tokens deleted, repeated, replaced or swapped, or truncated."""
    rng = random.Random(seed)
    tokens = re.findall(rb"[\w.]+|\s+|.", content, re.DOTALL)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        index, other_index = rng.randrange(len(tokens)), rng.randrange(len(tokens))
        span = slice(index, index + rng.choice([1, 1, 3, 12]))
        match rng.randrange(12):
            case 0 | 1 | 2:
                tokens[span] = [b""]
            case 3 | 4:
                tokens[span] *= 2
            case 5 | 6 | 7:
                tokens[index] = rng.choice(_REPLACEMENT_TOKENS)
            case 8 | 9 | 10:
                tokens[index], tokens[other_index] = tokens[other_index], tokens[index]
            case _:
                del tokens[index + 1 :]
    return b"".join(tokens)
