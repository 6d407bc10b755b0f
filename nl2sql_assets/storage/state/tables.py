"""The state database's tables as they are now. A change here needs a step in migrations/."""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()


def _request_key() -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, primary_key=True) for name in ("tenant_id", "request_id")]


def _window() -> list[sa.Column[Any]]:
    """NULL before version 3."""
    return [sa.Column("address", sa.Text), sa.Column("floor", sa.Double), sa.Column("delivered", sa.LargeBinary)]


version = sa.Table("state_version", metadata, sa.Column("version", sa.Integer, primary_key=True))
leases = sa.Table(
    "leases",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("machine", sa.Text, nullable=False),
    sa.Column("pid", sa.Integer, nullable=False),
    sa.Column("process_started", sa.Double, nullable=False),
    sa.Column("renewed_at", sa.Double, nullable=False),
)
requests = sa.Table(
    "requests",
    metadata,
    *_request_key(),
    sa.Column("folded_id", sa.Text, nullable=False),
    sa.Column("plan", sa.Text, nullable=False),
    sa.Column("adhoc_plan", sa.Text),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("parameters", sa.Text, nullable=False),
    sa.Column("run_ids", sa.JSON, nullable=False),
    sa.Column("started_at", sa.Double, nullable=False),
    # These are NULL for a request from before version 2.
    sa.Column("state", sa.Text),
    sa.Column("created_at", sa.Double),
    sa.Column("finished_at", sa.Double),
    sa.Column("errors", sa.JSON),
    sa.Column("untrusted", sa.Boolean),
    sa.Column("stop_requested_at", sa.Double),
    # NULL before version 3.
    sa.Column("caller", sa.Text),
    *(sa.Column(name, sa.Text) for name in ("split", "user_id", "question", "sql")),
    # NULL unless any service may run it.
    sa.Column("attempts", sa.Integer),
    sa.Index("requests_by_state", "state"),
    sa.Index("requests_by_folded_id", "tenant_id", "folded_id"),
)
nodes = sa.Table(
    "nodes",
    metadata,
    *_request_key(),
    sa.Column("node_id", sa.Text, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("rows", sa.BigInteger),
)
artifacts = sa.Table(
    "artifacts",
    metadata,
    *_request_key(),
    sa.Column("sub_query_id", sa.Text, primary_key=True),
    sa.Column("plan", sa.Text),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("extracted_at", sa.Double, nullable=False),
    sa.Column("recorded_at", sa.Double, nullable=False),
    sa.Column("reference", sa.JSON, nullable=False),
    sa.Index("artifacts_by_fingerprint", "tenant_id", "fingerprint", "extracted_at"),
    sa.Index("artifacts_by_plan", "tenant_id", "plan", "sub_query_id", "recorded_at"),
)
transient = sa.Table(
    "transient",
    metadata,
    *_request_key(),
    sa.Column("sub_query_id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)
watermark_advances = sa.Table(
    "watermark_advances",
    metadata,
    *_request_key(),
    sa.Column("plan", sa.Text, nullable=False),
    sa.Column("parameter", sa.Text, primary_key=True),
    sa.Column("column_name", sa.Text, nullable=False),
    sa.Column("start", sa.Text),
    sa.Column("reached", sa.Text),
    *_window(),
)

# All that is remembered of a request, and goes when it is forgotten.
OF_A_REQUEST = (transient, artifacts, nodes, watermark_advances, requests)

# These outlive their requests.
watermarks = sa.Table(
    "watermarks",
    metadata,
    sa.Column("tenant_id", sa.Text, primary_key=True),
    sa.Column("plan", sa.Text, primary_key=True),
    sa.Column("parameter", sa.Text, primary_key=True),
    sa.Column("column_name", sa.Text, nullable=False),
    sa.Column("value", sa.Text, nullable=False),
    sa.Column("request_id", sa.Text, nullable=False),
    *_window(),
)

appended_rows = sa.Table(
    "appended_rows",
    metadata,
    *_request_key(),
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("node_id", "datasource", "schema_name", "table_name")),
    sa.Column("plan", sa.Text, nullable=False),
    sa.Column("owner_id", sa.Text),
)

# Those that are in no file, and have asked.
tenants = sa.Table(
    "tenants",
    metadata,
    sa.Column("folded_id", sa.Text, primary_key=True),
    sa.Column("tenant_id", sa.Text, nullable=False),
)

signing_keys = sa.Table(
    "signing_keys",
    metadata,
    sa.Column("purpose", sa.Text, primary_key=True),
    sa.Column("key", sa.LargeBinary, nullable=False),
)

refresh_tokens = sa.Table(
    "refresh_tokens",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("sealed", sa.LargeBinary, nullable=False),
)

# An index of what the result store holds. The store is the truth, and these two can be rebuilt from it.
stored_requests = sa.Table(
    "stored_requests",
    metadata,
    sa.Column("tenant_id", sa.Text, primary_key=True),
    # Sorted as Python does, so that a page is the same from the index as from the store.
    sa.Column("request_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), primary_key=True),
    sa.Column("bytes", sa.BigInteger, nullable=False),
    sa.Column("written_at", sa.Double, nullable=False),
    sa.Column("published_at", sa.Double),
    sa.Index("stored_requests_by_age", "tenant_id", "published_at", "request_id"),
)
stored_totals = sa.Table(
    "stored_totals",
    metadata,
    sa.Column("tenant_id", sa.Text, primary_key=True),
    sa.Column("requests", sa.BigInteger, nullable=False),
    sa.Column("bytes", sa.BigInteger, nullable=False),
    sa.Column("surveyed_at", sa.Double, nullable=False),
)
