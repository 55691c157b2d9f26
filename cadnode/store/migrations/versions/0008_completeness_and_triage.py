"""The worklist's copy of whether a report is complete, of its missing views and of its triage."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    """Adds the columns. An earlier report is complete if its counters show no gap."""
    op.add_column("studies", sa.Column("is_fully_read", sa.Boolean, server_default=sa.false(), nullable=False))
    op.add_column("studies", sa.Column("missing_views", sa.JSON))
    op.add_column("studies", sa.Column("triage", sa.String))
    op.add_column("studies", sa.Column("triage_rank", sa.Integer))
    op.execute(
        """UPDATE studies SET is_fully_read = TRUE
           WHERE score IS NOT NULL AND coalesce(unread, 0) = 0 AND coalesce(partly_searched, 0) = 0
           AND id NOT IN (SELECT study_id FROM instances WHERE standing = 'other_patient' AND study_id IS NOT NULL)"""
    )
