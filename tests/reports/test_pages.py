"""Whole training reports in a browser: no label overlaps, is clipped or is too small."""

import numpy as np
import pandas as pd
import pytest

from bayes_tasks.reports.document import Report
from tests.public_data import get_public_path
from tests.reports.browser import find_label_problems, open_browser
from tests.serverless_flows import train

pytestmark = pytest.mark.slow

CLASSES = ["phyllosticta-leaf-spot", "diaporthe-pod-&-stem-blight", "$5 to $10", "収入", "rare"]
LONG_NAME = "frequency_of_the_word_{}_in_the_body_of_the_message_as_a_percentage"


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


def simulate_strikes(row_count, seed):
    """Return what makes the public tables hard to draw: dates, text, codes, long names, classes."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(5, row_count, p=[0.35, 0.3, 0.2, 0.1, 0.05])

    def draw_related(count):
        shifted = labels * count // 5 + rng.integers(1 + count // 3, size=row_count)
        return shifted % count

    days = 365 * rng.integers(9, size=row_count) + draw_related(360)
    words = np.array(["flock", "gulls", "carcass", "runway", "engine"])
    is_related = rng.random(row_count) < 0.5
    remarks = words[np.where(is_related, labels, rng.integers(5, size=row_count))]
    species = draw_related(45)
    return pd.DataFrame(
        {
            "customer": [f"C{seed}-{index}" for index in range(row_count)],
            "churn": np.array(CLASSES)[labels],
            "date": (np.datetime64("1990-01-01") + days).astype(str),
            "species": [f"UNKNOWN BIRD - MEDIUM, VARIANT {index}" for index in species],
            "flight": [f"UA{number}" for number in draw_related(60)],
            "remarks": [f"pilot saw {word} near gate {rng.integers(999)}" for word in remarks],
            LONG_NAME.format("free"): 1e-6 * (species + rng.normal(labels, 3)),
            LONG_NAME.format("money"): np.where(is_related, 1e9 * rng.normal(labels), np.nan),
        }
    )


def test_generated_report_is_readable(project, browser):
    data = {
        "types": {"flight": "code", "species": "category", "remarks": "text"},
        "positive": CLASSES[1],
    }
    project.configure(data=data | {"segments": ["species"], "binning": "quantile"})
    for seed in range(2):
        project.write_table(f"labelled/{seed}.csv", simulate_strikes(1000, seed))
        directory = train(project.config).folder
    report = Report.model_validate_json((directory / "report.json").read_bytes())
    blocks = [block for section in report.sections for block in section.blocks]
    captions = " ".join(block.caption for block in blocks if block.kind == "figure")
    for expected in ("both versions", "Gains", "strongest words", "strongest codes", "Down:"):
        assert expected in captions
    tables = {block.caption: block for block in blocks if block.kind == "table"}
    words = tables["remarks: strongest words"].rows
    assert max(words, key=lambda row: float(row[1]))[0] == "gulls"
    codes = tables["flight: strongest codes"].rows
    assert 12 <= int(max(codes, key=lambda row: float(row[1]))[0].removeprefix("UA")) <= 32
    assert find_label_problems(browser, (directory / "report.html").read_text()) == []


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("business/birds.csv.gz", "several"),
        ("business/flights.csv.gz", "late"),
        ("tables/soybean-large.csv", "class"),
        ("tables/spambase.csv.gz", "class"),
    ],
)
def test_report_of_a_public_table_is_readable(name, target, tmp_path, browser):
    source = get_public_path(name)
    training = train({"store": tmp_path, "data": {"source": str(source), "target": target}})
    assert find_label_problems(browser, (training.folder / "report.html").read_text()) == []
