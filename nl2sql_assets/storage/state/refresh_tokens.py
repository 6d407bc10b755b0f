"""Refresh tokens that a server has replaced, for every process of the project.

Each is encrypted with the credentials in the config, so the state database alone gives none away.
"""

import base64
import hashlib
import uuid
from collections.abc import Sequence
from contextlib import AbstractContextManager

from cryptography.fernet import Fernet

from nl2sql_assets.storage.state.tables import refresh_tokens
from nl2sql_assets.storage.workspace import Workspace


class RefreshToken:
    """The one that has followed from these credentials."""

    def __init__(self, workspace: Workspace, credentials: Sequence[str | None]) -> None:
        self._workspace = workspace
        secret = repr(tuple(credentials)).encode()
        self._name = hashlib.blake2b(secret, digest_size=16, person=b"name").hexdigest()
        self._cipher = Fernet(base64.urlsafe_b64encode(hashlib.blake2b(secret, digest_size=32, person=b"key").digest()))

    def turn(self) -> AbstractContextManager[None]:
        """A server may accept each token once, so one process at a time uses it."""
        return self._workspace.leases.slot(f"refresh/{self._name}", 1, str(uuid.uuid4()), lambda: None)

    def latest(self) -> str | None:
        with self._workspace.state.reading() as connection:
            row = connection.execute(refresh_tokens.select().filter_by(name=self._name)).first()
        return self._cipher.decrypt(row.sealed).decode() if row else None

    def replace(self, token: str) -> None:
        with self._workspace.state.transaction() as connection:
            connection.execute(refresh_tokens.delete().filter_by(name=self._name))
            connection.execute(
                refresh_tokens.insert().values(name=self._name, sealed=self._cipher.encrypt(token.encode()))
            )
