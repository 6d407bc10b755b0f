"""Real servers for tests and benchmarks, on free loopback ports in temporary folders."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

import duckdb
import psycopg2
import pymysql

TOOLS = Path(__file__).parents[2] / ".tools"
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


class NotInstalled(Exception):
    pass


def find_program(name, how_to_install):
    debian_postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [os.environ["PATH"], TOOLS / "bin", "/usr/sbin", *debian_postgres]
    if path := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return path
    raise NotInstalled(f"{name} is not installed: {how_to_install}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=90, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}")
        time.sleep(pause)
    return found


class Server:
    """Use as a context manager. stop() and start() in between keep the port and the data."""

    stop_signal = signal.SIGTERM
    user = None

    def __enter__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="nl2sql-server-"))
        self.process = None
        try:
            if self.user:
                shutil.chown(self.folder, self.user)
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(),
                stdout=output,
                stderr=output,
                user=self.user,
                cwd=self.folder,
                env=self.environment(),
            )

        def ready():
            if self.process.poll() is not None:
                raise RuntimeError(log.read_text())
            return self.is_ready()

        wait_until(ready, type(self).__name__)

    def stop(self, how=None):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how or self.stop_signal)
            self.process.wait()

    def prepare(self):
        pass

    def environment(self):
        return None

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def run(self, *command):
        subprocess.run(command, check=True, capture_output=True, user=self.user, cwd=self.folder)


class Database:
    """One database on a server: `url` for the product, `run` for the test."""

    def __init__(self, kind, url, connect):
        self.kind, self.url, self.connect = kind, url, connect

    def run(self, sql, parameters=None):
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(sql) if parameters is None else cursor.execute(sql, parameters)
            rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else None
            connection.commit()
            return rows


def new_duckdb(folder):
    path = folder / f"{uuid.uuid4().hex[:12]}.duckdb"
    duckdb.connect(path).close()
    return Database("duckdb", f"duckdb:///{path}", lambda: _OneCursor(duckdb.connect(path)))


class _OneCursor:
    """DuckDB's cursors are connections of their own, and would keep the file open."""

    def __init__(self, connection):
        self.cursor, self.close, self.commit = lambda: connection, connection.close, connection.commit


def connect_to_postgres(url):
    connection = psycopg2.connect(url)
    connection.autocommit = True
    return connection


class Postgres(Server):
    stop_signal = signal.SIGQUIT
    user = "nobody" if IS_ROOT else None
    password = "pg-s3cret-word"

    def prepare(self):
        self.programs = Path(find_program("initdb", "apt-get install postgresql")).parent
        (self.folder / "password").write_text(self.password)
        options = ["-U", "tester", "--pwfile=password", "-A", "password", "-E", "UTF8", "--locale=C", "-N"]
        self.run(self.programs / "initdb", "-D", "data", *options)

    def command(self):
        settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "fsync=off",
            "shared_buffers=512MB",
        ]
        return [self.programs / "postgres", "-D", "data", "-p", str(self.port), *(f"--{s}" for s in settings)]

    def connect(self, name="postgres"):
        return connect_to_postgres(self.url(name))

    def url(self, name):
        return f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/{name}"

    def is_ready(self):
        try:
            self.connect().close()
        except psycopg2.OperationalError:
            return False
        return True

    def new_database(self, options=""):
        name = f"db_{uuid.uuid4().hex[:12]}"
        Database("postgresql", "", self.connect).run(f"CREATE DATABASE {name} {options}")
        return Database("postgresql", self.url(name), lambda: self.connect(name))

    def drop(self, database):
        name = database.url.rpartition("/")[2]
        Database("postgresql", "", self.connect).run(f"DROP DATABASE {name} WITH (FORCE)")


class Standby(Postgres):
    """A hot standby that cancels at once any query that holds up its recovery."""

    def __init__(self, primary):
        self.primary = primary

    def prepare(self):
        self.programs = self.primary.programs
        program = find_program("pg_basebackup", "apt-get install postgresql")
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        self.run(program, "-d", self.primary.url("postgres"), "-D", "data", *options)

    def command(self):
        return [*super().command(), "--max_standby_streaming_delay=0"]


class PgBouncer(Server):
    """Transaction mode with one server connection a database, so all its clients share one session."""

    stop_signal = signal.SIGKILL
    user = "nobody" if IS_ROOT else None

    def __init__(self, postgres):
        self.postgres = postgres

    def prepare(self):
        users = ("tester", "restricted")
        (self.folder / "users.txt").write_text("".join(f'"{user}" "{self.postgres.password}"\n' for user in users))
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={self.postgres.port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = plain",
            "auth_file = users.txt",
            "pool_mode = transaction",
            "default_pool_size = 1",
            "server_idle_timeout = 30",
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines))

    def command(self):
        return [find_program("pgbouncer", "apt-get install pgbouncer"), "pgbouncer.ini"]

    def in_front_of(self, database):
        """The same database, with both `url` and `run` going through the pooler."""
        url = database.url.replace(f":{self.postgres.port}/", f":{self.port}/")
        return Database("postgresql", url, lambda: connect_to_postgres(url))


class MariaDb(Server):
    stop_signal = signal.SIGKILL
    user = "nobody" if IS_ROOT else None

    def own_folders(self):
        # A starting server deletes the temporary tables in its tmpdir, also those of another server.
        return ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]

    def prepare(self):
        installer = find_program("mariadb-install-db", "apt-get install mariadb-server")
        self.run(installer, *self.own_folders(), "--auth-root-authentication-method=normal")

    def command(self):
        return [
            find_program("mariadbd", "apt-get install mariadb-server"),
            *self.own_folders(),
            f"--socket={self.folder}/socket",
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
            "--character-set-server=utf8mb4",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-buffer-pool-size=512M",
            "--max-allowed-packet=64M",
        ]

    def connect(self, name=None):
        return pymysql.connect(
            host="127.0.0.1", port=self.port, user="root", database=name, autocommit=True, local_infile=True
        )

    def is_ready(self):
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True

    def new_database(self):
        name = f"db_{uuid.uuid4().hex[:12]}"
        Database("mysql", "", self.connect).run(f"CREATE DATABASE {name}")
        return Database("mysql", f"mysql://root@127.0.0.1:{self.port}/{name}", lambda: self.connect(name))


class OracleMySql(MariaDb):
    """MySQL itself. It offers TLS with the certificates that it makes in its data folder."""

    user = None

    def program(self):
        # The mysqld on Debian's PATH is MariaDB.
        path = TOOLS / "bin" / "mysqld"
        if not path.exists():
            raise NotInstalled("MySQL is not installed: link conda-forge's mysqld into .tools/bin, as .ci/run does")
        as_root = ["--user=root"] if IS_ROOT else []
        return [path.resolve(), *self.own_folders(), *as_root, "--innodb-redo-log-capacity=64M", "--skip-log-bin"]

    def prepare(self):
        self.run(*self.program(), "--initialize-insecure", "--innodb-flush-method=nosync")

    def command(self):
        return [
            *self.program(),
            f"--socket={self.folder}/socket",
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
            "--mysqlx=OFF",
            "--local-infile=ON",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-flush-method=nosync",
        ]


class Redis(Server):
    def command(self):
        program = find_program("redis-server", "apt-get install redis-server")
        return [program, "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"
