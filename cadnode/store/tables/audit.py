"""The table of audit events."""

from typing import Any

from sqlalchemy import BigInteger, FunctionElement, Index, Integer, String
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Mapped, mapped_column
from sqlalchemy.sql.compiler import SQLCompiler

from cadnode.store.tables.base import Base

_AUDIT_FILTERS = ("event", "outcome", "ae_title", "user_name")


class AuditEvent(Base):
    """One event of the audit log. Triggers refuse to change or delete a row."""

    __tablename__ = "audit_events"
    # Each holds all four columns, so that any two filters are evaluated within one index.
    __table_args__ = tuple(
        Index(f"ix_audit_events_{name}", name, "time", "id", *(column for column in _AUDIT_FILTERS if column != name))
        for name in _AUDIT_FILTERS
    )

    id: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False)
    time: Mapped[str] = mapped_column(index=True)  # ISO 8601 in UTC, exactly as it is hashed
    event: Mapped[str]
    outcome: Mapped[str]
    study_instance_uid: Mapped[str | None] = mapped_column(index=True)
    sop_instance_uid: Mapped[str | None]
    ae_title: Mapped[str | None]
    user_name: Mapped[str | None]
    detail: Mapped[str]  # JSON
    hash: Mapped[str] = mapped_column(String(64))


class Unindexed(FunctionElement[Any]):
    """Hides a column's index from SQLite's planner, which has no statistics, with a unary plus."""

    inherit_cache = True


@compiles(Unindexed)
def _compile_unindexed(element: Unindexed, compiler: SQLCompiler, **options: Any) -> str:
    column = compiler.process(element.clauses, **options)
    return f"+{column}" if compiler.dialect.name == "sqlite" else column
