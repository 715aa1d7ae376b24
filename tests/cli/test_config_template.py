"""The config that the `init` command writes."""

import csv
import re

import yaml

from bayes_tasks.cli.config_template import render_config_template
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.preprocessing.schema_settings import SchemaSettings

YAML_INJECTION = 'x"\nstore: /elsewhere # \u2028no: 1'


def test_template_lists_inferred_settings_and_escapes_strings(tmp_path):
    header = ["key", "007", YAML_INJECTION, "no"]
    rows = [
        [f"K{index}", f"{index % 20},5", "ab"[index % 2], ["é", YAML_INJECTION][index % 2]]
        for index in range(60)
    ]
    with (tmp_path / "loans.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Loans"], header, *rows])

    template = render_config_template(str(tmp_path), "no", SchemaSettings(missing=["-1"]))

    config = yaml.safe_load(template)
    assert list(config) == ["name", "data", "structure"]
    assert config["data"] == {"source": str(tmp_path), "target": "no", "missing": ["-1"]}

    uncommented = yaml.safe_load(re.sub(r'(?m)^  # (?=\w+:|  ")', "  ", template))["data"]
    del uncommented["source"]
    settings = SchemaSettings.parse(uncommented)
    assert (settings.encoding, settings.delimiter, settings.decimal) == ("utf-16", ";", ",")
    assert (settings.skip_lines, settings.id) == (1, ["key"])
    assert settings.types == {"key": "code", "007": "number", YAML_INJECTION: "category"}


def test_template_applies_and_keeps_time_format(tmp_path):
    lines = [f"0{day}/03/2025,{day > 4}" for day in range(1, 10)] * 20
    (tmp_path / "loans.csv").write_text("\n".join(["opened,bad", *lines]))
    template = render_config_template(str(tmp_path), "bad", DataSettings(time_format="%d/%m/%Y"))
    assert yaml.safe_load(template)["data"]["time_format"] == "%d/%m/%Y"
    assert '"opened": date  # A date. The model reads' in template
