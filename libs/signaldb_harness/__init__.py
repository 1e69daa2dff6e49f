"""Runs an agent on test cases and judges its answers, on the client side."""

__all__: list[str] = []
