"""Visible failures, heartbeats, retention, the console's tables, and an audit log that cannot be changed.

Jobs now stay in the outbox until they are done, so work that the queue held is enqueued again.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_TEXTS = {
    "studies": ("problem", "patient_id", "patient_name", "accession_number", "study_date", "search_name"),
    "instances": ("patient_id", "accession_number", "station", "problem"),
    "deliveries": ("problem",),
    "audit_events": ("user_name",),
}
_NUMBERS = {"studies": ("score",), "instances": ("deleted_at", "score"), "outbox": ("queued_at",)}
_INTEGERS = {"studies": ("marks", "unread"), "instances": ("marks",)}
_COUNTERS = {"studies": "attempts", "deliveries": "refusals", "outbox": "failures"}
_INDEXED = {
    "studies": ("last_received_at", "study_date", "score"),
    "instances": ("received_at", "deleted_at", "patient_id", "accession_number", "status"),
    "reports": ("created_at",),
    "deliveries": ("delivered_at",),
    "outbox": ("key", "queued_at"),
    "feedback": ("instance_id",),
}
_OPEN_WORK = """
    INSERT INTO outbox (key, task, subject_id, destination)
    SELECT 'read-' || id, 'read', id, NULL FROM instances WHERE status IS NULL
    UNION SELECT 'report-' || id, 'report', id, NULL FROM studies WHERE state = 'reporting'
    UNION SELECT 'deliver-' || min(id), 'deliver', report_id, destination FROM deliveries
        WHERE delivered_at IS NULL GROUP BY report_id, destination
"""


def upgrade() -> None:
    """Adds the columns, tables and indexes, refills the outbox, and guards the audit log."""
    for columns, kind in ((_TEXTS, sa.String), (_NUMBERS, sa.Double), (_INTEGERS, sa.Integer)):
        for table, names in columns.items():
            for name in names:
                op.add_column(table, sa.Column(name, kind))
    for table, name in _COUNTERS.items():
        op.add_column(table, sa.Column(name, sa.Integer, server_default="0", nullable=False))
    op.add_column("outbox", sa.Column("not_before", sa.Double, server_default="0", nullable=False))
    _create_tables()
    for table, names in _INDEXED.items():
        for name in names:
            op.create_index(f"ix_{table}_{name}", table, [name])
    for name in (filters := ("event", "outcome", "ae_title", "user_name")):
        remaining = [column for column in filters if column != name]
        op.create_index(f"ix_audit_events_{name}", "audit_events", [name, "time", "id", *remaining])
    if op.get_bind().dialect.name == "postgresql":
        op.alter_column("audit_events", "id", type_=sa.BigInteger)
        # Or the planner expects two common values to meet often, and walks the whole log when they never do.
        op.execute(f"CREATE STATISTICS audit_filters (mcv) ON {', '.join(filters)} FROM audit_events")
    op.execute("DELETE FROM outbox")
    op.execute(_OPEN_WORK)
    _create_audit_triggers()


def _create_tables() -> None:
    def build_required_columns(**columns: type[sa.types.TypeEngine]) -> list[sa.Column]:
        return [sa.Column(name, kind, nullable=False) for name, kind in columns.items()]

    def create_table(name: str, key: sa.Column, *columns: sa.schema.SchemaItem) -> None:
        op.create_table(name, key, *columns, sa.PrimaryKeyConstraint(key.name, name=op.f(f"pk_{name}")))

    text = sa.String
    number = sa.Double
    create_table(
        "processes", *build_required_columns(id=text, roles=sa.JSON, host=text, seen_at=number, detail=sa.JSON)
    )
    create_table("variables", *build_required_columns(name=text, value=text))
    create_table("users", *build_required_columns(name=text, role=text), sa.Column("password_hash", text))
    create_table(
        "credentials", *build_required_columns(sha256=text, kind=text, expires_at=number), sa.Column("user_name", text)
    )
    create_table(
        "login_attempts", *build_required_columns(id=sa.Integer, name_sha256=text, address=text, made_at=number)
    )
    create_table(
        "feedback",
        *build_required_columns(
            id=sa.Integer, instance_id=sa.Integer, verdict=text, mark=text, user_name=text, created_at=number
        ),
        sa.Column("kind", text),
        sa.Column("box", sa.JSON),
        sa.ForeignKeyConstraint(["instance_id"], ["instances.id"], name=op.f("fk_feedback_instance_id")),
    )


def _create_audit_triggers() -> None:
    message = "'The audit log is append-only.'"
    if op.get_bind().dialect.name == "sqlite":
        for change in ("update", "delete"):
            op.execute(
                f"CREATE TRIGGER audit_no_{change} BEFORE {change} ON audit_events "
                f"BEGIN SELECT RAISE(ABORT, {message}); END"
            )
    else:
        op.execute(
            f"CREATE FUNCTION audit_refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE {message}; END $$"
        )
        op.execute(
            "CREATE TRIGGER audit_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON audit_events "
            "FOR EACH STATEMENT EXECUTE FUNCTION audit_refuse()"
        )
