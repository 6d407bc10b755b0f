"""A streamed file that is closed however the call ends, and that never ends well after a failure.

A download in progress holds decoded rows, tens of megabytes of them. So only a few run at once, the others wait their
turn, and a client that has stopped reading loses its place.
"""

import logging

import anyio
from starlette.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.service.finding import refused_as_422
from nl2sql_assets.service.slots import Slots, slots_for
from nl2sql_assets.storage.artifacts.reader import Download

log = logging.getLogger(__name__)
AT_ONCE = 16
AT_ONCE_PER_TENANT = 8
# A client has stalled if it does not take one piece in this time: the shorter one while others wait for its place.
PIECE_BYTES = 128 << 10
STALL_SECONDS = 30
STALL_SECONDS_WHEN_BUSY = 2


class _Stalled(Exception):
    """The client has stopped reading."""


class DownloadResponse(StreamingResponse):
    def __init__(self, chunks: Download, media_type: str, file_name: str, *, tenant_id: str, truncated: bool) -> None:
        headers = {"Content-Disposition": f'attachment; filename="{file_name}"', "X-Truncated": str(truncated).lower()}
        super().__init__(chunks, media_type=media_type, headers=headers)
        self._chunks = chunks
        self._file_name = file_name
        self._tenant_id = tenant_id

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self._close()

    async def stream_response(self, send: Send) -> None:
        async with _slots().taken(self._tenant_id):
            try:
                await self._stream(send)
            finally:
                # Before the next download takes the place.
                await self._close()

    async def _stream(self, send: Send) -> None:
        # Read before the headers go out, so that an early failure still gets its status.
        with refused_as_422():
            chunk = await self._next_chunk()
        # After a failure no closing chunk is sent, so the server drops the connection and the client reports an error.
        try:
            start = {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
            await self._send(send, start)
            while chunk is not None:
                for at in range(0, len(chunk), PIECE_BYTES):
                    piece = chunk[at : at + PIECE_BYTES]
                    await self._send(send, {"type": "http.response.body", "body": piece, "more_body": True})
                chunk = await self._next_chunk()
            await self._send(send, {"type": "http.response.body", "body": b"", "more_body": False})
        except Nl2sqlError as error:
            log.error("The download of %s was broken off. %s", self._file_name, error)
        except _Stalled:
            log.warning("The download of %s was broken off. Its client stopped reading.", self._file_name)

    async def _send(self, send: Send, message: Message) -> None:
        give_up = anyio.current_time() + STALL_SECONDS
        while True:
            # The server waits for room before it writes, so a send that timed out can be repeated.
            with anyio.move_on_after(STALL_SECONDS_WHEN_BUSY):
                await send(message)
                return
            if _slots().are_wanted(self._tenant_id) or anyio.current_time() >= give_up:
                raise _Stalled

    async def _next_chunk(self) -> bytes | None:
        return await anyio.to_thread.run_sync(next, self._chunks, None)

    async def _close(self) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._chunks.close)


def _slots() -> Slots:
    return slots_for("downloads", AT_ONCE, AT_ONCE_PER_TENANT)
