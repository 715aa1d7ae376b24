"""Messages as a terminal, a page and a deployment's form show them."""

import pytest

from bayes_tasks.config import RunConfig
from bayes_tasks.flows.form_wording import reword_for_form
from bayes_tasks.reports.run_summaries import find_output_location
from bayes_tasks.reports.wording import SECTION_BY_KEYWORD, qualify_settings, to_plain_text


def test_settings_get_their_section_but_values_and_commands_do_not():
    text = "Set `quote: ''`, or `doubtful_rows` to `keep`; see `score.output` or run `rebuild`."
    assert qualify_settings(text) == (
        "Set `data.quote: ''`, or `data.doubtful_rows` to `keep`; see `score.output` or run "
        "`rebuild`."
    )
    assert to_plain_text("`exclude` names 'a'.") == "data.exclude names 'a'."


def test_each_keyword_is_a_setting_of_its_section():
    for keyword, section in SECTION_BY_KEYWORD.items():
        assert hasattr(getattr(RunConfig(), section), keyword), keyword


def test_commands_and_values_lose_their_backticks():
    text = (
        "Run `bayes-tasks promote v2 a.yaml` or `promote --release`; set `header: true` or `tab`."
    )
    assert "`" not in to_plain_text(text)


@pytest.mark.parametrize(
    "text", ["`types`", "Column '`types`' is absent.", "a`b`c", "5` and 6`", "a `ticks` b"]
)
def test_backticks_in_names_and_values_are_kept(text):
    assert to_plain_text(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("To score them again, pass --rescore.", 'To score them again, turn on "Score again".'),
        ("Add it, or pass --data.", 'Add it, or fill in "File to read".'),
        ("Add it to the config, or pass --target.", "Add it to the config."),
        ("To serve it anyway, run `promote`.", "To serve it anyway, run the promote deployment."),
        (
            "It holds until `promote --release`.",
            'It holds until you run the promote deployment with "Release the rollback".',
        ),
        (
            "Deliver it with --set score.on_drift=deliver.",
            'Deliver it with score.on_drift=deliver in "Settings to change", and "Apply for real".',
        ),
    ],
)
def test_options_become_the_labels_of_the_form(text, expected):
    assert reword_for_form(text) == expected


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        ([], None),
        (["/out/a.parquet"], "/out/a.parquet"),
        (["s3://bucket/out/a.parquet", "s3://bucket/out/b.parquet"], "s3://bucket/out"),
        (["postgresql://host/bank#scores/a-0123456789ab"], "postgresql://host/bank#scores"),
    ],
)
def test_output_location_is_the_file_directory_or_table(outputs, expected):
    assert find_output_location(outputs) == expected
