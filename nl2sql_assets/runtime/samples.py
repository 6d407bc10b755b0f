"""Values from the first of a caller's rows. They are row data, and belong in no event or log."""

import hashlib
import threading
import unicodedata
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from cachetools import TTLCache

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.origins import Origin, origin_of
from nl2sql_assets.errors import SourceError
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.split import TableQuery
from nl2sql_assets.runtime.fingerprints import rights_fingerprint
from nl2sql_assets.sources.choice import source_for
from nl2sql_assets.sources.protocol import Outlets, Reading
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.streaming.batches import SourceReport

MOST_VALUES = 20
_MOST_BYTES = 16 << 20
_MOST_SECONDS = 5
_BATCH_ROWS = 1000
# Longer text is prose, and no code that a filter would name.
_LONGEST_VALUE = 200
_LEAST_LIKENESS = 60


class Sample(NamedTuple):
    # By column, in order. None where there are too many to list.
    values: dict[str, list[str] | None]
    # Whether it is of all the caller's rows.
    is_whole: bool


def _size(sample: Sample) -> int:
    return 200 + sum(100 + sum(60 + len(each) for each in values or ()) for values in sample.values.values())


_samples: TTLCache[str, Sample] = TTLCache(16 << 20, ttl=300, getsizeof=_size)
_lock = threading.Lock()


class Sampler:
    def __init__(self, workspace: Workspace, caller: Caller) -> None:
        self._workspace, self._caller = workspace, caller
        self._rights: dict[str, str] = {}

    def remembered(self, query: TableQuery) -> Sample | None:
        key = self._key(query)
        with _lock:
            return _samples.get(key)

    def sample(self, query: TableQuery) -> Sample:
        """Reads it anew. One that fails is remembered as empty, so that it is not tried at each call."""
        found: dict[str, set[str]] = {name: set() for name in query.columns}
        reading = self.rows(query)
        try:
            with closing(reading):
                for batch in reading:
                    for name in list(found):
                        found[name].update(batch[name])
                        if len(found[name]) > MOST_VALUES or max(map(len, found[name]), default=0) > _LONGEST_VALUE:
                            del found[name]
                    if not found:
                        break
        except SourceError:
            found = {}
        sample = Sample(
            {name: sorted(found[name]) if name in found else None for name in query.columns}, reading.is_whole
        )
        key = self._key(query)
        with _lock:
            _samples[key] = sample
        return sample

    def rows(self, query: TableQuery) -> "Texts":
        project, caller = self._workspace.project, self._caller
        datasource = project.datasource(caller, query.datasource)
        seconds = min(datasource.settings.timeout_seconds or _MOST_SECONDS, _MOST_SECONDS)
        reading = Reading(
            node_id="sample",
            query=query,
            datasource=replace(
                datasource, settings=datasource.settings.model_copy(update={"timeout_seconds": seconds})
            ),
            tenant_id=caller.tenant_id,
            request_id="sample",
            parameters=datasource.fixed_values,
            batch_size=_BATCH_ROWS,
            scratch=self._workspace.scratch,
            memory_limit_mb=caller.limits.memory_mb,
        )
        return Texts(reading, self._workspace)

    def _key(self, query: TableQuery) -> str:
        if query.datasource not in self._rights:
            self._rights[query.datasource] = rights_fingerprint(self._workspace.project, self._caller, query.datasource)
        return hashlib.sha256(repr((self._rights[query.datasource], query.sql)).encode()).hexdigest()


class Texts:
    """A sub-query's text values, a batch at a time, as a statement would see them."""

    def __init__(self, reading: Reading, workspace: Workspace) -> None:
        self._report = SourceReport()
        self._batches = source_for(reading).read(Outlets(self._report, None, None, None, workspace))
        self.is_whole = False

    def __iter__(self) -> Generator[dict[str, list[str]], None, None]:
        room = _MOST_BYTES
        for batch in self._batches:
            yield {field.name: texts_of(field, batch[field.name]) for field in batch.schema}
            if (room := room - batch.nbytes) < 0:
                return
        self.is_whole = not self._report.truncated

    def close(self) -> None:
        self._batches.close()


def texts_of(field: pa.Field, values: pa.Array) -> list[str]:
    texts = cast_exact(values, pa.string()).drop_null()
    return list((pc.utf8_rtrim(texts, " ") if origin_of(field) == Origin.PADDED else texts).to_pylist())


def nearest_values(wanted: str, values: Sequence[str], least_likeness: int = _LEAST_LIKENESS) -> list[str]:
    from rapidfuzz import fuzz, process

    plain = _plain(wanted)
    texts = [_plain(value[:_LONGEST_VALUE]) for value in values]
    found = process.extract(plain, texts, scorer=fuzz.WRatio, limit=10 * MOST_VALUES, score_cutoff=least_likeness)
    found.sort(key=lambda each: (values[each[2]] != wanted, -each[1], -fuzz.ratio(plain, each[0])))
    return [values[place] for _, _, place in found[:MOST_VALUES]]


def _plain(text: str) -> str:
    """With no case and no accents."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return letters if letters.isascii() else "".join(each for each in letters if not unicodedata.combining(each))
