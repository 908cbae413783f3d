"""From a download or a table to a task's rows."""
