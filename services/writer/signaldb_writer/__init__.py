"""The write-ahead log and the loop that commits it to the store."""

__all__: list[str] = []
