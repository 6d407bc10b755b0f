"""`no_such_value`: a statement compares a column with a text that none of its few values equals."""

from collections.abc import Iterator, Mapping

from nl2sql_assets.planner.writing import SAMPLE_ROWS
from nl2sql_assets.project.plan import ANSWER
from nl2sql_assets.project.split import Split, ValueTest
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.samples import Sample, Sampler, nearest_values, texts_of
from nl2sql_assets.storage.artifacts.models import ArtifactRef, ManifestWarning

_SHOWN_VALUES = 8


def missing_values(request: Request, split: Split, artifacts: Mapping[str, ArtifactRef]) -> Iterator[ManifestWarning]:
    sampler = Sampler(request.workspace, request.caller)
    for test in split.value_tests:
        read = {name: artifacts[name] for name, query in split.sub_queries.items() if test.table in query.tables}
        has_rows = all(artifact.row_count for artifact in read.values())
        if test.labels:
            sample = Sample({test.column: test.labels}, True)
        elif test.query is None or (test.is_required and has_rows) or _are_in_the_rows(request, split, test, read):
            continue
        else:
            # An old sample can clear a text, but the rows may have gained one since.
            known = sampler.remembered(test.query)
            sample = known if known and not _missing(test, known) else sampler.sample(test.query)
        # The value may come later in a large table, so there it also takes a sub-query that found nothing.
        if sample.is_whole or not has_rows:
            yield from (_warning(test, text, sample) for text in _missing(test, sample))


def _missing(test: ValueTest, sample: Sample) -> list[str]:
    values = sample.values[test.column]
    return [text for text in test.texts if text not in values] if values else []


def _are_in_the_rows(request: Request, split: Split, test: ValueTest, read: Mapping[str, ArtifactRef]) -> bool:
    """Then the source need not be asked again."""
    wanted = set(test.texts)
    for name, artifact in read.items():
        if split.sub_queries[name].tables == [test.table] and test.column in artifact.columns:
            with request.workspace.artifacts.files.parquet(artifact.uri, artifact.bytes) as file:
                for batch in file.batches(0, SAMPLE_ROWS, columns=[test.column]):
                    wanted -= set(texts_of(batch.schema.field(0), batch[0]))
    return not wanted


def _warning(test: ValueTest, text: str, sample: Sample) -> ManifestWarning:
    def spelled(value: str) -> str:
        return "'" + value[:200].replace("'", "''") + "'"

    values = nearest_values(text, sample.values[test.column] or [], least_likeness=0)
    rows = "" if sample.is_whole else f" in its first {SAMPLE_ROWS:,} rows"
    nearest = ", ".join(map(spelled, values[:_SHOWN_VALUES]))
    message = (
        f"{test.table}.{test.column} has no value {spelled(text)}{rows}. Its nearest are {nearest}. Use one of those."
    )
    return ManifestWarning(code="no_such_value", node_id=ANSWER, column=test.column, message=message)
