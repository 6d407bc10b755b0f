"""Adapters that users bring."""

import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from nl2sql_assets.columns.intake import as_batches
from nl2sql_assets.columns.keys import with_keys_as_lists
from nl2sql_assets.databases.reader import Put
from nl2sql_assets.errors import ConfigError, ConnectionLost, Nl2sqlError, SourceError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.modules import load_class
from nl2sql_assets.streaming.background import produced
from nl2sql_assets.streaming.batches import Batches


def adapter_class(datasource: Datasource) -> type:
    name = datasource.settings.adapter or ""
    try:
        cls = load_class(datasource.folder, name)
    except Exception as error:
        raise ConfigError(
            f"Cannot import the adapter '{name}' ({type(error).__name__}: {error}). "
            "Write it as pkg.module:Class, and install that package or put it in the project folder."
        ) from None
    if not (hasattr(cls, "execute") or hasattr(cls, "execute_batches")):
        raise ConfigError(f"The adapter '{name}' has no method execute(sql, parameters). Add one.")
    return cls


def build_adapter(datasource: Datasource) -> object:
    if datasource.settings.settings:
        raise ConfigError(f"Datasource '{datasource.name}' has settings, which no adapter is given. Use options.")
    cls = adapter_class(datasource)
    try:
        return cls(**datasource.settings.options)
    except Nl2sqlError:
        raise
    except Exception as error:
        raise _failure(datasource, error, "Check its options") from None


def read_custom(datasource: Datasource, sql: str, parameters: Mapping[str, object], batch_size: int) -> Batches:
    def results(adapter: object) -> Iterator[object]:
        try:
            if hasattr(adapter, "execute_batches"):
                yield from adapter.execute_batches(sql, with_keys_as_lists(parameters), batch_size)
            elif hasattr(adapter, "execute"):
                yield adapter.execute(sql, with_keys_as_lists(parameters))
        except Nl2sqlError:
            raise
        except Exception as error:
            raise _failure(datasource, error, "Have it raise SourceError to show a message of its own") from None

    def read(put: Put) -> None:
        for rows in results(build_adapter(datasource)):
            if not isinstance(rows, pa.RecordBatch | pa.Table):
                raise SourceError(
                    f"The adapter of datasource '{datasource.name}' gave a {type(rows).__name__}. "
                    "Return a pyarrow RecordBatch or Table."
                )
            for batch in as_batches(rows):
                put(batch)

    # Nothing can interrupt foreign code, so there is little point in waiting for it.
    return produced(read, timeout=datasource.settings.timeout_seconds, patience=0.25)


def _failure(datasource: Datasource, error: Exception, remedy: str) -> SourceError:
    """Names the place and not the message, which may quote rows or secrets."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if frame.filename == __file__ else f" at {Path(frame.filename).name}, line {frame.lineno}"
    kind = ConnectionLost if isinstance(error, ConnectionError) else SourceError
    return kind(f"The adapter of datasource '{datasource.name}' raised {type(error).__name__}{place}. {remedy}.")
