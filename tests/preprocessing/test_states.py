import pandas as pd
import pytest

from bayes_tasks import fit_parameters


@pytest.mark.parametrize(
    ("letters", "expected_state_count"), [("FN", 2), ("FNY", 3), ("TYN", 3), ("TFYN", 2)]
)
def test_letters_merge_as_booleans_only_in_complete_pairs(letters, expected_state_count):
    frame = pd.DataFrame({"code": list(letters) * 30})

    network = fit_parameters(frame, [])

    assert len(network.states["code"]) == expected_state_count
