"""Codes for the errors that the node acts on, which earlier releases identified by their messages."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_DELIVERY_ERROR_MESSAGES = {
    "lost": "The destination took it, but says that it does not have it.",
    "sop_class_refused": "The destination does not accept this SOP class. Take it out of its objects.",
}


def upgrade() -> None:
    """Adds the columns, and fills them from the stored messages."""
    op.add_column("deliveries", sa.Column("error_code", sa.String))
    op.add_column(
        "retrieval_searches", sa.Column("is_not_found", sa.Boolean, server_default=sa.false(), nullable=False)
    )
    set_code = sa.text("UPDATE deliveries SET error_code = :code WHERE problem = :message")
    for code, message in _DELIVERY_ERROR_MESSAGES.items():
        op.execute(set_code.bindparams(code=code, message=message))
    op.execute("UPDATE retrieval_searches SET is_not_found = TRUE WHERE problem = 'Not found.'")
