"""All that a release offered is still there. A later release may add to it."""

import json
import shutil
from pathlib import Path

import pytest

from tests.release import surface
from tests.support.service import serving


@pytest.fixture
def released(release):
    return json.loads(Path(__file__).with_name(f"{release}.json").read_text())


def without_additions(now, released):
    if isinstance(now, dict) and isinstance(released, dict):
        return {key: without_additions(now[key], released[key]) for key in released if key in now}
    if isinstance(now, list) and isinstance(released, list) and len(now) == len(released):
        return list(map(without_additions, now, released))
    return now


def assert_kept(now, released):
    assert without_additions(now, released) == released


@pytest.mark.parametrize("part", ["python_names", "command_options", "file_keys"])
def test_names(released, part):
    assert_kept(getattr(surface, part)(), released[part])


@pytest.mark.embedded
def test_command_output(project, released):
    for command, output in released["commands"].items():
        copy = shutil.copytree(project, project.with_name(command))
        assert_kept({command: surface.command_output(copy, command)}, {command: output})


def test_routes(project, released):
    with serving(project) as client:
        assert_kept(surface.route_parameters(client), released["route_parameters"])
        assert_kept({route: surface.route_answer(client, route) for route in released["routes"]}, released["routes"])
