"""The `signaldb` command."""

__all__: list[str] = []
