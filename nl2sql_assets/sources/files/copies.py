"""A file where the worker can read it, in a form that DuckDB can."""

import codecs
import io
from collections.abc import Callable
from pathlib import Path
from typing import IO, AnyStr

from nl2sql_assets.sources.files.folder import File, Folder
from nl2sql_assets.sources.files.job import Unreadable
from nl2sql_assets.stores.keys import CHUNK_BYTES

# Raises if the copy has to stop.
Check = Callable[[], None]
_MARKED_ENCODINGS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
# A last row. DuckDB drops without a word all that follows a quote that is never closed, and this row with it.
END_OF_ROWS = "\x1e"
# DuckDB would take a path with one of these for a pattern.
_WILDCARDS = set("*?[\\")


def local_copy(folder: Folder, file: File, encoding: str, target: Path, check: Check) -> Path:
    """Text is copied as UTF-8 with line feeds. A Parquet file on this machine stays where it is."""
    if file.suffix == ".parquet" and file.path and not _WILDCARDS & set(str(file.path)):
        return file.path
    with folder.open(file) as source:
        if file.suffix in (".parquet", ".xlsx"):
            with target.open("wb") as copy:
                _copy(source, copy, check)
        else:
            _copy_text(source, encoding, target, check)
    if file.suffix in (".csv", ".tsv"):
        with target.open("a", encoding="utf-8") as copy:
            copy.write(f"\n{END_OF_ROWS}\n")
    return target


def _copy_text(source: IO[bytes], encoding: str, target: Path, check: Check) -> None:
    start = source.read(3)
    source.seek(0)
    encoding = next((name for mark, name in _MARKED_ENCODINGS.items() if start.startswith(mark)), encoding)
    try:
        with io.TextIOWrapper(source, encoding) as text, target.open("w", encoding="utf-8") as copy:
            _copy(text, copy, check)
    except UnicodeError:
        raise Unreadable(
            f"it is not {encoding} text. Save it as UTF-8, or set options.encoding, such as cp1252."
        ) from None


def _copy(source: IO[AnyStr], target: IO[AnyStr], check: Check) -> None:
    while chunk := source.read(CHUNK_BYTES):
        check()
        target.write(chunk)
