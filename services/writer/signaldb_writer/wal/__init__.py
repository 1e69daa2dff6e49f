"""The write-ahead log: numbered, opaque records in checksummed files."""
