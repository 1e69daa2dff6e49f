"""OTLP over gRPC and HTTP."""

__all__: list[str] = []
