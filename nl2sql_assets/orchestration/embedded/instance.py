"""The Dagster instance that a project's home names: one that can live long and serve many threads."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.instance.ref import InstanceRef
from dagster._core.storage.legacy_storage import CompositeStorage
from dagster._core.storage.schedules import SqliteScheduleStorage
from dagster._serdes import ConfigurableClassData

from nl2sql_assets.orchestration.defs.names import CHECKS, IO_MANAGER, REQUEST_RESOURCE
from nl2sql_assets.orchestration.defs.ownership import Ownership
from nl2sql_assets.orchestration.embedded.postgres_pool import pool_connections
from nl2sql_assets.orchestration.embedded.sqlite_storage import EventStorage, RunStorage
from nl2sql_assets.project.document import dump_yaml

_Type = dg.DagsterEventType
_OF_RESOURCES = (_Type.RESOURCE_INIT_STARTED, _Type.RESOURCE_INIT_SUCCESS)
# Every job of assets also gets Dagster's default IO manager.
_OUR_RESOURCES = {"io_manager", IO_MANAGER, REQUEST_RESOURCE}
_OF_AN_ASSET = (_Type.ASSET_MATERIALIZATION, _Type.ASSET_CHECK_EVALUATION)


class Instance(dg.DagsterInstance):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._ownership = Ownership(self)
        for storage in (self.run_storage, self.event_log_storage, self.schedule_storage):
            pool_connections(storage)

    @property
    def python_log_level(self) -> str:
        # At Dagster's own default, every event of every run is also printed to the terminal of `ui`.
        return super().python_log_level or "INFO"

    @classmethod
    def config_schema(cls) -> dict[str, dg.Field]:
        return {}

    def settle(self) -> None:
        """After a purge, leave nothing in SQLite's write-ahead logs."""
        for storage in (self.run_storage, self.event_log_storage):
            if isinstance(storage, RunStorage | EventStorage):
                storage.database.settle()

    @staticmethod
    def config_defaults(base_dir: str) -> Mapping[str, ConfigurableClassData | None]:
        """What is used where dagster.yaml names no storage."""
        history = Path(base_dir, "history")
        parts = {
            "run_storage": _configured(RunStorage, base_dir=str(history)),
            "event_log_storage": _configured(EventStorage, base_dir=str(history / "runs")),
            "schedule_storage": _configured(SqliteScheduleStorage, base_dir=str(Path(base_dir, "schedules"))),
        }
        together = _configured(CompositeStorage, **{name: part._asdict() for name, part in parts.items()})
        return {**InstanceRef.config_defaults(base_dir), **parts, "storage": together}

    def handle_new_event(self, event: dg.EventLogEntry, **options: Any) -> None:
        happened = event.dagster_event
        if happened is not None and self._is_ours(event.run_id, happened):
            if _adds_nothing(happened):
                return
            event = event._replace(dagster_event=_trimmed(happened))
            if event.user_message == happened.message:
                event = event._replace(user_message="")
        super().handle_new_event(event, **options)
        # Dagster makes a list of subscribers for every run that has an event, and never drops one.
        if not self._subscribers.get(event.run_id):
            self._subscribers.pop(event.run_id, None)

    def _is_ours(self, run_id: str, event: dg.DagsterEvent) -> bool:
        if event.event_type in _OF_RESOURCES:
            listed = (event.message or "").rpartition("[")[2].removesuffix("].").split(", ")
            return {name.rpartition("__")[2] for name in listed} | {"io_manager"} == _OUR_RESOURCES
        return event.node_handle is not None and str(event.node_handle) in self._ownership.ops_by_run_id(run_id).ours

    def get_yaml_python_handlers(self) -> Sequence[logging.Handler]:
        return self._configured_handlers

    @cached_property
    def _configured_handlers(self) -> Sequence[logging.Handler]:
        # Dagster calls logging.config.dictConfig for each run, even with nothing to configure. That closes
        # the host program's handlers, and deadlocks with threads that are logging.
        if not self.get_python_log_dagster_handler_config():
            return []
        return super().get_yaml_python_handlers()


def _adds_nothing(event: dg.DagsterEvent) -> bool:
    """Our resources need no setting up, and a materialization or a check's result says all that an output does."""
    if event.event_type == _Type.STEP_OUTPUT:
        return event.step_output_data.output_name.endswith(tuple(CHECKS))
    return event.event_type in (*_OF_RESOURCES, _Type.HANDLED_OUTPUT)


def _trimmed(event: dg.DagsterEvent) -> dg.DagsterEvent:
    """Without what repeats the event's own fields. Nothing reads that back."""
    if event.event_type in _OF_AN_ASSET:
        return event._replace(logging_tags={}, step_handle=None, node_handle=None)
    return event._replace(logging_tags={})


def _configured(storage: type, **config: object) -> ConfigurableClassData:
    return ConfigurableClassData(storage.__module__, storage.__name__, dump_yaml(config))
