"""Tables of results: CSV, JSONL and workbooks, long or wide."""
