"""Finding the plan that a caller names, in a way that costs little when it is asked for again."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from nl2sql_assets.project.folder import PLAN_SUFFIXES, Project
from nl2sql_assets.project.loading import parse_plan, plan_from_mapping, read_plan
from nl2sql_assets.project.plan import Plan

if TYPE_CHECKING:
    from nl2sql_assets.storage.state.requests import RequestRecord

PlanSource = str | os.PathLike[str] | Mapping[str, object]


class Plans:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._saved: dict[str, Plan] = {}

    def find(self, source: PlanSource) -> Plan:
        """A saved plan by name, or an ad-hoc one from a file or a mapping."""
        if isinstance(source, Mapping):
            return plan_from_mapping(source)
        path = Path(source)
        if isinstance(source, str) and path.name == source and path.suffix.lower() not in PLAN_SUFFIXES:
            return self.saved(source)
        in_project = self._project.folder / path
        if not path.exists() and in_project.exists():
            path = in_project
        return read_plan(path, str(source))

    def saved(self, name: str) -> Plan:
        """The same object for as long as the file has the same text."""
        files = self._project.plan_files()
        known = self._saved.get(name)
        if known is None or not _has_text(files.get(name, []), known.document.text):
            known = self._saved[name] = self._project.plan(name, files)
        return known

    def of_record(self, record: "RequestRecord") -> Plan:
        if record.adhoc_plan:
            return parse_plan(record.adhoc_plan.encode())
        return self.saved(record.plan)


def _has_text(files: list[Path], text: str) -> bool:
    try:
        return [file.read_bytes().decode("utf-8-sig") for file in files] == [text]
    except (OSError, UnicodeDecodeError):
        return False
