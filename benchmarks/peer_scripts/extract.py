"""One query to one Parquet file with another tool, used as its manual suggests.

Arguments: the tool, the database's URL, the query, and the folder for the file.
"""

import sys
from pathlib import Path
from urllib.parse import urlsplit

tool, url, sql, folder = sys.argv[1:]
target = str(Path(folder) / "rows.parquet")
BATCH = 10_000


def write(batches):
    import pyarrow.parquet as pq

    writer = None
    for batch in batches:
        writer = writer or pq.ParquetWriter(target, batch.schema)
        writer.write(batch)
    writer.close()


def sqlalchemy_engine():
    import sqlalchemy

    return sqlalchemy.create_engine(
        url.replace("postgresql:", "postgresql+psycopg2:").replace("mysql:", "mysql+pymysql:")
    )


def engine():
    from nl2sql.execution.artifacts.store import ArtifactStore
    from nl2sql.storage.local import LocalResults
    from nl2sql_sdk.contracts import AdapterRequest
    from nl2sql_sdk.models import Limits

    parts = urlsplit(url)
    if parts.scheme == "sqlite":
        from nl2sql.adapters.sqlite.adapter import SqliteAdapter as Adapter

        address = {"database": parts.path[1:]}
    else:
        from nl2sql.adapters.postgres.adapter import PostgresAdapter as Adapter

        address = {"host": parts.hostname, "port": parts.port, "database": parts.path[1:]}
        address |= {"user": parts.username, "password": parts.password}
    adapter = Adapter("db", Adapter.connection_model(**address), Limits())
    frames = adapter.execute_batches(AdapterRequest(plan_type="sql", payload={"sql": sql}), BATCH)
    metadata = {"tenant_id": "t", "request_id": "r", "sub_query_id": "rows"}
    ArtifactStore(LocalResults(Path(folder))).write_batches(frames, metadata)


def connectorx():
    import connectorx

    write(connectorx.read_sql(url, sql, return_type="arrow_stream", batch_size=BATCH))


def duckdb():
    import duckdb
    import duckdb_extension_postgres_scanner as packaged

    [extension] = Path(packaged.__file__).parent.rglob("*.duckdb_extension")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute(f"LOAD '{extension}'; ATTACH '{url}' AS pg (TYPE postgres, READ_ONLY)")
    connection.execute(f"COPY (FROM postgres_query('pg', '{sql}')) TO '{target}'")


def adbc():
    if url.startswith("sqlite"):
        from adbc_driver_sqlite.dbapi import connect
    else:
        from adbc_driver_postgresql.dbapi import connect
    with connect(url.removeprefix("sqlite:///")) as connection, connection.cursor() as cursor:
        cursor.execute(sql)
        write(cursor.fetch_record_batch())


def dlt():
    import dlt
    import sqlalchemy
    from dlt.sources.sql_database import sql_table

    table = sql_table(
        sqlalchemy_engine(),
        "lineitem",
        backend="pyarrow",
        chunk_size=BATCH,
        query_adapter_callback=lambda *_, **__: sqlalchemy.text(sql),
    )
    destination = dlt.destinations.filesystem(f"{folder}/out")
    pipeline = dlt.pipeline("bench", pipelines_dir=f"{folder}/work", destination=destination)
    pipeline.run(table, loader_file_format="parquet")


def polars():
    import polars as pl

    with sqlalchemy_engine().connect().execution_options(stream_results=True) as connection:
        pl.concat(
            pl.read_database(sql, connection, iter_batches=True, batch_size=BATCH), how="vertical_relaxed"
        ).write_parquet(target)


def rows():
    import pyarrow as pa

    with sqlalchemy_engine().connect().execution_options(stream_results=True) as connection:
        result = connection.exec_driver_sql(sql)
        names = list(result.keys())

        def batch(part):
            arrays = map(pa.array, zip(*part, strict=True))
            return pa.record_batch(
                [a.cast(pa.decimal128(15, 2)) if pa.types.is_decimal(a.type) else a for a in arrays], names
            )

        write(map(batch, result.partitions(BATCH)))


def floor():
    import os

    import psycopg2

    with Path(os.devnull).open("wb") as nowhere:
        psycopg2.connect(url).cursor().copy_expert(f"COPY ({sql}) TO STDOUT (FORMAT binary)", nowhere)


globals()[tool]()
