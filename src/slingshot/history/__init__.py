"""What became of each job, kept in SQLite. No grant or deletion ever depends on it. Internal."""

FILE_NAME = "history.db"
