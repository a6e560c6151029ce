"""What forking a chain at every step shows: early exits, steps that matter, and readings."""
