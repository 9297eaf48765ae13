"""The manual's commands, messages and citation are those of the code."""

import ast
import re
import shlex
from pathlib import Path

import pytest
import yaml

import compogen
from compogen.cli.main import COMMANDS, WITHOUT_CODE, function_of
from compogen.cli.parsing import signature_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands_in(page):
    """Each command's name, and the words after it."""
    blocks = re.findall(r"(?ms)^```(?:sh|console)$(.*?)^```$", page.read_text("utf-8"))
    for line in re.findall(r"(?m)^(?:\$ )?compogen (.*)", "".join(blocks)):
        words = shlex.split(line, comments=True)
        length = 2 if words[0] == "data" else 1
        yield " ".join(words[:length]), words[length:]


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands_in(page))], ids=lambda page: page.name)
def test_commands_and_their_flags_exist(page):
    for name, words in commands_in(page):
        options = signature_of(function_of(name), name not in WITHOUT_CODE).parameters
        flags = {word[2:].replace("-", "_") for word in words if word.startswith("--")}
        assert "settings" in options or flags <= options.keys(), f"compogen {name} {shlex.join(words)}"


def test_every_command_has_sample_output():
    assert {name for name, _ in commands_in(ROOT / "docs/commands.md")} == set(COMMANDS)


def test_troubleshooting_quotes_real_messages():
    trees = (ast.parse(path.read_text("utf-8")) for path in (ROOT / "src").rglob("*.py"))
    texts = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    quoted = re.findall(r"(?m)^\| `(.*?)` \|", (ROOT / "docs/troubleshooting.md").read_text("utf-8"))
    assert quoted
    assert [message for message in quoted if not all(part.strip() in texts for part in message.split("…"))] == []


def test_the_citation_names_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))["version"] == compogen.__version__
