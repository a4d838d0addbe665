"""`--help` lists every command once, explains every option, and gives examples that parse."""

import re
import shlex

import pytest

from mlwatch.cli.commands import build_parser
from tests.helpers import mlwatch

PARSER = build_parser()
(COMMANDS,) = (each.choices for each in PARSER._actions if each.choices)


def examples_in(text):
    return re.findall(r"^  (?:sudo )?mlwatch (.+)$", text.partition("\nexamples:\n")[2], re.M)


def test_every_command_is_in_one_group():
    text = mlwatch("--help").stdout
    groups = text[text.index("\nwatch a job:\n") : text.index("\nexamples:\n")]
    assert sorted(re.findall(r"^  (\S+) ", groups, re.M)) == sorted(COMMANDS)
    assert examples_in(text)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_explains_its_options_and_has_examples_that_parse(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")  # an example is never wrapped
    command = COMMANDS[name]
    assert command.description
    assert [each.dest for each in command._actions if not each.help] == []
    examples = examples_in(command.format_help())
    assert examples
    for example in examples:
        assert PARSER.parse_args(shlex.split(example)).run
