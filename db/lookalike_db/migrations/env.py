"""Runs Alembic on the connection that `lookalike_db.schema` passes in the configuration."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="lookalike")
with context.begin_transaction():
    context.run_migrations()
