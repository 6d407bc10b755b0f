"""What the built-in stores accept as a key."""

from pathlib import PureWindowsPath

from nl2sql_assets.errors import ConfigError

CHUNK_BYTES = 1 << 20


def check_key(key: str) -> str:
    if {"", ".", ".."} & set(key.split("/")) or "\\" in key or "\0" in key or PureWindowsPath(key).drive:
        raise ConfigError(f"{key!r} is not a store key. Use a relative path with '/' and without '..'.")
    return key
