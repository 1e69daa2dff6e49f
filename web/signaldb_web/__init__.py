"""The Evaluate pages."""

__all__: list[str] = []
