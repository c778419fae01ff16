"""The manual's examples are ones that the product accepts, and its links lead somewhere."""

import ast
import re
import shlex
from pathlib import Path

import click
import pytest
import yaml

from hybridrun.cli import COMMANDS, hybridrun
from hybridrun.config.inventory import read_inventory
from hybridrun.config.jobfile import read_job
from hybridrun.model.spec import JobSpec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(language):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
    ]


def command_lines():
    for example in examples("sh"):
        for line in example.values[0].replace("\\\n", "").splitlines():
            if line.startswith("hybridrun "):
                yield shlex.split(line, comments=True)[1:]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("text", examples("yaml"))
def test_a_yaml_example_is_a_job_or_part_of_an_inventory(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels").mkdir()
    path, keys = tmp_path / "example.yaml", yaml.safe_load(text)
    if "run" in keys:
        path.write_text(text)
        assert read_job(path, {}, JobSpec("")).spec.run == keys["run"]
    else:
        path.write_text(yaml.safe_dump({"machines": ["ws1"]} | keys))
        assert "ws1" in [machine.name for machine in read_inventory(path).machines]


@pytest.mark.parametrize("words", list(command_lines()), ids=" ".join)
def test_an_example_has_only_commands_and_flags_that_exist(words):
    command, context = hybridrun, click.Context(hybridrun)
    while isinstance(command, click.Group) and words:
        command, words = command.get_command(context, words[0]), words[1:]
    assert command
    command.make_context("example", words)


@pytest.mark.parametrize("text", examples("python"))
def test_a_python_example_parses(text):
    assert ast.parse(text).body


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_every_command_is_in_the_manual():
    manual = (ROOT / "docs/commands.md").read_text()
    assert [name for name in COMMANDS if not re.search(rf"`{name}\b", manual)] == []


def strings_in(path):
    """Yield the file's strings, except its docstrings. An f-string's fields become NULs."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        match node:
            case ast.JoinedStr(parts):
                yield "".join(p.value if isinstance(p, ast.Constant) else "\0" for p in parts)
            case ast.Constant(str(text)) if node not in docstrings:
                yield text


def test_each_message_that_troubleshooting_quotes_is_in_the_source():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    quotes = re.findall(r"^### `(.*)`$", page, re.M)
    assert len(quotes) == page.count("\n### ") > 0
    source = "\n".join(text for path in ROOT.glob("hybridrun/**/*.py") for text in strings_in(path))
    # A placeholder on the page must stand where the source has a field, or where its string ends.
    fixed_words = {quote: re.sub(r"<.*?>", "\0", quote).strip("\0") for quote in quotes}
    assert [quote for quote, words in fixed_words.items() if words not in source] == []
