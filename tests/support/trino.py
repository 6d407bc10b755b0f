"""Trino on loopback, from conda-forge's trino-server in .tools/trino."""

import json
import signal
import uuid
from collections.abc import Mapping
from functools import partial
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import trino

from tests.support.servers import TOOLS, Database, NotInstalled, Server

_HOME = TOOLS / "trino"
_SERVER = _HOME / "opt" / "trino-server"
_CONNECTORS = {"postgresql": "postgresql", "mysql": "mariadb"}


class Trino(Server):
    """It has the catalogs `memory` and `tpch`, and one for each database that it is given."""

    stop_signal = signal.SIGKILL
    # Most tests' queries are over before the optimizing compiler would pay.
    java_options = ("-Xmx1G", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")

    def __init__(self, catalogs: Mapping[str, Database] | None = None, coordinator=None, *, does_work=True) -> None:
        """With a `coordinator`, this is one of its workers."""
        self.catalogs, self.coordinator, self.does_work = catalogs or {}, coordinator, does_work

    def prepare(self) -> None:
        if not _SERVER.exists():
            raise NotInstalled(f"Trino is not installed: micromamba create -p {_HOME} -c conda-forge trino-server")
        (self.folder / "plugin").mkdir()
        (self.folder / "etc" / "catalog").mkdir(parents=True)
        for connector in {"memory", "tpch", *(_CONNECTORS[each.kind] for each in self.catalogs.values())}:
            (self.folder / "plugin" / connector).symlink_to(_SERVER / "plugin" / connector)
        self._write("catalog/memory", "connector.name=memory", "memory.max-data-per-node=900MB")
        self._write(
            "catalog/tpch", "connector.name=tpch", "tpch.column-naming=STANDARD", "tpch.double-type-mapping=DECIMAL"
        )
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
            f"coordinator={self.coordinator is None}",
            *([] if self.coordinator else [f"node-scheduler.include-coordinator={self.does_work}"]),
            f"http-server.http.port={self.port}",
            f"discovery.uri=http://127.0.0.1:{(self.coordinator or self).port}",
            "node.environment=tests",
            "node.bind-ip=127.0.0.1",
            "node.internal-address=127.0.0.1",
        )

    def command(self) -> list[object]:
        options = [*self.java_options, "-XX:ReservedCodeCacheSize=512M", "-Djdk.attach.allowAttachSelf=true"]
        options += ["-Dconfig=etc/config.properties", "-cp", f"{_SERVER}/lib/*"]
        return [_HOME / "bin" / "java", *options, "io.trino.server.TrinoServer"]

    def url(self, place: str) -> str:
        return f"trino://tester@127.0.0.1:{self.port}/{place}"

    def new_database(self) -> Database:
        name = f"db_{uuid.uuid4().hex[:12]}"
        self.rows(f"CREATE SCHEMA memory.{name}")
        place = {"user": "tester", "catalog": "memory", "schema": name, "timezone": "UTC"}
        return Database(
            "trino", self.url(f"memory/{name}"), partial(trino.dbapi.connect, "127.0.0.1", self.port, **place)
        )

    def is_ready(self) -> bool:
        """It takes queries before a node has announced the catalogs."""
        try:
            if not self.does_work or self.coordinator:
                return not self._call(f"http://127.0.0.1:{self.port}/v1/info")["starting"]
            return bool(self.rows("SELECT count(*) FROM tpch.tiny.region"))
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
        with build_opener(ProxyHandler({})).open(Request(url, body, {"X-Trino-User": "tester"})) as answer:
            return json.load(answer)

    def _write(self, name: str, *lines: str) -> None:
        (self.folder / "etc" / f"{name}.properties").write_text("\n".join(lines))
