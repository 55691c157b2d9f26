"""The reconciliation status of each copy, failures that can be dismissed, silent studies, and DBOS as the only queue.

Drops the outbox. `Database.migrate` then enqueues all pending work again.
"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_TABLES_WITH_FAILURES = ("studies", "instances", "reports", "deliveries")
_FLAGS = {
    "studies": ("is_silent", "is_retrieved", "is_complete", "is_reprocessed"),
    "instances": ("is_silent",),
    "reports": ("is_withdrawal",),
    "deliveries": ("is_given_up", "is_cancelled"),
}
_OPTIONAL: dict[str, dict[str, type[sa.types.TypeEngine]]] = {
    "studies": {"partly_searched": sa.Integer, "requested_destinations": sa.JSON},
    "instances": {
        "later_callers": sa.JSON,
        "patient_name": sa.String,
        "pixel_digest": sa.String,
        "standing": sa.String,
    },
    "reports": {"patient_id": sa.String, "basis": sa.JSON, "problem": sa.String},
    "deliveries": {"tried_at": sa.Double},
}
_TOO_OLD_STUDIES = "SELECT id FROM studies WHERE state = 'too_old'"
_CONVERSIONS = (
    # Arrival 0 marks what the latest report was made from.
    """UPDATE instances SET arrival = 0, standing = 'superseded'
       WHERE received_at <= (SELECT max(created_at) FROM reports WHERE study_id = instances.study_id)""",
    # Of the copies under one UID, it used the first that was read, or else the first.
    """UPDATE instances SET standing = 'current' WHERE id IN (
           SELECT coalesce(min(CASE WHEN status = 'read' THEN id END), min(id)) FROM instances
           WHERE arrival = 0 GROUP BY study_id, sop_instance_uid)""",
    f"UPDATE instances SET standing = 'too_old' WHERE study_id IN ({_TOO_OLD_STUDIES})",
    # These were to be read with their study's report, since another of its images had been accepted.
    """UPDATE instances SET status = NULL
       WHERE status = 'skipped' AND reading IS NULL AND study_id IS NOT NULL AND standing IS NULL""",
    """UPDATE instances SET patient_name = (
           SELECT patient_name FROM studies WHERE id = instances.study_id AND patient_id = instances.patient_id)""",
    """UPDATE instances SET stage = CASE WHEN study_id IS NULL THEN 'receipt' ELSE 'reading' END
       WHERE status = 'failed' AND problem IS NOT NULL""",
    """UPDATE studies SET is_reprocessed = TRUE
       WHERE id IN (SELECT study_id FROM instances WHERE status IS NULL AND arrival = 0)""",
    "UPDATE studies SET stage = 'report' WHERE problem IS NOT NULL",
    "UPDATE studies SET stage = 'routing' WHERE state = 'unrouted'",
    """UPDATE studies SET stage = 'too_old', problem = 'It was older than receiver.max_study_age_days when it came.'
       WHERE state = 'too_old'""",
    "UPDATE reports SET patient_id = (SELECT patient_id FROM studies WHERE id = reports.study_id)",
    """UPDATE deliveries SET stage = 'delivery', is_given_up = (refusals >= 10)
       WHERE delivered_at IS NULL AND problem IS NOT NULL""",
    """INSERT INTO variables (name, value)
       SELECT 'figures_due_up_to_study', CAST(id AS VARCHAR) FROM studies ORDER BY id DESC LIMIT 1""",
)
_COUNTERS = {"studies": "attempts", "instances": "attempts", "deliveries": "refusals"}


def upgrade() -> None:
    """Adds the columns, fills them from the old ones, and drops those."""
    for table in _TABLES_WITH_FAILURES:
        op.add_column(table, sa.Column("stage", sa.String))
        op.create_index(f"ix_{table}_stage", table, ["stage"])
        for name in ("is_dismissed", *_FLAGS[table]):
            op.add_column(table, sa.Column(name, sa.Boolean, server_default=sa.false(), nullable=False))
        for name, kind in _OPTIONAL[table].items():
            op.add_column(table, sa.Column(name, kind))
    op.add_column("studies", sa.Column("version", sa.Integer, server_default="1", nullable=False))
    op.add_column("instances", sa.Column("arrival", sa.Integer, server_default="1", nullable=False))
    for statement in _CONVERSIONS:
        op.execute(statement)
    for table, name in _COUNTERS.items():
        op.drop_column(table, name)
    op.drop_column("studies", "search_name")
    op.drop_table("outbox")
    if op.get_bind().dialect.name == "postgresql":
        op.execute("DROP SCHEMA IF EXISTS dbos CASCADE")  # it held only the outbox's keys
