"""Results files: our own CSV and JSONL, and what other harnesses write. `reading.py` is the way in."""
