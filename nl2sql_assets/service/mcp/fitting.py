"""A tool's answer, made to fit a model's context. It goes out twice, as text and as structured content."""

import json
from typing import Any

from pydantic import BaseModel

from nl2sql_assets.catalog.ddl import as_ddl
from nl2sql_assets.catalog.models import Catalog

Json = dict[str, Any]
_MOST_BYTES = 48_000
# JavaScript reads a larger integer as another one.
_LARGEST_EXACT = 2**53
_LONGEST_CELL = 2000


def fitted(answer: BaseModel) -> tuple[str, Json]:
    if isinstance(answer, Catalog):
        return _catalog(answer)
    content = answer.model_dump(mode="json")
    pages = [content] if "rows" in content else list(content.get("results", {}).values())
    for page in pages:
        page["rows"] = _exact(page["rows"])
        _say_how_to_read_on(page)
    while _size(_text(content), content) > _MOST_BYTES and any(
        map(_shorten, sorted(pages, key=lambda page: -len(_text(page))))
    ):
        pass
    return _text(content), content


def _catalog(catalog: Catalog) -> tuple[str, Json]:
    total = shown = sum(len(each.tables) for each in catalog.datasources.values())
    while True:
        text, content = as_ddl(catalog), catalog.model_dump(mode="json", exclude_defaults=True)
        size = _size(text, content)
        if size <= _MOST_BYTES or not shown:
            return text, content
        shown = 0
        for datasource in catalog.datasources.values():
            kept = int(len(datasource.tables) * 0.95 * _MOST_BYTES / size)
            datasource.tables = dict(list(datasource.tables.items())[:kept])
            shown += kept
        catalog.note = f"Only {shown} of {total} tables fit here. Call `catalog` with `search` to find the others."


def _shorten(page: Json) -> bool:
    """Returns whether it could."""
    rows = page["rows"]
    if len(rows) > 1:
        del rows[len(rows) * 3 // 4 :]
        page["next_offset"] = page["offset"] + len(rows)
        _say_how_to_read_on(page)
        return True
    cells = [(len(_text(cell)), place) for row in rows for place, cell in enumerate(row)]
    size, place = max(cells, default=(0, 0))
    if size < 40:
        return False
    cell = rows[0][place]
    rows[0][place] = (cell if isinstance(cell, str) else _text(cell))[: min(size // 3, _LONGEST_CELL)] + "…"
    page["note"] = "Values that end in … are cut. Select fewer columns, or read on with substring() in a query."
    return True


def _say_how_to_read_on(page: Json) -> None:
    if page["next_offset"] is not None:
        page["note"] = (
            f"For more rows, call `page` with this request_id and result_id, and offset {page['next_offset']}."
        )


def _exact(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_exact, value))
    return str(value) if type(value) is int and abs(value) > _LARGEST_EXACT else value


def _text(content: object) -> str:
    return json.dumps(content, ensure_ascii=False, separators=(",", ":"))


def _size(text: str, content: Json) -> int:
    return len(_text([text, content]).encode())
