"""Version 3: who asked for each request."""

import sqlalchemy as sa
from alembic.operations import Operations


def upgrade(op: Operations) -> None:
    op.add_column("requests", sa.Column("caller", sa.Text))
