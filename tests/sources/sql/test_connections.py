"""URLs, logins, TLS and encodings."""

import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import quote

import pytest
import sqlalchemy as sa

from nl2sql_assets import ConfigError, ConnectionLost, SourceError
from nl2sql_assets.databases.connections import connect, parse_url
from tests.support.extracting import datasource_at, extract

CIPHER = "SELECT variable_value FROM performance_schema.session_status WHERE variable_name = 'Ssl_cipher'"


def account(database, password="pw", requirement=""):
    name = f"u{uuid.uuid4().hex[:8]}"
    database.run(f"CREATE USER {name}@'127.0.0.1' IDENTIFIED BY '{password}' {requirement}")
    database.run(f"GRANT SELECT ON *.* TO {name}@'127.0.0.1'")
    return database.url.replace("root@", f"{name}:{quote(password)}@")


@pytest.fixture(scope="module")
def certificates(oracle_mysql_server):
    """The server's certificate now names 127.0.0.1 and is its own authority. other.pem is a stranger's."""
    folder = oracle_mysql_server.folder / "data"
    for name in ("ours", "other"):
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        files = f"-keyout {name}.key -out {name}.pem -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(f"{command} {files}".split(), cwd=folder, check=True, capture_output=True)
    with oracle_mysql_server.connect() as connection:
        connection.query("SET GLOBAL ssl_cert = 'ours.pem', GLOBAL ssl_key = 'ours.key', GLOBAL ssl_ca = 'ours.pem'")
        connection.query("ALTER INSTANCE RELOAD TLS")
    return folder


@pytest.mark.parametrize(
    ("host", "options", "refusal"),
    [
        ("127.0.0.1", "", None),
        ("127.0.0.1", "ssl_disabled=false", None),
        ("127.0.0.1", "ssl_disabled=true", "Access denied"),
        ("127.0.0.1", "ssl_ca=ours.pem&ssl_verify_cert=true&ssl_verify_identity=true", None),
        ("127.0.0.1", "ssl_ca=other.pem", "verify failed"),
        ("127.0.0.1", "ssl_ca=other.pem&ssl_verify_cert=true", "verify failed"),
        ("127.0.0.1", "ssl_ca=other.pem&ssl_verify_identity=false", "verify failed"),
        ("127.0.0.1", "ssl_ca=other.pem&ssl_verify_cert=false", None),
        ("127.0.0.1", "ssl_verify_cert=true", "verify failed"),
        ("127.0.0.1", "ssl_verify_identity=true", "verify failed"),
        ("localhost", "ssl_ca=ours.pem", "mismatch"),
        ("localhost", "ssl_ca=ours.pem&ssl_verify_identity=true", "mismatch"),
        ("localhost", "ssl_ca=ours.pem&ssl_verify_cert=true", None),
        ("localhost", "ssl_ca=ours.pem&ssl_check_hostname=false", None),
    ],
)
def test_tls_options_mean_what_their_manuals_say(oracle_mysql, certificates, host, options, refusal):
    url = account(oracle_mysql, requirement="REQUIRE SSL").replace("127.0.0.1", host)
    datasource = datasource_at(certificates, f"{url}?{options}")
    if refusal:
        with pytest.raises(ConnectionLost, match=refusal):
            connect(datasource)
        return
    with connect(datasource) as connection:
        assert connection.exec_driver_sql(CIPHER).scalar()


def test_a_client_certificate_is_shown(read, oracle_mysql, certificates):
    url = f"{account(oracle_mysql, requirement='REQUIRE X509')}?ssl_ca={certificates}/ours.pem&ssl_verify_cert=true"
    with pytest.raises(ConnectionLost, match="Access denied"):
        read(url, CIPHER)
    assert read(f"{url}&ssl_cert={certificates}/ours.pem&ssl_key={certificates}/ours.key", CIPHER).values[0]


def test_tls_that_was_asked_for_is_never_dropped(read, mysql):
    with pytest.raises(ConnectionLost, match="SSL is required"):
        read(f"{mysql.url}?ssl_verify_cert=true", "SELECT 1")


@pytest.mark.parametrize(("option", "message"), [("ssl_ca=absent.pem", "ssl_ca"), ("ssl_disabled=maybe", "true or")])
def test_a_wrong_tls_option_is_named(read, mysql, option, message):
    with pytest.raises(ConfigError, match=message):
        read(f"{mysql.url}?{option}", "SELECT 1")


@pytest.mark.parametrize("password", ["plain", "pässwörd", "пароль€"])
def test_a_first_login_without_tls_takes_any_password(read, any_mysql, password):
    assert read(f"{account(any_mysql, password)}?ssl_disabled=true", "SELECT 1").values == [1]


def test_a_password_that_was_made_in_latin_1_still_works(mysql, tmp_path):
    user = f"u{uuid.uuid4().hex[:8]}"
    [(hashed,)] = mysql.run("SELECT PASSWORD(CONVERT('pässwörd' USING latin1))")
    url = sa.make_url(mysql.url)
    for host in ("localhost", "127.0.0.1"):
        mysql.run(f"CREATE USER '{user}'@'{host}' IDENTIFIED BY PASSWORD '{hashed}'")
        mysql.run(f"GRANT SELECT ON {url.database}.* TO '{user}'@'{host}'")

    def log_in(password):
        return extract(tmp_path, url.set(username=user, password=password).render_as_string(False), "SELECT 1").values

    assert log_in("pässwörd") == [1]
    with pytest.raises(SourceError, match="Access denied"):
        log_in("wröng")


def test_a_sql_ascii_database_is_read_in_the_urls_encoding(read, postgres_server):
    database = postgres_server.new_database("ENCODING 'SQL_ASCII' TEMPLATE template0")
    database.run(r"CREATE TABLE t AS SELECT E'caf\351' AS s, ARRAY[E'\374'] AS list")
    for option in ("client_encoding=latin1", "options=-c%20client_encoding%3DLATIN1"):
        stored = read(f"{database.url}?{option}", 'SELECT s AS "é", list FROM t WHERE s = :s', {"s": "café"})
        assert stored.table.to_pylist() == [{"é": "café", "list": ["ü"]}]
    with pytest.raises(SourceError, match=r"SQL_ASCII.*client_encoding=latin1"):
        read(database.url, "SELECT s FROM t")
    with pytest.raises(SourceError, match="a character that LATIN1 lacks"):
        read(f"{database.url}?client_encoding=latin1", "SELECT :s", {"s": "€"})
    with pytest.raises(ConfigError, match="client_encoding"):
        read(f"{database.url}?client_encoding=klingon", "SELECT 1")


def test_any_other_database_is_read_whole_whatever_the_urls_encoding(read, postgres):
    assert read(f"{postgres.url}?client_encoding=latin1", "SELECT chr(8364)").values == ["€"]


@pytest.mark.parametrize(("fixture", "value"), [("sqlite", "CAST(x'736563e9' AS TEXT)"), ("mysql", "x'736563eda080'")])
def test_text_that_is_no_utf8_is_named_by_column_and_row(read, request, fixture, value):
    database = request.getfixturevalue(fixture)
    database.run("CREATE TABLE t (i INTEGER PRIMARY KEY, s TEXT)")
    database.run("INSERT INTO t VALUES " + ", ".join(f"({i}, 'fine')" for i in range(1, 1500)))
    database.run(f"UPDATE t SET s = {value} WHERE i = 1234")
    with pytest.raises(SourceError, match=r"Column 'größe', row 1234: .* not UTF-8") as raised:
        read(database.url, "SELECT i, s AS größe FROM t ORDER BY i")
    assert "sec" not in str(raised.value)


@pytest.mark.parametrize(
    ("written", "resolved"),
    [
        ("duckdb:///data.db", "duckdb:////project/data.db"),
        ("duckdb:////srv/data.db", None),
        ("duckdb:///:memory:", None),
        ("duckdb:///md:sales", None),
        ("postgresql+psycopg2://h/d?sslrootcert=ca.pem", "postgresql+psycopg2://h/d?sslrootcert=/project/ca.pem"),
        ("postgresql+psycopg2://h/d?sslrootcert=system", None),
    ],
)
def test_paths_start_at_the_project(written, resolved):
    assert parse_url(written, Path("/project"), "it") == parse_url(resolved or written, Path(), "it")


@pytest.mark.parametrize("url", ["duckdb:///./data.db", "mysql+pymysql://h/d?ssl_ca=.%2Fca.pem"])
def test_a_fingerprint_sees_a_path_as_it_is_written(url):
    assert parse_url(url, Path(), "it").render_as_string() == url


def test_only_the_driver_in_use_is_imported():
    script = (
        "import sys, pathlib, nl2sql_assets.sources.sql.adapter as a, nl2sql_assets.project.config as c\n"
        "datasource = a.Datasource('d', pathlib.Path(), c.DatasourceConfig(url='sqlite://'))\n"
        "list(a.SqlAlchemyAdapter(datasource).execute_batches('SELECT 1', {}, 1))\n"
        "print(sorted({'sqlite3', 'psycopg2', 'pymysql'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "['sqlite3']"
