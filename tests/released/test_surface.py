"""Programs and commands that were written for a release keep working."""

import inspect
import json
import operator
from pathlib import Path

import pytest

import rretina
import rretina.geometry
from rretina.cli import _parser
from rretina.config import flat_settings

FIRST, SECOND = (
    json.loads(Path(__file__).with_name(name).joinpath("surface.json").read_text()) for name in ("v1", "99d236a")
)
SURFACE = FIRST | SECOND  # The second release offers all that the first did.


def test_names_and_recipes_are_there():
    assert set(SURFACE["names"]) <= set(rretina.__all__)
    assert all(hasattr(rretina, name) for name in SURFACE["names"])
    assert [rretina.load_config(name).name for name in SURFACE["recipes"]] == SURFACE["recipes"]


@pytest.mark.parametrize("name", SURFACE["functions"])
def test_a_function_keeps_its_arguments_and_adds_only_optional_ones(name):
    released = SURFACE["functions"][name]
    current = [
        [item.name, item.kind.name, None if item.default is item.empty else repr(item.default)]
        for item in inspect.signature(operator.attrgetter(name)(rretina)).parameters.values()
    ]
    assert current[: len(released)] == released
    assert all(default is not None for *_, default in current[len(released) :])


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_keeps_its_arguments_and_adds_only_optional_ones(command):
    actions = _parser(command)._subparsers._group_actions[0].choices[command]._actions
    by_flag = {flag: action for action in actions for flag in action.option_strings}
    positional = [action for action in actions if not action.option_strings]
    required = {action for action in actions if action.required}
    for old in SURFACE["commands"][command]:
        for action in [by_flag[flag] for flag in old["flags"]] or [positional.pop(0)]:
            assert action.nargs == old["nargs"], old
            assert action.choices is None or set(old["choices"]) <= set(action.choices), old
            if old["required"]:
                required.discard(action)
    assert not required


def test_config_accepts_every_released_setting():
    settings = flat_settings(rretina.Config().updated(SURFACE["settings"]))
    assert json.loads(json.dumps({key: settings[key] for key in SURFACE["settings"]})) == SURFACE["settings"]
