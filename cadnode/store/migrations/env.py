"""Runs Alembic on the connection that Database.migrate hands it."""

from alembic import context

from cadnode.store.tables.base import Base

context.configure(context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True)
context.run_migrations()
