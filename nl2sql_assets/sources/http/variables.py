"""The `vars` of one sub-query."""

from contextlib import suppress
from copy import copy
from time import monotonic
from typing import Any, Self

from nl2sql_assets.errors import StoreError
from nl2sql_assets.sources.http.values import Problem, kind_of, to_json
from nl2sql_assets.sources.protocol import VariableStore

MAX_VARIABLE_BYTES = 16 << 20
_SAVE_EVERY_SECONDS = 1.0


class Vars:
    """Templates read `values`. The store gets changes once a second, since a commit costs more than a page."""

    def __init__(self, store: VariableStore | None) -> None:
        if store is not None:
            store.reset()
        self.values: dict[str, Any] = {}
        self._store = store
        self._encoded: dict[str, bytearray] = {}
        self._unsaved: set[str] = set()
        self._save_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self._save()
            return
        # The first failure is the one to report.
        with suppress(StoreError):
            self._save()

    def set(self, name: str, value: Any) -> None:
        encoded = to_json(value)
        _check_size(name, len(encoded))
        self.values[name], self._encoded[name] = copy(value), bytearray(encoded)
        self._changed(name)

    def extend(self, name: str, items: list[Any]) -> None:
        held = self.values.get(name, [])
        if not isinstance(held, list):
            raise Problem(f"the variable '{name}' holds {kind_of(held)}, not a list. Collect into another.")
        if not held:
            self.set(name, items)
        elif items:
            # Only the new items are encoded, so a long run does not slow down.
            encoded, added = self._encoded[name], to_json(items)
            _check_size(name, len(encoded) + len(added) - 1)
            encoded[-1:] = b"," + added[1:]
            held += items
            self._changed(name)

    def _save(self) -> None:
        if self._unsaved and self._store is not None:
            self._store.save({name: self._encoded[name].decode() for name in self._unsaved})
            self._unsaved.clear()
        self._save_at = monotonic() + _SAVE_EVERY_SECONDS

    def _changed(self, name: str) -> None:
        self._unsaved.add(name)
        if monotonic() >= self._save_at:
            self._save()


def _check_size(name: str, size: int) -> None:
    if size > MAX_VARIABLE_BYTES:
        raise Problem(
            f"the variable '{name}' is over {MAX_VARIABLE_BYTES >> 20} MiB. Keep less in it: "
            "the sub-query's artifact already holds every page, with no need to collect them."
        )
