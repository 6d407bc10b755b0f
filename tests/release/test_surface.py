"""All that 42f8b71 offered is still there. A later release may add to it."""

import json
from pathlib import Path

import pytest

from tests.release import surface
from tests.support.service import serving

RELEASED = json.loads(Path(__file__).with_name("42f8b71.json").read_text())


def without_additions(now, released):
    if isinstance(now, dict) and isinstance(released, dict):
        return {key: without_additions(now[key], released[key]) for key in released if key in now}
    if isinstance(now, list) and isinstance(released, list) and len(now) == len(released):
        return list(map(without_additions, now, released))
    return now


def assert_kept(now, released):
    assert without_additions(now, released) == released


@pytest.mark.parametrize("part", ["python_names", "command_options", "file_keys"])
def test_names(part):
    assert_kept(getattr(surface, part)(), RELEASED[part])


@pytest.mark.parametrize("command", surface.COMMANDS)
def test_command_output(project, command):
    assert_kept(surface.command_output(project, command), RELEASED["commands"][command])


def test_routes(project):
    with serving(project) as client:
        assert_kept(surface.route_parameters(client), RELEASED["route_parameters"])
        assert_kept({route: surface.route_answer(client, route) for route in surface.ROUTES}, RELEASED["routes"])
