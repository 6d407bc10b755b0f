"""Writing the demo project and the starter project."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nl2sql_assets.demo.data import ORDERS, write_help_desk, write_shop, write_starter_database, write_targets
from nl2sql_assets.errors import ConfigError

_TEMPLATES = Path(__file__).parent
# Marks a folder as the demo, and holds its API's port.
_PORT_FILE = ".demo-api-port"


def ensure_demo(folder: Path) -> Path:
    """Write the demo, unless the folder already holds it."""
    if (folder / _PORT_FILE).exists():
        return folder
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    _write_files(folder, "music_shop", ("shop.db", "help_desk.db", "uploads"), port)
    write_shop(folder / "shop.db")
    write_help_desk(folder / "help_desk.db")
    for tenant in ORDERS:
        write_targets(folder / "uploads" / tenant / "targets.xlsx", tenant)
    (folder / _PORT_FILE).write_text(port)
    return folder


def write_starter(folder: Path) -> None:
    _write_files(folder, "starter", ("example.db",))
    write_starter_database(folder / "example.db")


@contextmanager
def demo_api_for(folder: Path) -> Iterator[None]:
    """Serve the demo's API during the block, if this is the demo and no other command serves it already."""
    with ExitStack() as stack:
        if (folder / _PORT_FILE).exists():
            from nl2sql_assets.demo.api import demo_api

            with suppress(ConfigError):
                stack.enter_context(demo_api(int((folder / _PORT_FILE).read_text())))
        yield


def _write_files(folder: Path, template: str, generated: tuple[str, ...], port: str = "") -> None:
    source = _TEMPLATES / template
    files = [path.relative_to(source) for path in sorted(source.rglob("*.yaml"))]
    for name in (*files, *map(Path, generated)):
        if (folder / name).exists():
            raise ConfigError(f"{folder / name} already exists, so nothing was written. Name another folder.")
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text((source / name).read_text("utf-8").replace(":8765", f":{port}"), "utf-8")
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text(".nl2sql/\n.env\n")
