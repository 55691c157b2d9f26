"""The age of studies, storage commitment, and finding instances by their UID."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Adds each study's age, and what Storage Commitment needs."""
    for table in ("studies", "outbox"):
        op.add_column(table, sa.Column("age_days", sa.Integer(), server_default="0", nullable=False))
    op.add_column("deliveries", sa.Column("committed_at", sa.Double(), nullable=True))
    op.create_index(op.f("ix_instances_sop_instance_uid"), "instances", ["sop_instance_uid"])
    op.create_table(
        "commitments",
        sa.Column("transaction_uid", sa.String(), nullable=False),
        sa.Column("report_id", sa.Integer(), nullable=False),
        sa.Column("destination", sa.String(), nullable=False),
        sa.Column("requested_at", sa.Double(), nullable=False),
        sa.Column("answered_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["report_id"], ["reports.id"], name=op.f("fk_commitments_report_id")),
        sa.PrimaryKeyConstraint("transaction_uid", name=op.f("pk_commitments")),
    )
    op.create_index(op.f("ix_commitments_report_id"), "commitments", ["report_id"])
