"""CSV, JSON Lines and Parquet: rows that hold inputs or name their files."""
