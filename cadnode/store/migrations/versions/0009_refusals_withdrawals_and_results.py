"""Refused objects, the history of arrivals, the issuer of a Patient ID, withdrawals, and each revision's result."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_COLUMNS: dict[str, dict[str, type[sa.types.TypeEngine]]] = {
    "instances": {"earlier_arrivals": sa.JSON, "refusal": sa.String, "issuer": sa.String},
    "reports": {"result": sa.JSON},
    "deliveries": {"withdrawal_reason": sa.String, "withdrawn_by": sa.String},
}
# A note withdrew all earlier results of its patient at its destination.
_FIRST_LATER_NOTE = """
    SELECT note.sop_instance_uid FROM reports AS earlier
    JOIN reports AS later ON later.study_id = earlier.study_id AND later.revision > earlier.revision
    JOIN deliveries AS note ON note.report_id = later.id
    WHERE earlier.id = deliveries.report_id AND note.destination = deliveries.destination
    AND note.kind = 'rejection_note' AND NOT note.is_cancelled
    AND (earlier.patient_id IS NULL OR later.patient_id = earlier.patient_id)
    ORDER BY note.id LIMIT 1"""
_REPORTS_OF_STUDIES_WITH_NOTES = """
    SELECT id FROM reports WHERE study_id IN (
        SELECT study_id FROM reports JOIN deliveries AS note ON note.report_id = reports.id
        WHERE note.kind = 'rejection_note')"""


def upgrade() -> None:
    """Adds the columns, and links each result that a note has withdrawn to that note."""
    for table, columns in _COLUMNS.items():
        for name, column_type in columns.items():
            op.add_column(table, sa.Column(name, column_type))
    op.add_column("instances", sa.Column("is_retrieved", sa.Boolean, server_default=sa.false(), nullable=False))
    op.execute(
        """UPDATE instances SET is_retrieved = TRUE WHERE is_silent AND study_id IN (
               SELECT studies.id FROM studies JOIN retrieval_exams ON study_uid = uid WHERE started_at IS NOT NULL)"""
    )
    op.execute("UPDATE deliveries SET withdrawal_reason = 'rejected' WHERE kind = 'rejection_note'")
    op.execute(
        f"""UPDATE deliveries SET withdrawn_by = ({_FIRST_LATER_NOTE})
            WHERE kind != 'rejection_note' AND report_id IN ({_REPORTS_OF_STUDIES_WITH_NOTES})"""
    )
