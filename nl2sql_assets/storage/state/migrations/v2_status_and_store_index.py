"""Version 2: the status of requests and their nodes, the index of the result store, and watermarks."""

import sqlalchemy as sa
from alembic.operations import Operations


def upgrade(op: Operations) -> None:
    op.add_column("requests", sa.Column("state", sa.Text))
    op.add_column("requests", sa.Column("created_at", sa.Double))
    op.add_column("requests", sa.Column("finished_at", sa.Double))
    op.add_column("requests", sa.Column("errors", sa.JSON))
    op.add_column("requests", sa.Column("untrusted", sa.Boolean))
    op.add_column("requests", sa.Column("stop_requested_at", sa.Double))
    op.create_table(
        "nodes",
        sa.Column("tenant_id", sa.Text, primary_key=True),
        sa.Column("request_id", sa.Text, primary_key=True),
        sa.Column("node_id", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("rows", sa.BigInteger),
    )
    op.create_table(
        "stored_requests",
        sa.Column("tenant_id", sa.Text, primary_key=True),
        sa.Column("request_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), primary_key=True),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.Column("written_at", sa.Double, nullable=False),
        sa.Column("published_at", sa.Double),
        sa.Index("stored_requests_by_age", "tenant_id", "published_at", "request_id"),
    )
    op.create_table(
        "stored_totals",
        sa.Column("tenant_id", sa.Text, primary_key=True),
        sa.Column("requests", sa.BigInteger, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.Column("surveyed_at", sa.Double, nullable=False),
    )
    op.create_table(
        "watermark_advances",
        sa.Column("tenant_id", sa.Text, primary_key=True),
        sa.Column("request_id", sa.Text, primary_key=True),
        sa.Column("plan", sa.Text, nullable=False),
        sa.Column("parameter", sa.Text, primary_key=True),
        sa.Column("column_name", sa.Text, nullable=False),
        sa.Column("start", sa.Text),
        sa.Column("reached", sa.Text),
    )
    op.create_table(
        "watermarks",
        sa.Column("tenant_id", sa.Text, primary_key=True),
        sa.Column("plan", sa.Text, primary_key=True),
        sa.Column("parameter", sa.Text, primary_key=True),
        sa.Column("column_name", sa.Text, nullable=False),
        sa.Column("value", sa.Text, nullable=False),
        sa.Column("request_id", sa.Text, nullable=False),
    )
