"""One Trino node on loopback, from conda-forge's trino-server in .tools/trino."""

import json
from collections.abc import Mapping
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from tests.support.servers import TOOLS, Database, NotInstalled, Server

_HOME = TOOLS / "trino"
_SERVER = _HOME / "opt" / "trino-server"
_CONNECTORS = {"postgresql": "postgresql", "mysql": "mariadb"}


class Trino(Server):
    def __init__(self, catalogs: Mapping[str, Database], probe: str) -> None:
        """It is ready once `probe` runs, as it takes queries before its node has announced the catalogs."""
        self.catalogs, self.probe = catalogs, probe

    def prepare(self) -> None:
        if not _SERVER.exists():
            raise NotInstalled(f"Trino is not installed: micromamba create -p {_HOME} -c conda-forge trino-server")
        (self.folder / "plugin").mkdir()
        (self.folder / "etc" / "catalog").mkdir(parents=True)
        for connector in _CONNECTORS.values():
            (self.folder / "plugin" / connector).symlink_to(_SERVER / "plugin" / connector)
        for name, database in self.catalogs.items():
            url, connector = urlsplit(database.url), _CONNECTORS[database.kind]
            path = url.path if connector == "postgresql" else ""
            self._write(
                f"catalog/{name}",
                f"connector.name={connector}",
                f"connection-url=jdbc:{connector}://127.0.0.1:{url.port}{path}",
                f"connection-user={url.username}",
                f"connection-password={url.password or ''}",
            )
        self._write(
            "config",
            "coordinator=true",
            f"http-server.http.port={self.port}",
            f"discovery.uri=http://127.0.0.1:{self.port}",
            "node.environment=benchmark",
            "node.bind-ip=127.0.0.1",
            "node.internal-address=127.0.0.1",
        )

    def command(self) -> list[object]:
        options = ["-Xmx3G", "-XX:ReservedCodeCacheSize=512M", "-Djdk.attach.allowAttachSelf=true"]
        options += ["-Dconfig=etc/config.properties", "-cp", f"{_SERVER}/lib/*"]
        return [_HOME / "bin" / "java", *options, "io.trino.server.TrinoServer"]

    def is_ready(self) -> bool:
        try:
            return bool(self.rows(self.probe))
        except (OSError, RuntimeError):
            return False

    def rows(self, sql: str) -> list[list[object]]:
        page, rows = self._call(f"http://127.0.0.1:{self.port}/v1/statement", sql.encode()), []
        while "nextUri" in page:
            page = self._call(page["nextUri"])
            rows += page.get("data", [])
        if "error" in page:
            raise RuntimeError(page["error"]["message"])
        return rows

    def _call(self, url: str, body: bytes | None = None) -> dict:
        with build_opener(ProxyHandler({})).open(Request(url, body, {"X-Trino-User": "benchmark"})) as answer:
            return json.load(answer)

    def _write(self, name: str, *lines: str) -> None:
        (self.folder / "etc" / f"{name}.properties").write_text("\n".join(lines))
