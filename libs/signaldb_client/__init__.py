"""The Python SDK: a typed client for the HTTP API."""

__all__: list[str] = []
