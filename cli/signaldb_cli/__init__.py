"""The `signaldb-cli` command."""

__all__: list[str] = []
