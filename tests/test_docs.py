"""The docs' examples run: `pycon` blocks as doctests, `console` blocks as commands."""

import doctest
import importlib
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from bayes_tasks.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MODULES_WITH_DOCTESTS = [
    path for path in ROOT.glob("bayes_tasks/**/*.py") if ">>>" in path.read_text("utf-8")
]
DOCTEST_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for directory in ("data", "configs"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    monkeypatch.chdir(tmp_path)


def run_commands(block, capsys):
    """Run the commands in `block`, and match their expected lines; `...` matches any text."""
    for command, expected in re.findall(
        r"^\$ (.*)\n((?:[^$].*\n)*)", block.replace("\\\n", ""), re.M
    ):
        if not command.startswith("bayes-tasks"):
            subprocess.run(command, shell=True, check=True)
            continue
        assert main(shlex.split(command)[1:]) == 0, capsys.readouterr().err
        stdout = " ".join(capsys.readouterr().out.split())
        for line in expected.splitlines():
            patterns = [re.escape(" ".join(fragment.split())) for fragment in line.split("...")]
            assert re.search(".*".join(patterns), stdout), (
                f"{command}\nexpected: {line}\nactual: {stdout}"
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_run(page, clone, prefect_api, capsys):
    namespace, runner = {}, doctest.DocTestRunner(optionflags=DOCTEST_FLAGS)
    for language, block in re.findall(
        r"^```(pycon|console)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S
    ):
        if language == "console":
            run_commands(block, capsys)
        else:
            examples = doctest.DocTestParser().get_doctest(
                block, namespace, page.name, str(page), 0
            )
            assert not runner.run(examples, clear_globs=False).failed, capsys.readouterr().out
            namespace = examples.globs


@pytest.mark.parametrize("path", sorted(MODULES_WITH_DOCTESTS), ids=lambda path: path.stem)
def test_docstring_examples_run(path, clone):
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    result = doctest.testmod(module, optionflags=DOCTEST_FLAGS)
    assert result.attempted
    assert not result.failed


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_relative_links_resolve():
    for page in [*PAGES, ROOT / "data/README.md"]:
        for link in re.findall(r"\]\((?!http)([^)]+)", page.read_text("utf-8")):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {link}"
            assert not anchor or anchor in list_anchors(target), f"{page.name}: {link}"


@pytest.mark.parametrize("name", ["write_settings_page.py", "write_api_page.py"])
@pytest.mark.slow
def test_generated_page_is_up_to_date(name):
    script = runpy.run_path(str(ROOT / "docs/scripts" / name))
    assert script["PAGE"].read_text("utf-8") == script["render_page"](), "Run `make docs`."
