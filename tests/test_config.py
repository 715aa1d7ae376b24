"""Loading and validation of run configs and overrides."""

import pytest

from bayes_tasks import InputError
from bayes_tasks.config import load_config
from bayes_tasks.io.config_files import parse_override


@pytest.fixture
def write_config(tmp_path):
    def write_yaml(text, encoding="utf-8"):
        path = tmp_path / "configs" / "loans.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding)
        return path

    return write_yaml


def test_paths_resolve_against_the_file_and_overrides_against_the_working_directory(
    write_config, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    path = write_config(
        "data: {source: ../in/*.csv}\nscore: {source: s3://bucket/inbox}\nimpute:\n"
    )
    config = load_config(path, {"score.output": "out"})
    assert (config.data.source, config.score.output) == (
        f"{tmp_path}/in/*.csv",
        f"{tmp_path}/out",
    )
    assert config.score.source == "s3://bucket/inbox"
    assert config.store.root == tmp_path / "configs/runs/loans"
    assert load_config(config) == config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_scalars_stay_text(write_config, encoding):
    data = load_config(write_config("data: {target: größe, positive: no, id: 007}", encoding)).data
    assert (data.target, data.positive, data.id) == ("größe", "no", ["007"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("strucure: {}", "unknown setting 'strucure'. Did you mean 'structure'"),
        ("data: {traget: y}", "data: unknown setting 'traget'. Did you mean 'target'"),
        ("structure: {max_parents: many}", "structure.max_parents: .*integer"),
        ("data: {target: a}\ndata: {target: b}", "line 2: 'data' is given twice"),
        ("data: [", "line 2: invalid YAML"),
        ("- a\n- b", "expected a mapping"),
        ("data: " + "[" * 20 + "]" * 20, "nested more than 12 deep"),
        ("#" * 5_000_000, "at most 4 MB"),
        ("retrain: {window: 90d}", "need data.time"),
        ("data: {time: t, label_delay: soon}", "not a length of time"),
        ("store: [a]", "store: expected a directory"),
        ("schedule: {timezone: Berlin}", "not a time zone"),
    ],
    ids=lambda value: value[:20],
)
def test_error_names_the_file_and_the_setting(write_config, text, message):
    with pytest.raises(InputError, match=f"loans.yaml.*{message}"):
        load_config(write_config(text))


def test_override_accepts_a_list_or_a_mapping():
    assignments = ["data.exclude=[a, b]", "data.classes={yes: no}", "structure.max_parents=2"]
    config = load_config(None, dict(map(parse_override, assignments)))
    assert (config.data.exclude, config.data.classes) == (["a", "b"], {"yes": "no"})
    assert config.structure.max_parents == 2


def test_empty_quote_setting_is_not_null(write_config):
    assert load_config(write_config("data: {quote: '', time: }")).data.quote == ""
    assert load_config(None, dict([parse_override("data.quote=")])).data.quote == ""
