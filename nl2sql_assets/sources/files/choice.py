"""Picks rows before they are typed, so that the others sway no type and raise no warning."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class RowChoice:
    """As it stands, it picks all rows."""

    # By column name, what a cell's text must match.
    patterns: Mapping[str, str] = field(default_factory=dict)
    # For each row that matches, whether it is picked.
    mask: pa.Array | None = None

    @property
    def picks_all(self) -> bool:
        return not self.patterns and self.mask is None

    def picker(self) -> Callable[[int, Callable[[str], pa.Array]], pa.Array]:
        """For one pass over the file. It takes each batch's length and columns, and gives the places to keep."""
        matched = 0

        def pick(length: int, text_of: Callable[[str], pa.Array]) -> pa.Array:
            nonlocal matched
            matches = pa.repeat(True, length)
            for name, pattern in self.patterns.items():
                matches = pc.and_(matches, pc.match_substring_regex(text_of(name), pattern))
            places = pc.indices_nonzero(matches)
            start, matched = matched, matched + len(places)
            return places if self.mask is None else places.filter(self.mask[start:matched])

        return pick

    def of_batches(self, batches: Iterable[pa.RecordBatch], names: list[str]) -> Iterator[pa.RecordBatch]:
        pick = self.picker()
        for batch in batches:
            columns = dict(zip(names, batch.columns, strict=False))
            yield batch if self.picks_all else batch.take(pick(len(batch), columns.__getitem__))
