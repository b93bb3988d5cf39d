"""The database: tables, transactions, schema checks and notifications between processes."""
