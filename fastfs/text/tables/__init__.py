"""Reading and writing tables: CSV, workbooks, JSON and Parquet."""
