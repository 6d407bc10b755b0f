"""MySQL's and MariaDB's fast path: row packets straight from the socket, split into columns by Arrow.

In the text protocol a packet is a 3-byte length, a sequence number and a payload. A row's payload is its
values, each behind its length: one byte below 251, or a marker and 2, 3 or 8 bytes. 251 is NULL.
"""

import array
from collections.abc import Callable, Iterator
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc
from pymysql.err import raise_mysql_exception

from nl2sql_assets.databases.mysql.reader import MySqlReader
from nl2sql_assets.databases.reader import Put
from nl2sql_assets.streaming.background import produced

_BLOCK_BYTES = 2 << 20
_HEADER = 4
_FULL_PACKET = 0xFFFFFF
_NULL, _END, _ERROR = 251, 254, 255
_LENGTH_BYTES = {252: 2, 253: 3, 254: 8}
_ONE, _UPPER_HALF = pa.scalar(1), pa.scalar(1 << 32)
# Bytes, and where each row's payload starts in them.
Block = tuple[bytes, "array.array[int]"]


class MySqlPacketReader(MySqlReader):
    def stream(self, put: Put) -> int:
        def receive(put_block: Callable[[Block], None]) -> None:
            for block in self._blocks():
                put_block(block)

        count = 0
        with closing(produced(receive, interrupt=self.interrupt)) as blocks:
            for data, starts in blocks:
                raw = split_columns(data, starts, len(self.fields))
                # The row past the cap comes alone, so that it sways no type.
                kept = len(starts) if self.query.cap is None else min(len(starts), self.query.cap - count)
                for piece in (slice(0, kept), slice(kept, None)):
                    if starts[piece]:
                        put(self.decoded([column[piece] for column in raw]))
                count += len(starts)
        return count

    def _blocks(self) -> Iterator[Block]:
        """Whole rows up to the row limit or the result's end. A server's error is raised in its turn."""
        data, starts, position = bytearray(), array.array("q"), 0
        room = self.query.row_limit
        while True:
            position = _find_rows(data, position, starts)
            if room is not None and len(starts) >= room:
                yield bytes(data), starts[:room]
                return
            size = int.from_bytes(data[position : position + 3], "little")
            waiting = len(data) < position + _HEADER + size
            if waiting and position < _BLOCK_BYTES:
                data += self._receive()
                continue
            block, data = (bytes(data[:position]), starts), data[position:]
            if starts:
                yield block
            room = None if room is None else room - len(starts)
            starts, position = array.array("q"), 0
            if waiting:
                continue
            payload = self._take_payload(data)
            if payload[0] == _ERROR:
                raise_mysql_exception(payload)
            if payload[0] == _END and len(payload) < _FULL_PACKET:
                self.result.warning_count = int.from_bytes(payload[1:3], "little")
                self.result.unbuffered_active = False
                return
            yield payload, array.array("q", [0])
            room = None if room is None else room - 1
            if room == 0:
                return

    def _take_payload(self, data: bytearray) -> bytes:
        """Remove the first payload from `data`. One of 16 MiB or more spans several packets."""
        pieces = []
        while True:
            while len(data) < _HEADER + (size := int.from_bytes(data[:3], "little")):
                data += self._receive()
            pieces.append(data[_HEADER : _HEADER + size])
            del data[: _HEADER + size]
            if size < _FULL_PACKET:
                return b"".join(pieces)

    def _receive(self) -> bytes:
        if received := self.driver._rfile.read1(_BLOCK_BYTES // 8):
            return bytes(received)
        raise self.lost()


def _find_rows(data: bytearray, position: int, starts: "array.array[int]") -> int:
    """Note each complete, ordinary row from `position` on, and return where the first other packet starts."""
    length, note = len(data), starts.append
    while (start := position + _HEADER) < length:
        size = data[position] + 256 * data[position + 1] + 65536 * data[position + 2]
        if start + size > length or data[start] >= _END or size == _FULL_PACKET:
            break
        note(start)
        position = start + size
    return position


def split_columns(data: bytes, starts: "array.array[int]", width: int) -> list[pa.Array]:
    """One binary array per column. All rows advance together, one column at a time."""
    rows, buffer = len(starts), pa.py_buffer(data)
    octets = pa.Array.from_buffers(pa.uint8(), len(data), [None, buffer])
    position = pa.Array.from_buffers(pa.int64(), rows, [None, pa.py_buffer(starts)])
    even = pa.arange(0, 2 * rows, 2)
    columns = []
    for _ in range(width):
        marker = octets.take(position)
        start, length, wanted = pc.add(position, _ONE), marker, even
        if pc.max(marker).as_py() >= _NULL:
            start, length = _long_lengths(octets, position, marker.cast(pa.int64()))
            wanted = pc.if_else(pc.equal(marker, _NULL), None, even)
        position = pc.add(start, length)
        # Starts and ends in turn are the offsets of a binary array whose even entries are the values.
        # A little-endian 64-bit number holds one of each.
        offsets = pc.add(start, pc.multiply(position, _UPPER_HALF))
        spans = pa.Array.from_buffers(pa.binary(), 2 * rows - 1, [None, offsets.buffers()[1], buffer])
        columns.append(spans.take(wanted))
    return columns


def _long_lengths(octets: pa.Array, position: pa.Array, marker: pa.Array) -> tuple[pa.Array, pa.Array]:
    start, length = pc.add(position, 1), pc.if_else(pc.less(marker, _NULL), marker, 0)
    for value, count in _LENGTH_BYTES.items():
        marked = pc.equal(marker, value)
        if not marked.true_count:
            continue
        step = marked.cast(pa.int64())
        for index in range(count):
            octet = octets.take(pc.add(position, pc.multiply(step, index + 1))).cast(pa.int64())
            length = pc.add(length, pc.shift_left(pc.multiply(octet, step), 8 * index))
        start = pc.add(start, pc.multiply(step, count))
    return start, length
