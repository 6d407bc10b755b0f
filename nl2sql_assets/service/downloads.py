"""A streamed file that is closed however the call ends, and that never ends well after a failure."""

import logging
from itertools import chain

import anyio
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.storage.artifacts.reader import Download

log = logging.getLogger(__name__)


class DownloadResponse(StreamingResponse):
    """Build it on a worker thread: it reads the first chunk, so that an early failure still gets its status."""

    def __init__(self, chunks: Download, media_type: str, file_name: str) -> None:
        self._chunks = chunks
        self._file_name = file_name
        super().__init__(
            chain([next(chunks, b"")], chunks),
            media_type=media_type,
            headers={"Content-Disposition": f'attachment; filename="{file_name}"'},
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except Nl2sqlError as error:
            # With no closing chunk sent, the server drops the connection and the client reports an error.
            log.error("The download of %s was broken off. %s", self._file_name, error)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._chunks.close)
