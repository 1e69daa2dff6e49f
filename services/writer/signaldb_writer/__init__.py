"""The write-ahead log, the loop that commits it to the store, and the jobs beside that."""
