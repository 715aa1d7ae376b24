"""Each rule of the CSV line table, with a file in which it decides a known line."""

from contextlib import suppress

import pytest

from bayes_tasks import InputError, read_table
from bayes_tasks.io.csv.lines import rules

HEADER = "id,home,amount\n"
BODY = "".join(f"{n + 1},{('rent', 'own')[n % 2]},{7 * n + 10}\n" for n in range(20))
TABLE = HEADER + BODY
TEXT_FIRST_TABLE = "home,id,amount\n" + "".join(
    f"{('rent', 'own')[n % 2]},{n + 1},{7 * n + 10}\n" for n in range(20)
)

# By rule name: a file, the number of a line that the rule decides, and any settings.
EXAMPLES = {
    "leading_ruler": ("-----\n" + TABLE, 1, {}),
    "leading_comment": ("# exported today\n" + TABLE, 1, {}),
    "start_at_known_names": (TABLE, 1, {"missing_in": {"amount": [-1]}}),
    "sparse_title": ("Loans\n" + TABLE, 1, {}),
    "detached_title": ("Loans,North,March\n\n" + TABLE, 1, {}),
    "header_enabled": (TABLE, 1, {"header": True}),
    "header_disabled": (BODY, 1, {"header": False}),
    "known_names": (TABLE, 1, {"columns": ["id", "home", "amount"]}),
    "names_configured": (BODY, 1, {"columns": ["id", "home", "amount"]}),
    "proven_header": (TABLE, 1, {}),
    "text_header": ("town,home\nBath,own\nYork,rent\n", 1, {}),
    "first_record": (BODY, 1, {}),
    "unclear_header": ("own,yes\nrent,yes\nown,yes\n", 1, {}),
    "survey_subheader": (HEADER + ",Response,Open-Ended Response\n" + BODY, 2, {}),
    "numeric_record": (TABLE, 2, {}),
    "header_underline": (HEADER + "--,--,--\n" + BODY, 2, {}),
    "repeated_header": (TABLE + TABLE, 22, {}),
    "ruler": (TABLE + "------\n" + BODY, 22, {}),
    "comment": (TABLE + "# paused\n" + BODY, 22, {}),
    "note": (TABLE + "(20 rows)\n", 22, {}),
    "start_of_body": (HEADER + TABLE, 2, {}),
    "leading_total": (HEADER + "Total,,1530\n" + BODY, 2, {}),
    "labeled_record": (HEADER + "Total,own,12\n" + BODY, 2, {}),
    "units": (HEADER + ",,EUR\n" + BODY, 2, {}),
    "possible_subheader": (HEADER + "UInt32,String,Float64\n" + BODY, 2, {}),
    "skipped_ragged_row": (TABLE + "21,own\n" + BODY, 22, {"skip_ragged_rows": True}),
    "ragged_row": (TABLE + "21,own\n" + BODY, 22, {}),
    "stray_quote": (TABLE + '1,a,"5\n2,b,6"\n' + BODY, 22, {}),
    "single_column": ("id\n" + "1\n2\n3\n4\n" + "all of them\n5\n", 6, {}),
    "section_title": (TABLE + "Region North,,\n" + BODY, 22, {}),
    "other_header": (TABLE + "key,town,age\n" + BODY, 22, {}),
    "possible_comment": (TABLE + "#21,own,5\n" + BODY, 22, {}),
    "subtotal": (TABLE + "Subtotal,,1530\n" + BODY, 22, {}),
    "truncated_record": (TABLE + "21", 22, {}),
    "keyed_footnote": (TABLE + "\nSymbol legend:\nx,suppressed\n", 24, {}),
    "text_footnote": (TABLE + "All figures are provisional\n", 22, {}),
    "possible_delimited_footnote": (TABLE + "\nExported by,Al,\n", 23, {}),
    "possible_text_footnote": (TEXT_FIRST_TABLE + "All of these are provisional,,\n", 22, {}),
    "chance_totals": ("name,claims\nAnn,1\nBob,2\nCy,1\nDee,4\n", 5, {}),
    "chance_averages": ("name,age,children\nAnn,30,1\nBob,41,2\nMax,41,2\n", 4, {}),
    "totals": (TABLE + "Total,,1530\n", 22, {}),
    "averages": (TABLE + "Average,,76.5\n", 22, {}),
    "inexact_summary": (TABLE + "Total,,1500\n", 22, {}),
    "unlabeled_means": (TEXT_FIRST_TABLE + ",10.5,76.5\n", 22, {}),
}


def test_every_rule_has_a_unique_name_and_an_example():
    assert [rule.name for rule in rules.RULES] == list(EXAMPLES)


@pytest.mark.parametrize("rule_name", EXAMPLES)
def test_rule_is_the_first_match_for_its_example(rule_name, tmp_path, monkeypatch):
    content, line_number, settings = EXAMPLES[rule_name]
    find_rule = rules.find_rule
    matches = []

    def record_match(line):
        rule = find_rule(line)
        if rule:
            matches.append((rule.name, line.row.line_numbers[0]))
        return rule

    monkeypatch.setattr(rules, "find_rule", record_match)
    (tmp_path / "t.csv").write_text(content)
    with suppress(InputError):
        read_table(tmp_path / "t.csv", **settings)
    assert (rule_name, line_number) in matches
