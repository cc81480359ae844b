"""Gets captures into the log: from inside a job, from a folder, or from files."""
