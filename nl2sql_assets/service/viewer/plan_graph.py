"""Where a plan's steps and arrows go in its drawing: in rows from the top, with the results last."""

from collections import defaultdict
from collections.abc import Mapping
from graphlib import TopologicalSorter
from statistics import fmean
from typing import NamedTuple

from nl2sql_assets.service.viewer.request_story import Step

BOX_WIDTH, BOX_HEIGHT = 164, 66
_GAP, _ROW_GAP, _MARGIN = 12, 40, 8


class Box(NamedTuple):
    step: Step
    x: float
    y: float


class Drawing(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    # Each is the `d` of an SVG path.
    arrows: list[str]


def draw_plan(steps: Mapping[str, Step]) -> Drawing:
    rows = _rows(steps)
    widest = max(map(len, rows), default=0)
    boxes: dict[str, Box] = {}
    for depth, row in enumerate(rows):
        # A step goes below its inputs, so that few arrows cross.
        row.sort(key=lambda step: fmean([boxes[name].x for name in step.inputs] or [float("inf")]))
        for place, step in enumerate(row):
            x = _MARGIN + (place + (widest - len(row)) / 2) * (BOX_WIDTH + _GAP)
            boxes[step.node_id] = Box(step, x, _MARGIN + depth * (BOX_HEIGHT + _ROW_GAP))
    pairs = [(boxes[name], box) for box in boxes.values() for name in dict.fromkeys(box.step.inputs)]
    width = 2 * _MARGIN + widest * (BOX_WIDTH + _GAP) - _GAP
    lanes: dict[str, float] = {}
    for source, target in pairs:
        if _skips_a_row(source, target) and source.step.node_id not in lanes:
            width += _GAP
            lanes[source.step.node_id] = width - _MARGIN
    height = 2 * _MARGIN + len(rows) * (BOX_HEIGHT + _ROW_GAP) - _ROW_GAP
    return Drawing(width, height, list(boxes.values()), [_arrow(*pair, lanes) for pair in pairs])


def _rows(steps: Mapping[str, Step]) -> list[list[Step]]:
    """Each step stands as low as it can, just above the first that reads it."""
    height: dict[str, int] = defaultdict(int)
    order = TopologicalSorter({node_id: step.inputs for node_id, step in steps.items()}).static_order()
    for node_id in reversed(list(order)):
        for name in steps[node_id].inputs:
            height[name] = max(height[name], height[node_id] + 1)
    if not any(step.inputs for step in steps.values()):
        # Which step read which is not known, but sub-queries come before the rest.
        height.update({node_id: 1 for node_id, step in steps.items() if step.datasource})
    rows: dict[int, list[Step]] = defaultdict(list)
    for node_id, step in steps.items():
        rows[height[node_id]].append(step)
    return [rows[level] for level in sorted(rows, reverse=True)]


def _skips_a_row(source: Box, target: Box) -> bool:
    return target.y - source.y > BOX_HEIGHT + _ROW_GAP


def _arrow(source: Box, target: Box, lanes: Mapping[str, float]) -> str:
    """One that skips a row goes round by its source's lane at the side, or it would seem to pass through a step."""
    x, y = source.x + BOX_WIDTH / 2, source.y + BOX_HEIGHT
    end_x = target.x + BOX_WIDTH / 2
    if not _skips_a_row(source, target):
        return f"M{x} {y} {_bend(x, y, end_x)}"
    lane = lanes[source.step.node_id]
    return f"M{x} {y} {_bend(x, y, lane)} V{target.y - _ROW_GAP} {_bend(lane, target.y - _ROW_GAP, end_x)}"


def _bend(x: float, y: float, end_x: float) -> str:
    """Across the gap between two rows, ending straight down."""
    middle = y + _ROW_GAP / 2 - 3
    return f"C{x} {middle} {end_x} {middle - 6} {end_x} {y + _ROW_GAP - 7} v7"
