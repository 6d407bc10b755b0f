"""Changing parts of SQL text. The rest stays as its author wrote it."""

from collections.abc import Iterable

# A start, an end, and the text to put between them.
Edit = tuple[int, int, str]


def edited(text: str, edits: Iterable[Edit]) -> str:
    """The edits must be in the text's order, and must not overlap."""
    pieces, position = [], 0
    for start, end, replacement in edits:
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])
