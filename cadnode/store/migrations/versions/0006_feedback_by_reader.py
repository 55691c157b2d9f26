"""A confirmation of an image records the labels and marks that it was given for, and feedback can be undone."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_FEEDBACK = sa.table(
    "feedback",
    sa.column("id"),
    sa.column("instance_id"),
    sa.column("verdict"),
    sa.column("kind"),
    sa.column("box", sa.JSON),
    sa.column("confirmed", sa.JSON),
)


def upgrade() -> None:
    """Add the column and the table, and complete the stored confirmations."""
    op.add_column("feedback", sa.Column("confirmed", sa.JSON))
    op.create_table(
        "feedback_changes",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("study_id", sa.Integer, nullable=False),
        sa.Column("user_name", sa.String, nullable=False),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("before", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_feedback_changes")),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f("fk_feedback_changes_study_id")),
    )
    op.create_index("ix_feedback_changes_study_id", "feedback_changes", ["study_id"])
    _complete_confirmations()


def _complete_confirmations() -> None:
    """Any other feedback on an image used to delete its confirmation, so a stored one is of the rows beside it."""
    connection = op.get_bind()
    for confirmation in connection.execute(sa.select(_FEEDBACK).filter_by(verdict="complete")).all():
        rows = connection.execute(sa.select(_FEEDBACK).filter_by(instance_id=confirmation.instance_id)).all()
        confirmed = {
            "labels": [{"kind": row.kind, "box": row.box} for row in rows if row.verdict in ("accepted", "added")],
            "marks": [{"kind": row.kind, "box": row.box} for row in rows if row.verdict in ("accepted", "rejected")],
        }
        connection.execute(sa.update(_FEEDBACK).filter_by(id=confirmation.id).values(confirmed=confirmed))
