import numpy as np
import pyarrow as pa
import pytest

from bayes_tasks.io.csv.dictionary_encoding import encode_dictionary

# These differ only in length, in NUL bytes, or in one byte between the first and last word.
SIMILAR_STRINGS = ["a", "a\0", "\0", "\0\0", "é", "xxxxxxxxyxxxxxxx"]
SIMILAR_STRINGS += ["x" * length for length in range(1, 17)]


@pytest.mark.parametrize(
    "values",
    [
        [None],
        ["only"],
        [None, *SIMILAR_STRINGS],
        [*SIMILAR_STRINGS, "12345678a12345678", "12345678b12345678"],
        [None, *map(str, range(1000))],
        list(map(str, range(1001))),
    ],
)
def test_encoding_matches_arrow(values):
    rows = np.random.default_rng(0).integers(len(values), size=16_001)
    strings = pa.array(values, pa.string()).take(rows)

    actual = encode_dictionary(strings)

    actual.validate(full=True)
    assert actual.equals(strings.dictionary_encode())
