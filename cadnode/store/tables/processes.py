"""The tables of running processes, and of persistent variables."""

from typing import Any

from sqlalchemy import JSON
from sqlalchemy.orm import Mapped, mapped_column

from cadnode.store.tables.base import Base


class Process(Base):
    """The last heartbeat of one of the node's processes."""

    __tablename__ = "processes"

    id: Mapped[str] = mapped_column(primary_key=True)
    roles: Mapped[list[str]] = mapped_column(JSON)
    host: Mapped[str]
    seen_at: Mapped[float]
    detail: Mapped[dict[str, Any]] = mapped_column(JSON)


class Variable(Base):
    """A named value, such as the cursor of a periodic task."""

    __tablename__ = "variables"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]
