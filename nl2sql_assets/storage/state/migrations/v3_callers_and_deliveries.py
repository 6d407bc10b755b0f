"""Version 3: each request's caller, split and attempts, what has been delivered, tenants from tokens, and keys."""

import sqlalchemy as sa
from alembic.operations import Operations

# An advance used to start from a watermark's value, and now starts from the request that set it.
_NEW_STARTS = """
UPDATE watermark_advances SET start = coalesce((
    SELECT request_id FROM watermarks
    WHERE watermarks.tenant_id = watermark_advances.tenant_id AND watermarks.plan = watermark_advances.plan
        AND watermarks.parameter = watermark_advances.parameter AND watermarks.value = watermark_advances.start
), '/')
WHERE start IS NOT NULL
"""


def upgrade(op: Operations) -> None:
    for name in ("caller", "split", "user_id", "question", "sql"):
        op.add_column("requests", sa.Column(name, sa.Text))
    op.add_column("requests", sa.Column("attempts", sa.Integer))
    op.create_index("requests_by_state", "requests", ["state"])
    for table in ("watermarks", "watermark_advances"):
        op.add_column(table, sa.Column("address", sa.Text))
        op.add_column(table, sa.Column("floor", sa.Double))
        op.add_column(table, sa.Column("delivered", sa.LargeBinary))
    op.execute(_NEW_STARTS)
    op.create_table(
        "appended_rows",
        sa.Column("tenant_id", sa.Text, primary_key=True),
        sa.Column("request_id", sa.Text, primary_key=True),
        sa.Column("node_id", sa.Text, primary_key=True),
        sa.Column("datasource", sa.Text, primary_key=True),
        sa.Column("schema_name", sa.Text, primary_key=True),
        sa.Column("table_name", sa.Text, primary_key=True),
        sa.Column("plan", sa.Text, nullable=False),
        sa.Column("owner_id", sa.Text),
    )
    op.create_table(
        "tenants", sa.Column("folded_id", sa.Text, primary_key=True), sa.Column("tenant_id", sa.Text, nullable=False)
    )
    op.create_table(
        "signing_keys",
        sa.Column("purpose", sa.Text, primary_key=True),
        sa.Column("key", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "refresh_tokens",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
