"""Reading one snapshot of a Delta Lake or Iceberg table: its columns, files and deleted rows.

Only preparing uses these modules. It records what they find in the plan, so ranks read the table's
Parquet files without the table's library, and a later commit cannot change what they read.
"""
