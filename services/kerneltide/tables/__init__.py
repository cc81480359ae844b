"""Events and totals as tables: in Arrow, in Parquet files, and under SQL.

pyarrow and DuckDB are imported only here, and nothing else imports this package at start-up.
"""
