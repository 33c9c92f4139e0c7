"""Run by Alembic, inside the transaction that `Store` has opened."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="millsight_version"
)
context.run_migrations()
