"""Reading query results from, and appending tables to, PostgreSQL and SQLite."""
