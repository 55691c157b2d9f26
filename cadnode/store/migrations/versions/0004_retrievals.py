"""The tables of retrievals from a PACS."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """Adds the tables."""
    op.create_table(
        "retrievals",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("source", sa.String, nullable=False),
        sa.Column("since", sa.String),
        sa.Column("until", sa.String),
        sa.Column("user_name", sa.String, nullable=False),
        sa.Column("requested_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("is_cancelled", sa.Boolean, nullable=False),
        sa.Column("waits_for", sa.String),
        sa.Column("problem", sa.String),
        sa.Column("last_exam_at", sa.Double),
        sa.Column("failures_in_a_row", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_retrievals")),
    )
    op.create_table(
        "retrieval_searches",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("retrieval_id", sa.Integer, nullable=False),
        sa.Column("term", sa.String, nullable=False),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("is_done", sa.Boolean, nullable=False),
        sa.Column("problem", sa.String),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_retrieval_searches")),
        sa.ForeignKeyConstraint(["retrieval_id"], ["retrievals.id"], name=op.f("fk_retrieval_searches_retrieval_id")),
    )
    op.create_index("ix_retrieval_searches_retrieval_id", "retrieval_searches", ["retrieval_id", "is_done", "id"])
    op.create_table(
        "retrieval_exams",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("retrieval_id", sa.Integer, nullable=False),
        sa.Column("study_uid", sa.String, nullable=False),
        sa.Column("accession_number", sa.String, nullable=False),
        sa.Column("study_date", sa.String, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("retry_at", sa.Double),
        sa.Column("problem", sa.String),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_retrieval_exams")),
        sa.ForeignKeyConstraint(["retrieval_id"], ["retrievals.id"], name=op.f("fk_retrieval_exams_retrieval_id")),
        sa.UniqueConstraint("study_uid", "retrieval_id", name=op.f("uq_retrieval_exams_study_uid")),
    )
    op.create_index("ix_retrieval_exams_retrieval_id", "retrieval_exams", ["retrieval_id", "state", "retry_at", "id"])
