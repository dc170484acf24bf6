"""The examples in the manual.

Every `gistbench` command must parse. Python blocks and blocks fenced as `sh run` are run, a page at a time and in
order; a block fenced with `title="NAME"` is saved under that name instead.
"""

import argparse
import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import gistbench
from gistbench.cli.main import COMMANDS, _parse
from gistbench.tables.results_frame import COLUMNS

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "benchmarks" / "README.md"]
BLOCK = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def commands(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", " ").splitlines())
    return [words[1:] for words in lines if words[:1] == ["gistbench"]]


@each_page
def test_examples(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("docs").symlink_to(ROOT / "docs")
    names = {}
    for language, options, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title := re.search(r'title="(.+)"', options):
            Path(title[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            for words in commands(code):
                _parse(words)
                if "run" in options:
                    status, _, error = cli(*words)
                    assert status == 0, error


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def flags_without_help(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                yield from flags_without_help(inner)
        elif not action.help:
            yield from action.option_strings


@pytest.mark.parametrize("command", COMMANDS)
def test_help_explains_every_flag(command):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"gistbench.cli.{command}").add_arguments(parser)
    assert list(flags_without_help(parser)) == []


def test_every_command_public_name_and_column_is_in_the_manual():
    manual = "".join(page.read_text(encoding="utf-8") for page in MANUAL)
    names = [
        *(f"gistbench {command}" for command in COMMANDS),
        *(f"`{name}`" for name in [*gistbench.__all__, *COLUMNS]),
    ]
    assert [name for name in names if name not in manual] == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in MANUAL) <= 10_000


def test_measured_tables_are_those_of_the_stored_scores():
    checked = subprocess.run(
        [sys.executable, ROOT / "benchmarks" / "tables.py", "--check"], capture_output=True, text=True, check=False
    )
    assert checked.returncode == 0, checked.stderr
