"""Revision 0002. Each `0002_*.sql` file beside this one changes one group of tables or functions.

They run in alphabetical order, and `0002_standard_names.sql` must be the last.
"""

from pathlib import Path

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for path in sorted(Path(__file__).parent.glob("0002_*.sql")):
        op.get_bind().exec_driver_sql(path.read_text(encoding="utf-8"), execution_options={"no_parameters": True})
