"""Add each job's name in a form that can be searched, and fill it in for the existing jobs.

The column may be null, so older processes keep working during the upgrade. A job that one of them
stores is found by its id, but not by its name.
"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

BATCH_SIZE = 200
"""How many specs are read at once. One spec can be several megabytes."""


def upgrade() -> None:
    op.add_column("jobs", sa.Column("folded_name", sa.Text()))
    jobs = sa.table("jobs", sa.column("seq"), sa.column("spec", sa.JSON), sa.column("folded_name"))
    in_order = sa.select(jobs.c.seq, jobs.c.spec).order_by(jobs.c.seq).limit(BATCH_SIZE)
    set_name = (
        sa.update(jobs)
        .where(jobs.c.seq == sa.bindparam("job_seq"))
        .values(folded_name=sa.bindparam("name"))
    )
    connection, last_seq = op.get_bind(), 0
    # Python reads the names, because PostgreSQL's JSON operators fail on a spec that holds a NUL.
    while rows := connection.execute(in_order.where(jobs.c.seq > last_seq)).all():
        last_seq = rows[-1].seq
        named = [row for row in rows if row.spec.get("name")]
        if names := [{"job_seq": row.seq, "name": row.spec["name"].casefold()} for row in named]:
            connection.execute(set_name, names)
