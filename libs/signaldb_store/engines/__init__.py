"""DuckDB and Postgres, and the little in which they differ."""
