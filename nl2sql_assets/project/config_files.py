"""nl2sql.yaml and .env as they were read, in a form that can be handed to another process."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dotenv import dotenv_values

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.document import Document, read_document

CONFIG_FILE = "nl2sql.yaml"
_MAX_CONFIG_BYTES = 16 << 20


@dataclass(frozen=True, eq=False)
class ConfigFiles:
    folder: Path
    version: list[tuple[int, ...]]
    document: Document = field(repr=False)
    variables: dict[str, str | None] = field(repr=False)


def config_version(folder: Path) -> list[tuple[int, ...]]:
    """Differs once the config or the .env file has changed."""
    versions: list[tuple[int, ...]] = []
    for name in (CONFIG_FILE, ".env"):
        with suppress(OSError):
            status = (folder / name).stat()
            versions.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return versions


def read_config(folder: Path) -> ConfigFiles:
    if not (folder / CONFIG_FILE).is_file():
        raise ConfigError(
            f"There is no {CONFIG_FILE} in {folder}. "
            "Name the project with --project DIR, or create one with 'nl2sql-assets init'."
        )
    version = config_version(folder)
    document = read_document(folder / CONFIG_FILE, CONFIG_FILE, _MAX_CONFIG_BYTES)
    try:
        variables = dotenv_values(folder / ".env", interpolate=False, encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError):
        raise ConfigError(f"Cannot read {folder / '.env'}. Make it a readable UTF-8 file.") from None
    return ConfigFiles(folder, version, document, variables)
